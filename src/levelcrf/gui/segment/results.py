"""The results as layers and as a table, and what makes more of them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from levelcrf.core.child_process import ChildProcess
from levelcrf.core.errors import InputError
from levelcrf.core.volume import Volume
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Note, Table, button, row, stack
from levelcrf.gui.common.controls.dialogs import save_mask
from levelcrf.gui.segment.controller import GRAPH_CUT, LEVEL_SET, METHODS, SegmentController
from levelcrf.study.colours import METHOD_COLOURS

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress
    from levelcrf.interactive.comparison import Result, ResultScores

PIN_COLOURS = ("#ffffff", "#0072b2", "#d55e00", "#999999")
DISAGREEMENT = "segment.disagreement"


def role_of(name: str) -> str:
    return f"segment.result.{name}"


class Results(QWidget):
    """Keeps a layer and a row of the table for each of the controller's results. The graph cut follows the sliders."""

    scored = Signal()

    def __init__(self, controller: SegmentController) -> None:
        super().__init__()
        self._controller, self._panel = controller, controller.panel
        self._drawn: dict[str, Result] = {}
        self._cut_of: tuple[object, ...] | None = None
        self._hidden: list[str] = []
        self.child = ChildProcess()
        self.cut_button = button(
            "Add graph cut", lambda: controller.when_ready(self.cut), "The same CRF, solved exactly."
        )
        self.save_button = button("Save mask…", self._save, "The chosen row's layer, with any edits of yours.")
        self.table = Table(["Result", "Dice", "Jaccard", "mL"], most_rows=6)
        self.warnings = Note(warning=True)
        stack(self, row(self.cut_button, self.save_button), self.table, self.warnings)
        self.scores: dict[str, ResultScores] = {}
        controller.results_changed.connect(self._refresh)
        controller.retuned.connect(self._score)
        controller.changed.connect(self._follow_prediction)
        controller.cleared.connect(self._clear)
        self._panel.tasks.closed.connect(self.child.close)
        self._panel.listen(self._panel.viewer.dims.events.ndisplay, self._follow_view)
        self._panel.listen(self._panel.viewer.layers.events.removed, self._drop_deleted)
        self._refresh()

    @property
    def chosen(self) -> str:
        """The name of the result in the chosen row, or else the first."""
        if not (names := self.names):
            raise InputError("There is no result yet. Press Play, and let the contour come to rest or pause it.")
        return names[place] if 0 <= (place := self.table.currentRow()) < len(names) else names[0]

    @property
    def names(self) -> list[str]:
        return sorted(self._controller.results, key=lambda name: (*METHODS, name).index(name))

    def cut(self) -> None:
        prediction, child = self._controller.prepared(), self.child

        def work(progress: Progress) -> Result:
            from levelcrf.interactive.comparison import cut_result, timed_cut

            progress(0, "Cutting the graph")
            return cut_result(prediction, partial(child.call, timed_cut))

        self._cut_of = self._cut_terms()
        self._panel.tasks.run("cut", work, partial(self._controller.put, GRAPH_CUT))

    def _cut_terms(self) -> tuple[object, ...]:
        """What the cut depends on, which leaves out the prior."""
        controller = self._controller
        return controller.revision, [(tuning.smoothness, tuning.bias) for tuning in controller.tunings]

    def _follow_prediction(self) -> None:
        wanted = GRAPH_CUT in self._controller.results or self._panel.tasks.busy("cut")
        if wanted and self._cut_terms() != self._cut_of:
            self.cut()
        self._score()

    def _refresh(self) -> None:
        viewer, results = self._panel.viewer, self._controller.results
        drawn, self._drawn = self._drawn, dict(results)
        for name in drawn.keys() - results.keys():
            # The level set's layer is kept for its next result, since making a layer takes napari a while.
            (layers.blank if name == LEVEL_SET else layers.remove)(viewer, role_of(name))
        for name, result in results.items():
            if result is not drawn.get(name):
                self._draw(name, result)
        self.save_button.setEnabled(bool(results))
        self._score()

    def _draw(self, name: str, result: Result) -> None:
        viewer, found = self._panel.viewer, result.segmentation
        colours = layers.colours_of(found.structures)
        if name != LEVEL_SET:
            colour = METHOD_COLOURS.get(name) or PIN_COLOURS[(int(name.split()[1]) - 1) % len(PIN_COLOURS)]
            colours = dict.fromkeys(colours, colour)
        flat, old = viewer.dims.ndisplay == 2, layers.find(viewer, role_of(name))
        own = Volume(found.labels.data.copy(), found.labels.grid)
        style = {"opacity": 0.2 if name == LEVEL_SET else 1, "visible": flat}
        layer = layers.put_labels(
            viewer, role_of(name), own, name, colours, contour=int(name != LEVEL_SET), keep_edits=True, **style
        )
        layers.name_structures(layer, found.structures)
        if layer is not old:
            layers.lower(viewer, layer)
        if not flat:
            self._hidden.append(role_of(name))

    def _score(self) -> None:
        controller = self._controller
        prediction, index, target = controller.prediction, controller.index, controller.target
        results = {name: controller.results[name] for name in self.names}
        warnings = [line for name in results if name in METHODS for line in results[name].segmentation.warnings]
        self.warnings.say(
            *dict.fromkeys([*(prediction.warnings if prediction else ()), *warnings]),
            controller.unscored if results else "",
        )
        if prediction is None or not results:
            self._panel.tasks.cancel("table")
            return self._tabulate({})

        def work(_: Progress) -> dict[str, ResultScores]:
            from levelcrf.interactive.comparison import scores_of

            return {name: scores_of(result, prediction, index, target) for name, result in results.items()}

        self._tabulate({name: one for name, one in self.scores.items() if name in results})
        self._panel.tasks.run("table", work, self._tabulate)

    def _tabulate(self, scores: dict[str, ResultScores]) -> None:
        self.scores = scores
        unit, each = self._controller.size_unit()
        self.table.setHorizontalHeaderLabels(["Result", "Dice", "Jaccard", unit])
        self.table.fill(
            [
                [name, *("" if x is None else f"{x:.3f}" for x in (one.dice, one.jaccard)), f"{one.voxels * each:.1f}"]
                for name, one in scores.items()
            ]
        )
        for column in (1, 2):
            self.table.setColumnHidden(column, self._controller.target is None)
        self.table.setVisible(bool(scores))
        self.scored.emit()

    def _save(self) -> None:
        name, case = self.chosen, self._panel.workspace.case
        found, layer = self._controller.results[name].segmentation, layers.find(self._panel.viewer, role_of(name))
        if case is not None:
            labels = found.labels if layer is None else Volume(layer.data, found.labels.grid)
            save_mask(
                self._panel, labels.resample_to(case.grid, labels=True, fill=0), case, found.structures, found.warnings
            )

    def _drop_deleted(self) -> None:
        """Deleting a layer is how a user drops a result."""
        for name in list(self._drawn):
            if layers.was_deleted(self._panel.viewer, role_of(name)):
                if name == GRAPH_CUT:
                    self._panel.tasks.cancel("cut")
                self._controller.put(name, None)

    def _follow_view(self) -> None:
        """Labels take most of a second a frame to draw in 3D, where the surface stands in for them."""
        viewer = self._panel.viewer
        if viewer.dims.ndisplay == 3:
            roles = [layers.TRUTH, DISAGREEMENT, *map(role_of, self._drawn)]
            self._hidden = [role for role in roles if getattr(layers.find(viewer, role), "visible", False)]
        for role in self._hidden:
            if (layer := layers.find(viewer, role)) is not None:
                layer.visible = viewer.dims.ndisplay == 2

    def _clear(self) -> None:
        self._drawn.pop(LEVEL_SET, None)
        layers.remove(self._panel.viewer, role_of(LEVEL_SET))
