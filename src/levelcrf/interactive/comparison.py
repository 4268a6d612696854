"""Several answers for one scan, side by side."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from levelcrf.core.energy import Energy
from levelcrf.core.errors import InputError
from levelcrf.core.metrics import dice, jaccard
from levelcrf.core.segment import Classes
from levelcrf.core.volume import Array, Floats, Mask, Volume
from levelcrf.interactive.warm_up import warm_up
from levelcrf.models.model import Model
from levelcrf.models.prediction import Prediction, Segmentation
from levelcrf.solvers.graph_cut import graph_cut
from levelcrf.solvers.scoring import score

SUREST = 1e-4  # a probability nearer than this to 0 or 1 counts as this, so that its logits are finite

Cut = Callable[[Energy], tuple[Floats, float]]


@dataclass(frozen=True, eq=False)
class Result:
    """An answer, each structure's mask as its solver left it, and the solver's processor time."""

    segmentation: Segmentation
    masks: tuple[Volume, ...]
    seconds: float

    @classmethod
    def of(cls, prediction: Prediction, phis: Sequence[Floats], seconds: float) -> Result:
        return cls(prediction.segmentation(phis), tuple(Volume(phi > 0, prediction.grid) for phi in phis), seconds)


@dataclass(frozen=True)
class ResultScores:
    """How one structure of a result does. `energy` is the CRF's, without the shape term, which the cut ignores."""

    dice: float | None
    jaccard: float | None
    voxels: int
    energy: float
    seconds: float


def timed_cut(energy: Energy) -> tuple[Floats, float]:
    """The graph cut's Φ, and the time that it took once its kernels were loaded."""
    warm_up("graph cut")
    began = time.thread_time()
    state = graph_cut(energy)
    seconds = time.thread_time() - began
    return state.phi, seconds


def cut_result(prediction: Prediction, cut: Cut = timed_cut) -> Result:
    phis, seconds = zip(*(cut(prediction.energy(index)) for index in range(len(prediction.structures))), strict=True)
    return Result.of(prediction, phis, sum(seconds))


def baseline_result(baseline: Model, prediction: Prediction) -> Result:
    """Another model's own answer for the prediction's case."""
    if len(baseline.structures) != len(prediction.structures):
        raise InputError(
            f"That model finds {len(baseline.structures)} structures, and this one {len(prediction.structures)}."
        )
    theirs = baseline.prepare(prediction.case)
    began = time.thread_time()
    found = theirs.solve()
    seconds = time.thread_time() - began
    masks = tuple(Volume(one.inside(found.labels.data), found.labels.grid) for one in found.structures)
    return Result(found, masks, seconds)


def scores_of(result: Result, prediction: Prediction, index: int, target: Array | None) -> ResultScores:
    """Score a result under the prediction's energy, whatever made it. `target` is as `target_of` gives it."""
    found, classes = _mask(result, index), Classes.of(prediction.structures)
    plain = replace(
        prediction, potentials=tuple(replace(potentials, shape=None) for potentials in prediction.potentials)
    )
    energy = sum(score(plain.energy(index), result.masks[index].resample_to(prediction.grid).data >= 0.5).values())
    overlaps = [
        None if target is None else measure(found, classes.inside(target, index), target >= 0)
        for measure in (dice, jaccard)
    ]
    return ResultScores(overlaps[0], overlaps[1], int(np.count_nonzero(found)), energy, result.seconds)


def disagreement(results: Sequence[Result]) -> Volume:
    """True where the results do not all name the same structure."""
    grid = results[0].segmentation.labels.grid
    differ = np.zeros(grid.shape, bool)
    for index in range(len(results[0].masks)):
        first, *others = (_mask(result, index) for result in results)
        for other in others:
            differ |= first != other
    return Volume(differ, grid)


def _mask(result: Result, index: int) -> Mask:
    return result.segmentation.structures[index].inside(result.segmentation.labels.data)


def node_from_probability(name: str, probability: Volume, prediction: Prediction) -> Floats:
    """Logits on the working grid. Where the probabilities do not reach, a voxel is surely outside."""
    low, high = float(probability.data.min()), float(probability.data.max())
    if not -1e-3 <= low <= high <= 1 + 1e-3:
        raise InputError(f"{name}: probabilities run from 0 to 1, but this layer runs from {low:.3g} to {high:.3g}.")
    resampled = Volume(probability.data.astype(np.float32), probability.grid).resample_to(prediction.grid, fill=0).data
    if high > 0 and not resampled.any():
        raise InputError(f"{name}: the layer does not lie over the scan.")
    return logit(np.clip(resampled, SUREST, 1 - SUREST)).astype(np.float32)
