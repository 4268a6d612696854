"""The loop over a project's scans: open one, save as it is painted, accept it, train again, and choose the next."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from levelcrf.annotate.preview import Start
from levelcrf.annotate.project import Project
from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.core.parallel import Progress, quiet
from levelcrf.core.volume import Array
from levelcrf.io.layouts.project import Provenance, Round
from levelcrf.io.masks import read_mask
from levelcrf.models.model import Model, load_model
from levelcrf.training.train import train

CANDIDATES = 6  # scans that are segmented to find the one that the model is least sure of
CORRECTED: dict[Provenance, Provenance] = {"proposed": "proposed and corrected", "imported": "imported and corrected"}


@dataclass(eq=False)
class OpenAnnotation:
    """The work on one upright scan. Assign to `strokes` and `start`, never edit them in place, and then `save`.

    A start is saved only once it is `chosen` or painted on. Until then a better model may replace it.
    """

    project: Project
    case: Case
    strokes: Array | None
    start: Start | None
    warnings: tuple[str, ...] = ()
    chosen: bool = False
    _saved_strokes: Array | None = None
    _saved_start: Start | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def open(cls, project: Project, name: str, progress: Progress = quiet) -> OpenAnnotation:
        """A scan as it was left. A fresh one starts from the mask that came with it, or else from the model's."""
        progress(0, f"Reading {name}")
        project.refresh()
        record, case = project.records[name], project.entry(name).load().upright()
        strokes, labels = project.strokes(case), project.start(case)
        start = None if labels is None or record.start is None else Start(labels, record.start)
        annotation = cls(project, case, strokes, start, _saved_strokes=strokes, _saved_start=start)
        try:
            if start is None and strokes is None:
                label = record.source and record.source.label
                annotation.start = annotation.read_start(label) if label else annotation.proposal(progress)
            elif start is not None and start.provenance == "proposed" and (model := latest_model(project)):
                annotation.start = annotation._saved_start = replace(start, prediction=model.prepare(case))
        except InputError as error:  # the scan can still be drawn on
            annotation.warnings = (str(error),)
        return annotation

    def save(self) -> None:
        """Write whatever has changed. Any thread may call it at any time."""
        with self._lock:
            strokes, start = self.strokes, self.start
            if start is not self._saved_start and (self.chosen or strokes is not None):
                self.project.save_start(self.case, *((start.labels, start.provenance) if start else (None, None)))
                self._saved_start = start
            if strokes is not self._saved_strokes:
                self.project.save_strokes(self.case, strokes)
                self._saved_strokes = strokes

    def accept(self, labels: Array, strokes: Array | None) -> None:
        """Put the result of these strokes into the training set. It takes their place, and that of the start."""
        with self._lock:
            start = self.start
            provenance: Provenance = "drawn" if start is None else start.provenance
            if start is not None and not np.array_equal(labels, start.labels):
                provenance = CORRECTED.get(provenance, provenance)
            self.project.accept(self.case, labels, provenance)
            self.start = self._saved_start = Start(labels, provenance)
            self._saved_strokes = None
            if self.strokes is strokes:  # any that were painted meanwhile are still to be saved
                self.strokes = None

    def proposal(self, progress: Progress = quiet) -> Start | None:
        """What the project's latest model makes of the scan, if it has one."""
        if (model := latest_model(self.project)) is None:
            return None
        progress(0, f"Segmenting {self.case.name}")
        prediction = model.prepare(self.case)
        found = prediction.solve()
        self.warnings = found.warnings
        return Start(np.ascontiguousarray(found.labels.data), "proposed", prediction)

    def read_start(self, path: Path) -> Start:
        return self.imported(read_mask(path, self.case.grid, *filter(None, [self.as_filed().source])), str(path))

    def imported(self, labels: Array, name: str) -> Start:
        """Someone else's mask as a start. With one structure, every non-zero value is that."""
        count = len(self.project.structures)
        if count > 1 and (labels.min() < 0 or labels.max() > count):
            raise InputError(
                f"{name}: its labels run from {labels.min()} to {labels.max()}, but the project's structures are "
                f"numbered 1 to {count}."
            )
        return Start(np.array(labels if count > 1 else labels != 0, np.uint8, order="C"), "imported")

    def as_filed(self) -> Case:
        """The case with the user's own files as its source, for masks that go to or come from beside them."""
        copied = self.project.records[self.case.name].copies
        return replace(self.case, source=(copied and self.project.source(self.case.name)) or self.case.source)


def latest_model(project: Project) -> Model | None:
    model = load_model(project.model_path) if project.model_path.exists() else None
    return model if model and len(model.structures) <= len(project.structures) else None


def retrain(project: Project, progress: Progress = quiet) -> Model:
    """Train on the project as `levelcrf train --quick` would, keep the model there, and note its score."""
    project.refresh()
    structures, masks = project.structures, sum(map(project.finished, project.records.values()))
    model = train(project.entries(labelled=True), progress=progress, quick=True, **project.choices())
    pairs = zip(model.structures, structures, strict=True)
    coloured = tuple(learned.model_copy(update={"colour": own.colour}) for learned, own in pairs)
    model = model.model_copy(update={"structures": coloured})
    model.save(project.model_path)
    scores = [structure.score for structure in coloured if structure.score is not None]
    latest = Round(masks=masks, score=float(np.mean(scores)) if scores else None)
    project.add_round(latest)
    return model


def most_useful_case(project: Project, but: str | None = None, progress: Progress = quiet) -> str | None:
    """Of a few unfinished scans drawn from the list, the one that the model doubts most; with no model, the first."""
    project.refresh()
    waiting = [name for name, record in project.records.items() if not project.finished(record) and name != but]
    model = latest_model(project)
    if model is None or len(waiting) < 2:
        return next(iter(waiting), None)
    candidates = np.random.default_rng(len(waiting)).permutation(len(waiting))[:CANDIDATES]
    doubts = {}
    for done, name in enumerate(waiting[place] for place in candidates):
        progress(done / len(candidates), "Looking for the scan that would teach the most")
        try:
            doubts[name] = model.segment(project.entry(name).load()).doubt
        except InputError:  # opening that scan will say why
            doubts[name] = -1
    return max(doubts, key=doubts.__getitem__)
