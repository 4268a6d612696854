"""More results to set beside the level set and the graph cut."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QCheckBox, QWidget

from levelcrf.errors import InputError
from levelcrf.gui import layers
from levelcrf.gui.controls import Table, ask_file, button, guarded, plain_tip, row, stack
from levelcrf.gui.controls.dialogs import MODEL_FILES, channels_match
from levelcrf.gui.segment.bench import ACTIVE_REGIONS, Bench
from levelcrf.gui.segment.results import DISAGREEMENT, Results
from levelcrf.volume import Volume

if TYPE_CHECKING:
    from levelcrf.models.model import Model
    from levelcrf.study.comparison import Result
    from levelcrf.work import Progress

DISAGREEMENT_COLOUR = "#d55e00"


class Comparison(QWidget):
    """Active regions, pins, and where the results disagree."""

    def __init__(self, bench: Bench, results: Results) -> None:
        super().__init__()
        self._bench, self._panel, self._results = bench, bench.panel, results
        self._rival: tuple[object, Model] | None = None
        self._pins = count(1)
        self.rival_button = button(
            "Add active regions",
            lambda: bench.when_ready(self._add_rival),
            "The intensity-only baseline: trained on this model's cases if they are at hand, or else from a file.",
        )
        self.pin_button = button("Pin", self._pin, "Keep the chosen result and its settings, to compare with the next.")
        self.disagree = QCheckBox("Show where the results disagree")
        self.disagree.toggled.connect(lambda _: self._compare())
        self.table = Table(["Result", "β", "Smooth", "Bias", "Energy", "ms"], most_rows=6)
        self.table.cellClicked.connect(lambda place, _: results.table.selectRow(place))
        self.table.cellDoubleClicked.connect(guarded(self._apply))
        plain_tip(self.table, "Energy is that of the CRF as it is now tuned. Double-click a row to use its settings.")
        stack(self, row(self.rival_button, self.pin_button), self.table, self.disagree)
        results.scored.connect(self._tabulate)
        bench.results_changed.connect(self._compare)

    def _add_rival(self) -> None:
        model, scene, cases = self._bench.model, self._bench.prepared(), self._panel.workspace.training
        if model is None:
            return
        known = self._rival[1] if self._rival and self._rival[0] is model.learner else None
        path = None if known or cases else ask_file(self, "Open an active-regions model", MODEL_FILES)

        def obtain(progress: Progress) -> Model:
            from levelcrf.models.model import load_model
            from levelcrf.models.training import train

            if path is None:
                choices = dict(model.settings) | {"kind": "active-regions"}
                return known or train(cases, progress=progress, notify=lambda _: None, **choices)
            if (rival := load_model(path)).settings.kind != "active-regions":
                raise InputError(f"{path.name}: this is not an active-regions model.")
            return rival

        def solve(rival: Model) -> None:
            from levelcrf.study.comparison import rival_result

            def keep(result: Result) -> None:
                self._rival = model.learner, rival
                self._bench.put(ACTIVE_REGIONS, result)

            if channels_match(self, scene.case, rival.channels):
                self._panel.tasks.run("rival", lambda _: rival_result(rival, scene), keep)

        if known or cases or path:
            self._panel.tasks.run("rival", obtain, solve)

    def _pin(self) -> None:
        name = self._results.chosen
        self._bench.put(f"pin {next(self._pins)}", self._bench.results[name])

    def _apply(self) -> None:
        if (name := self._results.chosen) != ACTIVE_REGIONS:
            self._bench.tune(self._bench.results[name].segmentation.structures[self._bench.index].tuning)

    def _tabulate(self) -> None:
        rows = []
        for name, one in self._results.standings.items():
            result = self._bench.results[name]
            tuning = result.segmentation.structures[self._bench.index].tuning
            settings = [f"{value:.2g}" for value in (tuning.beta, tuning.smoothness, tuning.bias)]
            rows.append([name, *settings, f"{one.energy:.0f}", f"{1000 * one.seconds:.0f}"])
        self.table.fill(rows)

    def _compare(self) -> None:
        viewer, results = self._panel.viewer, list(self._bench.results.values())
        self._panel.tasks.cancel("disagreement")
        if not self.disagree.isChecked() or self._bench.scene is None:
            return layers.remove(viewer, DISAGREEMENT)
        if len(results) < 2:
            return layers.blank(viewer, DISAGREEMENT)

        def work(_: Progress) -> Volume:
            from levelcrf.study.comparison import disagreement

            return disagreement(results)

        def put(differ: Volume) -> None:
            layer = layers.put_labels(viewer, DISAGREEMENT, differ, "disagreement", {1: DISAGREEMENT_COLOUR})
            if viewer.dims.ndisplay == 3:
                layer.visible = False

        self._panel.tasks.run("disagreement", work, put)
