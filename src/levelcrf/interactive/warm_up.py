"""Running the compiled loops once, so that no stroke or run waits for the compiler, or is timed with it."""

from functools import cache
from typing import Literal

import numpy as np

from levelcrf.core.energy import Energy
from levelcrf.filters.geodesic import geodesic
from levelcrf.interactive.corrections import spread_scribbles
from levelcrf.models.neural.mlp import fit_mlp
from levelcrf.solvers.distance import front_of
from levelcrf.solvers.graph_cut import graph_cut
from levelcrf.solvers.level_set import converge
from levelcrf.solvers.timeline import Timeline


@cache
def warm_up(part: Literal["numba", "graph cut", "level set", "scribbles"]) -> None:
    node = np.pad(np.full((2, 2, 2), 9, np.float32), 1, constant_values=-1)
    energy, spacing = Energy(node, np.full(node.shape, 0.1)), np.ones(3, np.float32)
    front_of(node > 0, (1.0, 1.0, 1.0))  # numba loads most of itself at its first call
    if part == "graph cut":
        graph_cut(energy)
    if part in ("level set", "scribbles"):
        Timeline().append(state := converge(energy, node < 0))
        state.phi  # noqa: B018
    if part == "scribbles":
        geodesic(node > 0, np.ones_like(node), spacing.tolist())
        fit_mlp(np.eye(2, dtype=np.float32), np.arange(2), np.arange(2), [2, 2], 1, [0])
        spread_scribbles((node > 0).astype(np.int8), node.clip(0), node[None], node, spacing)
