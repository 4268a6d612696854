"""Trying a grid of shape weights and smoothnesses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from levelcrf.core.case import Entry, folds_by_patient
from levelcrf.core.errors import InputError
from levelcrf.core.metrics import dice
from levelcrf.core.parallel import Progress, in_parallel, part, quiet
from levelcrf.core.segment import Classes
from levelcrf.core.volume import Array, Mask
from levelcrf.models.model import Model
from levelcrf.models.prediction import Prediction
from levelcrf.models.structure import Structure
from levelcrf.preprocessing.labels import target_of
from levelcrf.settings import EvolveSettings
from levelcrf.solvers.state import State
from levelcrf.training.train import train
from levelcrf.training.tuning import BETAS, Trial

SMOOTHNESSES = (0.25, 0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True, eq=False)
class Sweep:
    """`values` has a row for each smoothness and a column for each β: mean Dice if `scored`, or else voxels inside."""

    betas: tuple[float, ...]
    smoothnesses: tuple[float, ...]
    values: Array
    scored: bool


def grids(prediction: Prediction, index: int, both: bool) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The β and smoothness values worth trying. With no prior, only smoothness is left to vary."""
    shape, tuning = prediction.potentials[index].shape, prediction.structures[index].tuning
    if shape is None:
        return (0.0,), SMOOTHNESSES
    return BETAS[shape.form], SMOOTHNESSES if both else (tuning.smoothness,)


def sweep(
    trials: Callable[[Progress], Iterator[Trial]],
    count: int,
    structure: Structure,
    values: tuple[tuple[float, ...], tuple[float, ...]],
    settings: EvolveSettings,
    progress: Progress = quiet,
) -> Sweep:
    """Solve a structure afresh for each pair of `values`, in each of `count` trials. Its bias stays."""
    betas, smoothnesses = values
    tunings = [structure.tuning.changed(beta=beta, smoothness=smooth) for smooth, beta in product(smoothnesses, betas)]
    tables: list[list[float]] = []
    scored = True
    for trial in trials(lambda _, message: progress(len(tables) / count, message)):
        share = part(progress, len(tables) / count, (len(tables) + 1) / count)
        score = partial(trial.score, edge_scale=structure.edge_scale, settings=settings)
        tables.append(in_parallel(score, tunings, share, "Trying settings"))
        scored &= trial.truth is not None
    return Sweep(betas, smoothnesses, np.mean(tables, axis=0).reshape(len(smoothnesses), len(betas)), scored)


def trial_of(prediction: Prediction, index: int, start: Mask, target: Array | None) -> Trial:
    """It is measured on the case's own grid: by Dice, or with no `target` by the voxels inside."""
    structure = prediction.structures[index].model_copy(update={"shared": ()})
    alone = replace(prediction, structures=(structure,), potentials=(prediction.potentials[index],))
    truth = None if target is None else Classes.of(prediction.structures).inside(target, index)

    def measure(end: State) -> float:
        found = alone.segmentation([end.phi]).labels.data > 0
        return float(np.count_nonzero(found)) if target is None or truth is None else dice(found, truth, target >= 0)

    return Trial(prediction.scan, alone.potentials[0], start, measure, truth)


def unseen_trials(model: Model, entries: Sequence[Entry], index: int, progress: Progress) -> Iterator[Trial]:
    """Labelled cases, one at a time."""
    for entry in entries:
        progress(0, f"Reading {entry.name}")
        case = entry.load()
        if case.labels is None:
            raise InputError(f"{entry.name}: a validation case needs labels.")
        prediction = model.prepare(case)
        yield trial_of(
            prediction, index, prediction.start(index), target_of(case, model.structures, model.settings.stretch)
        )


def held_out_trials(model: Model, entries: Sequence[Entry], index: int, progress: Progress) -> Iterator[Trial]:
    """The model's training cases, each read by a model that was trained in the same way without its fold."""
    folds = folds_by_patient([entry.patient for entry in entries], model.settings.folds)
    if len(folds) < 2:
        raise InputError("Holding cases out needs at least two training patients.")
    for fold in folds:
        rest = [entry for place, entry in enumerate(entries) if place not in fold]
        blind = train(rest, progress=progress, notify=lambda _: None, **dict(model.settings))
        yield from unseen_trials(blind, [entries[place] for place in fold], index, progress)
