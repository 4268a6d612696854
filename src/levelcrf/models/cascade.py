"""The default model where U-Nets do not suit: its node potential comes from a cascade of small networks.

Each stage sees the scan and the stage before's guess. A stage has a network for each fold of the patients, so every
training scan gets a guess from a network that never saw it. That is what the next stage, the edge weights and the
balance learn from. On a new scan the networks vote.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np

from levelcrf.features.scan import Scan
from levelcrf.models.learner import HeldOut, Syllabus
from levelcrf.models.network import Network
from levelcrf.models.neural import Neural, learn_edges
from levelcrf.models.reading import Reading, Style
from levelcrf.models.school import STAGES, School
from levelcrf.volume import Array, Floats
from levelcrf.work import Progress, in_parallel, part

LARGE = 200_000  # voxels


class Cascade(Neural):
    kind: Literal["cascade"] = "cascade"
    style: Style
    stages: tuple[tuple[Network, ...], ...]

    @classmethod
    def fit(cls, syllabus: Syllabus, progress: Progress) -> tuple[Self, HeldOut]:
        examples, settings, scan = syllabus.examples, syllabus.settings, syllabus.examples[0].scan
        # One scan with a few labels is about to be segmented itself, so where they lie is good evidence.
        own = len(syllabus.folds) == 1 and examples[0].sparse and not settings.stretch
        if own:
            settings = settings.changed(landmarks=True, oriented=True)
        unit = min(scan.spacing[scan.grid.planar :])
        large = not scan.grid.planar and scan.body.size > LARGE
        style = Style(unit=unit, large=large, **settings.model_dump(include={"symmetry", "landmarks", "brain"}))
        school = School(replace(syllabus, settings=settings), style)
        if not own:
            school.add_copies(part(progress, 0, 0))
        for stage in range(STAGES):
            school.teach(part(progress, stage / (STAGES + 0.5), (stage + 1) / (STAGES + 0.5)))
        last = part(progress, STAGES / (STAGES + 0.5), 1)
        guesses = in_parallel(school.guess, range(len(examples)), last, "Learning the edges")
        self = cls(
            style=style, stages=tuple(school.stages), influence=school.influence, v=learn_edges(syllabus, guesses)
        )
        return self, lambda index: self.evidence_from(guesses[index], examples[index].scan)

    def odds(self, scan: Scan) -> Floats:
        reading = Reading(scan, self.style)
        for networks in self.stages[:-1]:
            reading = Reading(scan, self.style, reading.query(self.style.large).answer(networks), reading)
        return reading.query().answer(self.stages[-1])

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        bank = Reading(scan, self.style).looks
        return {name: partial(np.array, values) for name, values in zip(bank.names, bank.maps, strict=True)}
