"""Sweeping β and smoothness into a plot where a click applies the setting."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtWidgets import QWidget

from levelcrf.core.errors import InputError
from levelcrf.gui.common.controls.basics import Note, ProgressRow, button, combo, labelled, stack
from levelcrf.gui.common.controls.dialogs import ask_folder
from levelcrf.gui.segment.charts import SweepChart
from levelcrf.gui.segment.controller import SegmentController
from levelcrf.gui.segment.player import Player
from levelcrf.settings import EvolveSettings

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress
    from levelcrf.study.sweep import Sweep
    from levelcrf.training.tuning import Trial

THIS_SCAN, HELD_OUT, FOLDER = "this scan", "training cases, held out", "a folder of validation cases…"


class Sweeping(QWidget):
    def __init__(self, controller: SegmentController, player: Player) -> None:
        super().__init__()
        self._controller, self._player, self._panel = controller, player, controller.panel
        self.sweep: Sweep | None = None
        self._index = 0
        self.what = combo(["β", "β against smoothness"], "With no shape prior, smoothness alone is swept.")
        self.where = combo([THIS_SCAN, HELD_OUT, FOLDER], "Holding cases out trains once more for each fold.")
        self.run_button = button("Sweep", lambda: controller.when_ready(self._run))
        self.chart = SweepChart()
        self.chart.picked.connect(self._apply)
        self.caption = Note()
        rows = labelled("Vary", self.what), labelled("On", self.where, self.run_button)
        stack(self, *rows, ProgressRow(self._panel.tasks, "sweep"), self.chart, self.caption)
        controller.cleared.connect(self._clear)

    def _run(self) -> None:
        controller, where, both = self._controller, self.where.currentText(), bool(self.what.currentIndex())
        model, prediction, target, index = controller.model, controller.prepared(), controller.target, controller.index
        training, settings, start = self._panel.workspace.training, self._player.settings, self._player.start()
        if where == HELD_OUT and not training:
            raise InputError("This model's training cases are not at hand. Train it here, or choose a folder.")
        folder = ask_folder(self, "Choose labelled scans that the model has not seen") if where == FOLDER else None
        if model is None or (where == FOLDER and folder is None):
            return

        def work(progress: Progress) -> Sweep:
            from levelcrf.io.dataset import load_dataset
            from levelcrf.study.sweep import grids, held_out_trials, sweep, trial_of, unseen_trials

            def this_scan(_: Progress) -> Iterator[Trial]:
                yield trial_of(prediction, index, prediction.start(index, start), target)

            structure, values = prediction.structures[index], grids(prediction, index, both)
            if where == THIS_SCAN:
                return sweep(this_scan, 1, structure, values, settings, progress)
            entries = load_dataset(folder).entries if folder else training
            trials = partial(unseen_trials if folder else held_out_trials, model, entries, index)
            return sweep(trials, len(entries), structure, values, EvolveSettings(), progress)

        self._clear()
        self._index = index
        self._panel.tasks.run("sweep", work, partial(self._show, where.rstrip("…")))

    def _show(self, where: str, sweep: Sweep) -> None:
        self.sweep = sweep
        unit, each = ("Dice", 1.0) if sweep.scored else self._controller.size_unit()
        if len(sweep.betas) == 1:
            self.chart.plot(sweep.values.T * each, sweep.betas, sweep.smoothnesses)
            axes = "smoothness"
        else:
            self.chart.plot(sweep.values * each, sweep.smoothnesses, sweep.betas)
            axes = "β (across) and smoothness (down)" if len(sweep.smoothnesses) > 1 else "β"
        self.caption.say(f"{unit} by {axes}, on {where}. Click to use a setting.")

    def _apply(self, row: int, column: int) -> None:
        if (sweep := self.sweep) is not None:
            smoothness, beta = np.unravel_index(row * self.chart.values.shape[1] + column, sweep.values.shape)
            self._controller.select(self._index)
            self._controller.tune(
                self._controller.tuning.changed(beta=sweep.betas[beta], smoothness=sweep.smoothnesses[smoothness])
            )
            self._player.replay()

    def _clear(self) -> None:
        self.sweep = None
        self.chart.plot(np.zeros((0, 0)), (), ())
        self.caption.say()
