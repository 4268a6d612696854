"""What the parts of the Segment widget work on: the prediction, and the user's changes to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from psygnal import Signal

from levelcrf.core.errors import InputError
from levelcrf.gui.common.controls.basics import Panel
from levelcrf.gui.common.controls.dialogs import channels_match
from levelcrf.gui.common.geometry import slice_in_view
from levelcrf.gui.common.layers import together
from levelcrf.settings import Tuning

if TYPE_CHECKING:
    from levelcrf.core.case import Case
    from levelcrf.core.parallel import Progress
    from levelcrf.core.volume import Array, Floats
    from levelcrf.interactive.comparison import Result
    from levelcrf.models.model import Model
    from levelcrf.models.prediction import Prediction
    from levelcrf.shape.energy import ShapeEnergy

LEVEL_SET, GRAPH_CUT, ACTIVE_REGIONS = METHODS = ("level set", "graph cut", "active regions")
PREDICTION_TASKS = (
    "prepare",
    "correct",
    "run",
    "result",
    "cut",
    "baseline",
    "table",
    "sweep",
    "gif",
    "prior",
    "shape",
    "node",
)


class SegmentController:
    """The workspace's model and scan as a prediction, prepared when first needed and then only adjusted.

    Attributes
    ----------
    prediction
        With every change below applied. None until it has been prepared.
    target
        The true structures on the grid of the prediction's case, if it has labels.
    unscored
        Names the labels that are in no structure, and so count against the result.
    index
        The structure that the controls and numbers are for.
    tunings
        Each structure's balance. They carry over to the next scan.
    nodes, shapes, strokes
        The user's node potentials and shape priors by structure, and their corrections.
    revision
        Counts the changes to the node potentials and constraints.
    results
        By name: a method's or a pin's.
    """

    cleared = Signal()
    """The prediction has gone, since the model, scan or slice is another."""
    changed = Signal()
    """The prediction is new or adjusted."""
    restored = Signal()
    """The user's nodes, shapes and strokes have been dropped."""
    retuned = Signal()
    """`tunings` or `index` has changed."""
    results_changed = Signal()

    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self.prediction: Prediction | None = None
        self.target: Array | None = None
        self.unscored = ""
        self.index = self.revision = 0
        self.tunings: list[Tuning] = []
        self.nodes: dict[int, Floats] = {}
        self.shapes: dict[int, ShapeEnergy] = {}
        self.strokes: Array | None = None
        self.results: dict[str, Result] = {}
        self.model: Model | None = None
        self._plain: Prediction | None = None
        self._corrected: Prediction | None = None
        self._slice: int | None = None
        self._waiting: list[Callable[[], object]] = []
        panel.listen(panel.workspace.model_changed, self._take_model)
        panel.listen(panel.workspace.case_changed, self._clear)
        self._take_model()

    @property
    def tuning(self) -> Tuning:
        return self.tunings[self.index] if self.tunings else Tuning()

    def prepared(self) -> Prediction:
        """The prediction, inside a callback of `when_ready` or `changed`."""
        assert self.prediction is not None
        return self.prediction

    def size_unit(self) -> tuple[str, float]:
        """The unit that a structure's size is shown in, and one voxel of the prediction's case in that unit."""
        grid = self.prediction.case.grid if self.prediction else None
        if grid is None or not grid.measured:
            return "pixels", 1.0
        return ("cm²", grid.spacing[1] * grid.spacing[2] / 100) if grid.planar else ("mL", grid.voxel_volume / 1000)

    def when_ready(self, then: Callable[[], object]) -> None:
        """Call `then()` once there is a prediction. For a model of single slices, that is of the slice in view."""
        model, case, tasks = self.model, self.panel.workspace.case, self.panel.tasks
        if model is None or case is None:
            raise InputError("First train or open a model." if model is None else "First open a scan.")
        wanted = slice_in_view(self.panel.viewer, case.grid) if model.planar and not case.grid.planar else None
        if wanted != self._slice:
            self._clear()
            self._slice = wanted
        if self.prediction is not None:
            then()
        elif tasks.busy("prepare"):
            self._waiting.append(then)
        elif channels_match(self.panel, case, model.channels):
            self._waiting = [then]
            part = case if wanted is None else case.axial_slice(wanted)
            tasks.run("prepare", lambda progress: _prepare(model, part, progress), self._adopt)

    def select(self, index: int) -> None:
        self.index = max(index, 0)
        self.retuned.emit()

    def tune(self, tuning: Tuning) -> None:
        if self.tunings and tuning != self.tuning:
            self.tunings[self.index] = tuning
            self.retuned.emit()
            self._adjust()

    def set_shape(self, index: int, shape: ShapeEnergy | None) -> None:
        """Use another prior or pose for a structure, or with None the model's."""
        self.shapes = {key: term for key, term in (self.shapes | {index: shape}).items() if term is not None}
        self._adjust()

    def set_node(self, index: int, node: Floats | None) -> None:
        self.nodes = {key: value for key, value in (self.nodes | {index: node}).items() if value is not None}
        self._correct()

    def set_strokes(self, strokes: Array | None) -> None:
        self.strokes = strokes
        self._correct()

    def restore(self) -> None:
        """Drop every change but the tunings."""
        self.nodes, self.shapes, self.strokes = {}, {}, None
        self.panel.tasks.cancel("shape")
        self.panel.tasks.cancel("node")
        self.restored.emit()
        self._correct()

    def put(self, name: str, result: Result | None) -> None:
        if result is not None:
            self.results[name] = result
        elif self.results.pop(name, None) is None:
            return
        self.results_changed.emit()

    def _take_model(self) -> None:
        old, self.model = self.model, self.panel.workspace.model
        structures = self.model.structures if self.model else ()
        self.tunings = [structure.tuning for structure in structures]
        if (
            old and self.model and old.potential_model is self.model.potential_model
        ):  # the same training, renamed or retuned
            self._adjust()
        else:
            self.index = 0
            self._clear(keep_pins=old is not None and len(old.structures) == len(structures))
        self.retuned.emit()

    def _clear(self, keep_pins: bool = False) -> None:
        for key in PREDICTION_TASKS:
            self.panel.tasks.cancel(key)
        self.prediction = self._plain = self._corrected = self.target = self.strokes = None
        self.nodes, self.shapes = {}, {}
        self.results = {name: one for name, one in self.results.items() if keep_pins and name not in METHODS}
        with together(self.panel.viewer):
            self.cleared.emit()
            self.restored.emit()
            self.results_changed.emit()

    def _adopt(self, prepared: tuple[Prediction, Array | None, str]) -> None:
        self._plain, self.target, self.unscored = prepared
        case = self._plain.case
        self.results = {
            name: one for name, one in self.results.items() if one.segmentation.labels.grid.matches(case.grid)
        }
        self._use(self._plain)
        waiting, self._waiting = self._waiting, []
        for then in waiting:
            then()

    def _correct(self) -> None:
        self.panel.tasks.cancel("correct")
        if self._plain is None:
            return
        potentials = tuple(
            replace(one, node=self.nodes[index], regions=None) if index in self.nodes else one
            for index, one in enumerate(self._plain.potentials)
        )
        prediction, strokes = replace(self._plain, potentials=potentials), self.strokes
        if strokes is None:
            return self._use(prediction)

        def correct(_: Progress) -> Prediction:
            from levelcrf.interactive.corrections import correct

            return correct(prediction, strokes)

        self.panel.tasks.run("correct", correct, self._use)

    def _use(self, prediction: Prediction) -> None:
        self._corrected = prediction
        self.revision += 1
        self._adjust()

    def _adjust(self) -> None:
        if (prediction := self._corrected) is None:
            return
        potentials = tuple(
            replace(one, shape=self.shapes.get(k, one.shape)) for k, one in enumerate(prediction.potentials)
        )
        for index, tuning in enumerate(self.tunings):
            prediction = prediction.tuned(index, tuning)
        self.prediction = replace(prediction, potentials=potentials)
        self.changed.emit()


def _prepare(model: Model, case: Case, progress: Progress) -> tuple[Prediction, Array | None, str]:
    from levelcrf.interactive.warm_up import warm_up
    from levelcrf.preprocessing.labels import target_of

    progress(0, "Computing the features")
    prediction = model.prepare(case)
    progress(0, "Getting the solver ready, which is slow only the first time")
    warm_up("level set")
    if case.labels is None:
        return prediction, None, ""
    target = target_of(case, model.structures, model.settings.stretch)
    others = ", ".join(map(str, np.unique(case.labels[(target == 0) & (case.labels != 0)])))
    return (
        prediction,
        target,
        others and f"The model was not trained on label {others}, so Dice counts that as background.",
    )
