"""Trying a grid of shape weights and smoothnesses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from levelcrf.case import Entry, folds_by_patient
from levelcrf.errors import InputError
from levelcrf.models.balance import BETAS
from levelcrf.models.frame import target_of
from levelcrf.models.model import Model
from levelcrf.models.training import train
from levelcrf.scene import Scene
from levelcrf.settings import EvolveSettings, Tuning
from levelcrf.solvers.level_set import converge
from levelcrf.study.metrics import dice
from levelcrf.volume import Array, Mask
from levelcrf.work import Progress, in_parallel, part, quiet

SMOOTHNESSES = (0.25, 0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True, eq=False)
class Trial:
    """A scene, where on its working grid the contour starts, and the truth as `target_of` gives it."""

    scene: Scene
    start: Mask
    target: Array | None


@dataclass(frozen=True, eq=False)
class Sweep:
    """`values` has a row for each smoothness and a column for each β: mean Dice if `scored`, or else voxels inside."""

    betas: tuple[float, ...]
    smoothnesses: tuple[float, ...]
    values: Array
    scored: bool


def ladders(scene: Scene, index: int, both: bool) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The β and smoothness values worth trying. With no prior, only smoothness is left to vary."""
    shape, tuning = scene.evidence[index].shape, scene.structures[index].tuning
    if shape is None:
        return (0.0,), SMOOTHNESSES
    return BETAS[shape.form], SMOOTHNESSES if both else (tuning.smoothness,)


def sweep(
    trials: Callable[[Progress], Iterator[Trial]],
    count: int,
    index: int,
    tuning: Tuning,
    values: tuple[tuple[float, ...], tuple[float, ...]],
    settings: EvolveSettings,
    progress: Progress = quiet,
) -> Sweep:
    """Solve one structure afresh for each pair of `values`, in each of `count` trials. The bias is `tuning`'s."""
    betas, smoothnesses = values
    tunings = [tuning.changed(beta=beta, smoothness=smoothness) for smoothness, beta in product(smoothnesses, betas)]
    tables: list[list[float]] = []
    scored = True
    for trial in trials(lambda _, message: progress(len(tables) / count, message)):
        share = part(progress, len(tables) / count, (len(tables) + 1) / count)
        tables.append(_measures(trial, index, tunings, settings, share))
        scored &= trial.target is not None
    return Sweep(betas, smoothnesses, np.mean(tables, axis=0).reshape(len(smoothnesses), len(betas)), scored)


def unseen_trials(model: Model, entries: Sequence[Entry], index: int, progress: Progress) -> Iterator[Trial]:
    """Labelled cases, one at a time."""
    for entry in entries:
        progress(0, f"Reading {entry.name}")
        case = entry.load()
        if case.labels is None:
            raise InputError(f"{entry.name}: a validation case needs labels.")
        scene = model.prepare(case)
        yield Trial(scene, scene.start(index), target_of(case, model.structures, model.settings.stretch))


def held_out_trials(model: Model, entries: Sequence[Entry], index: int, progress: Progress) -> Iterator[Trial]:
    """The model's training cases, each read by a model that was trained in the same way without its fold."""
    folds = folds_by_patient([entry.patient for entry in entries], model.settings.folds)
    if len(folds) < 2:
        raise InputError("Holding cases out needs at least two training patients.")
    for fold in folds:
        rest = [entry for place, entry in enumerate(entries) if place not in fold]
        blind = train(rest, progress=progress, notify=lambda _: None, **dict(model.settings))
        yield from unseen_trials(blind, [entries[place] for place in fold], index, progress)


def _measures(
    trial: Trial, index: int, tunings: Sequence[Tuning], settings: EvolveSettings, progress: Progress
) -> list[float]:
    scene, target = trial.scene, trial.target
    alone = replace(scene, structures=scene.structures[index : index + 1], evidence=scene.evidence[index : index + 1])

    def measure(tuning: Tuning) -> float:
        tuned = alone.tuned(0, tuning)
        state = converge(tuned.energy(), trial.start, settings)
        found = tuned.segmentation([state.phi]).labels.data == alone.structures[0].label
        return float(np.count_nonzero(found)) if target is None else dice(found & (target >= 0), target == index + 1)

    return in_parallel(measure, tunings, progress, f"Trying settings on {scene.case.name}")
