"""Several answers for one scan, side by side."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from levelcrf.energy import Energy
from levelcrf.errors import InputError
from levelcrf.models.model import Model
from levelcrf.scene import Scene
from levelcrf.segmentation import Segmentation
from levelcrf.solvers.graph_cut import graph_cut
from levelcrf.solvers.scoring import score
from levelcrf.study.metrics import dice, jaccard
from levelcrf.volume import Array, Floats, Volume

SUREST = 1e-4  # a probability nearer than this to 0 or 1 counts as this, so that its log-odds are finite

Cut = Callable[[Energy], tuple[Floats, float]]


@dataclass(frozen=True, eq=False)
class Result:
    """An answer, each structure's mask as its solver left it, and the solver's processor time."""

    segmentation: Segmentation
    masks: tuple[Volume, ...]
    seconds: float

    @classmethod
    def of(cls, scene: Scene, phis: Sequence[Floats], seconds: float) -> Result:
        return cls(scene.segmentation(phis), tuple(Volume(phi > 0, scene.grid) for phi in phis), seconds)


@dataclass(frozen=True)
class Standing:
    """How one structure of a result does. `energy` is the CRF's, without the shape term, which the cut ignores."""

    dice: float | None
    jaccard: float | None
    voxels: int
    energy: float
    seconds: float


def timed_cut(energy: Energy) -> tuple[Floats, float]:
    """The graph cut's Φ, and the time that it took once its kernels were loaded."""
    graph_cut(Energy(np.eye(2)[None] - 0.5, np.ones((1, 2, 2))))
    began = time.thread_time()
    state = graph_cut(energy)
    seconds = time.thread_time() - began
    return state.phi, seconds


def cut_result(scene: Scene, cut: Cut = timed_cut) -> Result:
    phis, seconds = zip(*(cut(scene.energy(index)) for index in range(len(scene.structures))), strict=True)
    return Result.of(scene, phis, sum(seconds))


def rival_result(rival: Model, scene: Scene) -> Result:
    """Another model's own answer for the scene's case."""
    if len(rival.structures) != len(scene.structures):
        raise InputError(f"That model finds {len(rival.structures)} structures, and this one {len(scene.structures)}.")
    theirs = rival.prepare(scene.case)
    began = time.thread_time()
    found = theirs.solve()
    seconds = time.thread_time() - began
    masks = tuple(Volume(found.labels.data == one.label, found.labels.grid) for one in found.structures)
    return Result(found, masks, seconds)


def standing(result: Result, scene: Scene, index: int, target: Array | None) -> Standing:
    """Score a result under the scene's energy, whatever made it. `target` is as `target_of` gives it."""
    found = result.segmentation.labels.data == result.segmentation.structures[index].label
    plain = replace(scene, evidence=tuple(replace(evidence, shape=None) for evidence in scene.evidence))
    energy = sum(score(plain.energy(index), result.masks[index].on(scene.grid).data >= 0.5).values())
    overlaps = [
        None if target is None else measure(found & (target >= 0), target == index + 1) for measure in (dice, jaccard)
    ]
    return Standing(overlaps[0], overlaps[1], int(np.count_nonzero(found)), energy, result.seconds)


def disagreement(results: Sequence[Result]) -> Volume:
    """True where the results do not all name the same structure."""
    grid = results[0].segmentation.labels.grid
    differ = np.zeros(grid.shape, bool)
    for index in range(len(results[0].masks)):
        first, *others = (
            result.segmentation.labels.data == result.segmentation.structures[index].label for result in results
        )
        for other in others:
            differ |= first != other
    return Volume(differ, grid)


def node_from_probability(name: str, probability: Volume, scene: Scene) -> Floats:
    """Log-odds on the working grid. Where the probabilities do not reach, a voxel is surely outside."""
    low, high = float(probability.data.min()), float(probability.data.max())
    if not -1e-3 <= low <= high <= 1 + 1e-3:
        raise InputError(f"{name}: probabilities run from 0 to 1, but this layer runs from {low:.3g} to {high:.3g}.")
    chance = Volume(probability.data.astype(np.float32), probability.grid).on(scene.grid, fill=0).data
    if high > 0 and not chance.any():
        raise InputError(f"{name}: the layer does not lie over the scan.")
    return logit(np.clip(chance, SUREST, 1 - SUREST)).astype(np.float32)
