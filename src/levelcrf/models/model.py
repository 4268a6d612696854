"""A trained model, and what it can do with a case."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from pydantic import Field

from levelcrf.case import Case
from levelcrf.energy import Energy
from levelcrf.errors import UNLIKE_TRAINING, InputError
from levelcrf.io import model_file
from levelcrf.io.channels import match_channels
from levelcrf.models.active_regions import ActiveRegions
from levelcrf.models.cascade import Cascade
from levelcrf.models.familiarity import Familiar
from levelcrf.models.frame import Frame, other_modalities
from levelcrf.models.learner import Weights
from levelcrf.models.linear import LinearCRF
from levelcrf.models.slice_nets import SliceNets
from levelcrf.models.superpixel_crf import SuperpixelCRF
from levelcrf.scene import Scene
from levelcrf.segmentation import Segmentation
from levelcrf.settings import Solver, Start, TrainSettings, Tuning
from levelcrf.structure import Structure
from levelcrf.volume import Array, Volume
from levelcrf.work import in_parallel


class Model(model_file.Saved):
    """Everything that training learned. It holds no scan, path or patient identifier."""

    settings: TrainSettings
    frame: Frame
    familiar: Familiar = Field(repr=False)
    learner: Cascade | SliceNets | LinearCRF | ActiveRegions | SuperpixelCRF = Field(discriminator="kind", repr=False)
    structures: tuple[Structure, ...] = Field(min_length=1)
    training_cases: int

    @property
    def channels(self) -> tuple[str, ...]:
        return self.frame.channels

    @property
    def planar(self) -> bool:
        """Whether it was trained on single slices."""
        return self.frame.planar

    @property
    def spacing(self) -> tuple[float, ...]:
        return self.frame.spacing

    def save(self, path: str | PathLike[str]) -> None:
        model_file.write(Path(path), self)

    def weights(self) -> list[Weights]:
        """The learned node and edge weights of each structure."""
        return self.learner.weights(self.channels)

    def with_tuning(self, index: int, tuning: Tuning) -> Model:
        """This model with a user's balance for one structure."""
        structures = list(self.structures)
        structures[index] = structures[index].model_copy(update={"tuning": tuning})
        return self.model_copy(update={"structures": tuple(structures)})

    def prepare(self, case: Case) -> Scene:
        """Compute the features and potentials of a case: the slow part of segmenting it."""
        if case.grid.planar != self.planar and self.settings.kind != "superpixels":
            have, want = ("one slice", "volumes") if case.grid.planar else ("a volume", "single slices")
            raise InputError(f"{case.name}: this is {have}, but the model is for {want}.")
        matched = match_channels(case, self.channels)
        scan = self.frame.scan(matched)
        evidence = [
            found.with_prior(structure.prior, scan, self.settings.shape_term)
            for structure, found in zip(self.structures, self.learner.evidence(scan), strict=True)
        ]
        complaints = other_modalities(matched, self.frame.ct) or self.familiar.complaints(scan, self.frame.extent)
        warnings = [f"{case.name}: {UNLIKE_TRAINING}: {complaint}." for complaint in complaints]
        return Scene(case, scan, self.structures, tuple(evidence), (*matched.notes[len(case.notes) :], *warnings))

    def energy(self, case: Case, index: int = 0) -> Energy:
        """One structure's energy, on the working grid."""
        return self.prepare(case).energy(index)

    def features(self, scene: Scene) -> dict[str, Callable[[], Array]]:
        """What the model looks at, by name. Each call gives an array on the scene's grid."""
        return self.learner.features(scene.scan)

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
            painted = start if isinstance(start, str) else Volume(start, case.grid).on(cut.grid, labels=True).data
            scene = self.prepare(cut)
            return replace(scene.solve(solver, painted), warnings=scene.warnings)

        upright = case.grid.upright()
        results = in_parallel(one, range(upright.shape[0]))
        labels = Volume(np.concatenate([result.labels.data for result in results]), upright).on(case.grid, labels=True)
        usual = results[len(results) // 2].warnings
        doubts = [result.doubt for result in results if result.mask.any()]
        return Segmentation.checked(case.name, labels, self.structures, usual, float(np.mean(doubts or [1])))


def load_model(path: str | PathLike[str]) -> Model:
    """Open a `.levelcrf` file. No code in it is run."""
    return model_file.read(Path(path), Model)
