"""A trained model, and what it can do with a case."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, field_validator

from levelcrf.core.case import Case
from levelcrf.core.energy import Energy
from levelcrf.core.errors import UNLIKE_TRAINING, InputError
from levelcrf.core.parallel import in_parallel
from levelcrf.core.volume import Array, Volume
from levelcrf.io import model_file
from levelcrf.io.channels import match_channels
from levelcrf.models.active_regions import ActiveRegions
from levelcrf.models.base import Weights
from levelcrf.models.linear import LinearCRF
from levelcrf.models.neural.model import NeuralCRF
from levelcrf.models.neural.slice_nets import SliceNets
from levelcrf.models.ood import TrainingStatistics
from levelcrf.models.prediction import Prediction, Segmentation
from levelcrf.models.structure import Structure
from levelcrf.models.vertebra.model import SuperpixelCRF
from levelcrf.preprocessing.pipeline import preprocess
from levelcrf.preprocessing.plan import PreprocessingPlan, other_modalities
from levelcrf.settings import PRESETS, Solver, Start, TrainSettings, Tuning


class Model(model_file.Saved):
    """Everything that training learned. It holds no scan, path or patient identifier."""

    settings: TrainSettings
    plan: PreprocessingPlan = Field(alias="frame")
    statistics: TrainingStatistics = Field(alias="familiar", repr=False)
    potential_model: NeuralCRF | SliceNets | LinearCRF | ActiveRegions | SuperpixelCRF = Field(
        alias="learner", discriminator="kind", repr=False
    )
    structures: tuple[Structure, ...] = Field(min_length=1)
    training_cases: int

    @field_validator("settings", mode="before")
    @classmethod
    def _complete(cls, stored: Any) -> Any:
        """A setting that is newer than the file takes its preset's value."""
        return PRESETS.get(stored.get("preset", ""), {}) | stored if isinstance(stored, dict) else stored

    @property
    def channels(self) -> tuple[str, ...]:
        return self.plan.channels

    @property
    def planar(self) -> bool:
        """Whether it was trained on single slices."""
        return self.plan.planar

    @property
    def spacing(self) -> tuple[float, ...]:
        return self.plan.spacing

    def save(self, path: str | PathLike[str]) -> None:
        model_file.write(Path(path), self)

    def weights(self) -> list[Weights]:
        """The learned node and edge weights of each structure."""
        return self.potential_model.weights(self.channels)

    def describe(self) -> str:
        """The plan that training chose."""
        plan, sides = self.plan, " x ".join(f"{step:.3g}" for step in self.spacing[int(self.planar) :])
        said = f"Plan: works at {sides} {'mm' if plan.measured else 'pixels'}"
        said += ", within the body" * plan.outlined + ", in the acquired plane" * (plan.axes is not None)
        return f"{said}. {self.potential_model.describe()}".strip()

    def expected_scores(self) -> list[str]:
        """What a user can expect of it, in a sentence for each structure."""
        if all(structure.score is None for structure in self.structures):
            return ["There is no expected score: that takes labels from at least two patients."]
        return [
            "Expected Dice on new patients"
            + (f", {structure.name}" if len(self.structures) > 1 else "")
            + (": unknown" if structure.score is None else f": {structure.score:.2f}")
            for structure in self.structures
        ]

    def with_tuning(self, index: int, tuning: Tuning) -> Model:
        """This model with a user's balance for one structure."""
        structures = list(self.structures)
        structures[index] = structures[index].model_copy(update={"tuning": tuning})
        return self.model_copy(update={"structures": tuple(structures)})

    def prepare(self, case: Case) -> Prediction:
        """Compute the features and potentials of a case: the slow part of segmenting it."""
        if case.grid.planar != self.planar and not self.potential_model.any_depth:
            have, want = ("one slice", "volumes") if case.grid.planar else ("a volume", "single slices")
            raise InputError(f"{case.name}: this is {have}, but the model is for {want}.")
        matched = match_channels(case, self.channels)
        scan = preprocess(matched, self.plan)
        potentials = [
            replace(found.with_prior(structure.prior, scan, self.settings.shape_term), pieces=structure.pieces)
            for structure, found in zip(self.structures, self.potential_model.potentials(scan), strict=True)
        ]
        complaints = other_modalities(matched, self.plan.ct) or self.statistics.warnings(scan, self.plan.extent)
        warnings = [f"{case.name}: {UNLIKE_TRAINING}: {complaint}." for complaint in complaints]
        if not scan.grid.matches(scan.grid.upright()):
            scan, potentials = scan.upright(), [one.upright(scan) for one in potentials]
        return Prediction(
            case, scan, self.structures, tuple(potentials), (*matched.notes[len(case.notes) :], *warnings)
        )

    def energy(self, case: Case, index: int = 0) -> Energy:
        """One structure's energy, on the working grid."""
        return self.prepare(case).energy(index)

    def features(self, prediction: Prediction) -> dict[str, Callable[[], Array]]:
        """What the model looks at, by name. Each call gives an array on the prediction's grid."""
        grid = prediction.scan.grid
        if self.plan.axes is None:
            return self.potential_model.features(prediction.scan)
        scan = preprocess(prediction.case, self.plan)

        def upright(feature: Callable[[], Array]) -> Array:
            return Volume(feature(), scan.grid).resample_to(grid).data

        return {name: partial(upright, feature) for name, feature in self.potential_model.features(scan).items()}

    def segment(
        self, case: Case, *, solver: Solver = "level-set", beta: float | None = None, start: Start | Array = "outline"
    ) -> Segmentation:
        """Outline the structures in a case. A model of single slices takes a volume one axial slice at a time.

        Parameters
        ----------
        beta
            The shape prior's weight, in place of the model's own.
        start
            Where the level set begins: "outline", "prior", or a painting on the case's grid.
        """
        model = self
        for index, structure in enumerate(self.structures):
            model = model.with_tuning(index, structure.tuning.changed(beta=beta))
        if self.planar and not case.grid.planar:
            return model._by_slice(case, solver, start)
        return model.prepare(case).solve(solver, start)

    def _by_slice(self, case: Case, solver: Solver, start: Start | Array) -> Segmentation:
        def one(index: int) -> Segmentation:
            cut = case.axial_slice(index)
            painted = (
                start if isinstance(start, str) else Volume(start, case.grid).resample_to(cut.grid, labels=True).data
            )
            prediction = self.prepare(cut)
            return replace(prediction.solve(solver, painted), warnings=prediction.warnings)

        upright = case.grid.upright()
        results = in_parallel(one, range(upright.shape[0]))
        labels = Volume(np.concatenate([result.labels.data for result in results]), upright).resample_to(
            case.grid, labels=True
        )
        usual = results[len(results) // 2].warnings
        doubts = [result.doubt for result in results if result.mask.any()]

        def logits(index: int) -> Array:
            slices = [result.logits(index) for result in results if result.logits]
            return Volume(np.concatenate(slices), upright).resample_to(case.grid).data

        return Segmentation(labels, self.structures, usual, float(np.mean(doubts or [1])), logits).checked(case.name)


def load_model(path: str | PathLike[str]) -> Model:
    """Open a `.levelcrf` file. No code in it is run."""
    return model_file.read(Path(path), Model)
