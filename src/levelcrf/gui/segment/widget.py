"""The Segment widget."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Volume
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Fold, Panel, ProgressRow, button, row
from levelcrf.gui.common.controls.dialogs import ask_save
from levelcrf.gui.common.controls.pickers import ModelPicker, ScanPicker
from levelcrf.gui.common.geometry import slice_in_view
from levelcrf.gui.common.tasks import inform
from levelcrf.gui.segment.charts import Curves
from levelcrf.gui.segment.comparing import Comparison
from levelcrf.gui.segment.controller import SegmentController
from levelcrf.gui.segment.correcting import Correcting
from levelcrf.gui.segment.feature_viewer import FeatureViewer
from levelcrf.gui.segment.playback import PlaybackControls
from levelcrf.gui.segment.prior import PriorTools
from levelcrf.gui.segment.results import Results
from levelcrf.gui.segment.sweeping import Sweeping
from levelcrf.gui.segment.tuning import PriorSwitch, TuningPanel
from levelcrf.settings import EvolveSettings

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress


class SegmentWidget(Panel):
    """Play the level set on a scan, steer it, and compare it with other answers."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        controller = self.controller = SegmentController(self)
        self.models, self.scans = ModelPicker(self), ScanPicker(self)
        self.playback = PlaybackControls(controller)
        player = self.player = self.playback.player
        self.switch, self.tuning_panel = PriorSwitch(controller), TuningPanel(controller, player)
        self.results = Results(controller)
        self.comparison = Comparison(controller, self.results)
        self.prior, self.feature_viewer = PriorTools(controller, player), FeatureViewer(controller, player)
        self.sweeping, self.correcting = Sweeping(controller, player), Correcting(controller)
        self.curves = Curves()
        self.keep_button = button(
            "Save tuned model…", self._save_model, "Save β, smoothness and bias in the model, and play a fresh run."
        )
        self.gif_button = button("Export GIF…", self._export, "The run so far, on the axial slice in view.")
        sections = {
            "Steer": self.tuning_panel,
            "Correct": self.correcting,
            "Plots": self.curves,
            "Shape prior": self.prior,
            "Look inside": self.feature_viewer,
            "Compare": self.comparison,
            "Sweep": self.sweeping,
            "Save and export": row(self.keep_button, self.gif_button),
        }
        self.folds = {title: Fold(title, section) for title, section in sections.items()}
        self.folds["Shape prior"].toggled.connect(self.prior.set_open)
        self.folds["Plots"].toggled.connect(lambda _: self._plot())
        progress = ProgressRow(self.tasks, "demo", "prepare", "baseline", "gif")
        self.add(self.models, self.scans, self.playback, self.switch, self.results, progress, *self.folds.values())
        player.moved.connect(self._plot)
        controller.retuned.connect(self._plot)

    def _plot(self) -> None:
        frame, index = self.player.frame, self.controller.index
        if frame is None or not self.folds["Plots"].isExpanded():
            return self.curves.plot({}, 0)
        numbers = [one.numbers[index] for one in frame.metrics]
        series = {f"{term} energy": [step[term] for step in numbers] for term in ("node", "edge", "shape")}
        series["total energy"] = np.sum(list(series.values()), axis=0).tolist()
        unit, each = self.controller.size_unit()
        each *= frame.prediction.grid.voxel_volume / frame.prediction.case.grid.voxel_volume
        series[unit] = [step["voxels"] * each for step in numbers]
        if "dice" in numbers[0]:
            series["Dice"] = [step["dice"] for step in numbers]
        self.curves.plot(series, frame.step)

    def _save_model(self) -> None:
        shared, old = self.workspace, self.controller.model
        if old is None:
            raise InputError("First train or open a model.")
        model = old
        for index, tuning in enumerate(self.controller.tunings):
            model = model.with_tuning(index, tuning)
        if (path := ask_save(self, "Save the tuned model", "tuned", {".levelcrf": "Model"})) is None:
            return

        def saved(_: None) -> None:
            inform(f"Saved {path.name}. This fresh run ends at the mask that the command line gives.")
            if shared.model is old:
                shared.use_model(model, path.stem, shared.training)
                self._fresh_run()

        self.tasks.run(f"save {path}", lambda _: model.save(path), saved)

    def _fresh_run(self) -> None:
        """Play with nothing but what the model file holds."""
        self.playback.start.box.setCurrentIndex(0)
        self.player.set_settings(EvolveSettings())
        self.controller.restore()
        if self.workspace.case is not None:
            self.player.replay()

    def _export(self) -> None:
        run, prediction = self.player.run, self.controller.prediction
        if run is None or prediction is None:
            raise InputError("There is no run to export yet. Press Play first.")
        case = prediction.case
        if (path := ask_save(self, "Export the evolution", case.name, {".gif": "Animation"})) is None:
            return
        axial = slice_in_view(self.viewer, case.grid)
        channel, limits = layers.channel_in_view(self.viewer, case)

        def write(progress: Progress) -> None:
            from levelcrf.interactive.movie import write_gif

            write_gif(path, run, Volume(channel, case.grid), limits, axial, progress)

        self.tasks.run("gif", write, lambda _: inform(f"Saved {path.name}."))
