"""More results to set beside the level set and the graph cut."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QCheckBox, QWidget

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Volume
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Table, button, guarded, plain_tip, row, stack
from levelcrf.gui.common.controls.dialogs import MODEL_FILES, ask_file, channels_match
from levelcrf.gui.segment.controller import ACTIVE_REGIONS, SegmentController
from levelcrf.gui.segment.results import DISAGREEMENT, Results

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress
    from levelcrf.interactive.comparison import Result
    from levelcrf.models.model import Model

DISAGREEMENT_COLOUR = "#d55e00"


class Comparison(QWidget):
    """Active regions, pins, and where the results disagree."""

    def __init__(self, controller: SegmentController, results: Results) -> None:
        super().__init__()
        self._controller, self._panel, self._results = controller, controller.panel, results
        self._baseline: tuple[object, Model] | None = None
        self._pins = count(1)
        self.baseline_button = button(
            "Add active regions",
            lambda: controller.when_ready(self._add_baseline),
            "The intensity-only baseline: trained on this model's cases if they are at hand, or else from a file.",
        )
        self.pin_button = button("Pin", self._pin, "Keep the chosen result and its settings, to compare with the next.")
        self.disagree = QCheckBox("Show where the results disagree")
        self.disagree.toggled.connect(lambda _: self._compare())
        self.table = Table(["Result", "β", "Smooth", "Bias", "Energy", "ms"], most_rows=6)
        self.table.cellClicked.connect(lambda place, _: results.table.selectRow(place))
        self.table.cellDoubleClicked.connect(guarded(self._apply))
        plain_tip(self.table, "Energy is that of the CRF as it is now tuned. Double-click a row to use its settings.")
        stack(self, row(self.baseline_button, self.pin_button), self.table, self.disagree)
        results.scored.connect(self._tabulate)
        controller.results_changed.connect(self._compare)

    def _add_baseline(self) -> None:
        model, prediction, cases = self._controller.model, self._controller.prepared(), self._panel.workspace.training
        if model is None:
            return
        known = self._baseline[1] if self._baseline and self._baseline[0] is model.potential_model else None
        path = None if known or cases else ask_file(self, "Open an active-regions model", MODEL_FILES)

        def obtain(progress: Progress) -> Model:
            from levelcrf.models.model import load_model
            from levelcrf.training.train import train

            if path is None:
                choices = dict(model.settings) | {"kind": "active-regions"}
                return known or train(cases, progress=progress, notify=lambda _: None, **choices)
            if (baseline := load_model(path)).settings.kind != "active-regions":
                raise InputError(f"{path.name}: this is not an active-regions model.")
            return baseline

        def solve(baseline: Model) -> None:
            from levelcrf.interactive.comparison import baseline_result

            def keep(result: Result) -> None:
                self._baseline = model.potential_model, baseline
                self._controller.put(ACTIVE_REGIONS, result)

            if channels_match(self, prediction.case, baseline.channels):
                self._panel.tasks.run("baseline", lambda _: baseline_result(baseline, prediction), keep)

        if known or cases or path:
            self._panel.tasks.run("baseline", obtain, solve)

    def _pin(self) -> None:
        name = self._results.chosen
        self._controller.put(f"pin {next(self._pins)}", self._controller.results[name])

    def _apply(self) -> None:
        if (name := self._results.chosen) != ACTIVE_REGIONS:
            self._controller.tune(self._controller.results[name].segmentation.structures[self._controller.index].tuning)

    def _tabulate(self) -> None:
        rows = []
        for name, one in self._results.scores.items():
            result = self._controller.results[name]
            tuning = result.segmentation.structures[self._controller.index].tuning
            settings = [f"{value:.2g}" for value in (tuning.beta, tuning.smoothness, tuning.bias)]
            rows.append([name, *settings, f"{one.energy:.0f}", f"{1000 * one.seconds:.0f}"])
        self.table.fill(rows)

    def _compare(self) -> None:
        viewer, results = self._panel.viewer, list(self._controller.results.values())
        self._panel.tasks.cancel("disagreement")
        if not self.disagree.isChecked() or self._controller.prediction is None:
            return layers.remove(viewer, DISAGREEMENT)
        if len(results) < 2:
            return layers.blank(viewer, DISAGREEMENT)

        def work(_: Progress) -> Volume:
            from levelcrf.interactive.comparison import disagreement

            return disagreement(results)

        def put(differ: Volume) -> None:
            layer = layers.put_labels(viewer, DISAGREEMENT, differ, "disagreement", {1: DISAGREEMENT_COLOUR})
            if viewer.dims.ndisplay == 3:
                layer.visible = False

        self._panel.tasks.run("disagreement", work, put)
