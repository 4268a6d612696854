"""The Segment widget."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from levelcrf.errors import InputError
from levelcrf.gui import layers
from levelcrf.gui.controls import Fold, ModelPicker, Panel, ProgressRow, ScanPicker, ask_save, button, row
from levelcrf.gui.geometry import slice_in_view
from levelcrf.gui.segment.bench import Bench
from levelcrf.gui.segment.charts import Curves
from levelcrf.gui.segment.comparing import Comparison
from levelcrf.gui.segment.correcting import Correcting
from levelcrf.gui.segment.insides import Insides
from levelcrf.gui.segment.prior import PriorTools
from levelcrf.gui.segment.results import Results
from levelcrf.gui.segment.steering import PriorSwitch, Steering
from levelcrf.gui.segment.sweeping import Sweeping
from levelcrf.gui.segment.transport import Transport
from levelcrf.gui.tasks import inform
from levelcrf.settings import EvolveSettings
from levelcrf.volume import Volume

if TYPE_CHECKING:
    from levelcrf.work import Progress


class SegmentWidget(Panel):
    """Play the level set on a scan, steer it, and compare it with other answers."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        bench = self.bench = Bench(self)
        self.models, self.scans = ModelPicker(self), ScanPicker(self)
        self.transport = Transport(bench)
        player = self.player = self.transport.player
        self.switch, self.steering = PriorSwitch(bench), Steering(bench, player)
        self.results = Results(bench)
        self.comparison = Comparison(bench, self.results)
        self.prior, self.insides = PriorTools(bench, player), Insides(bench, player)
        self.sweeping, self.correcting = Sweeping(bench, player), Correcting(bench)
        self.curves = Curves()
        self.keep_button = button(
            "Save tuned model…", self._save_model, "Save β, smoothness and bias in the model, and play a fresh run."
        )
        self.gif_button = button("Export GIF…", self._export, "The run so far, on the axial slice in view.")
        sections = {
            "Steer": self.steering,
            "Correct": self.correcting,
            "Plots": self.curves,
            "Shape prior": self.prior,
            "Look inside": self.insides,
            "Compare": self.comparison,
            "Sweep": self.sweeping,
            "Save and export": row(self.keep_button, self.gif_button),
        }
        self.folds = {title: Fold(title, section) for title, section in sections.items()}
        self.folds["Shape prior"].toggled.connect(self.prior.set_open)
        self.folds["Plots"].toggled.connect(lambda _: self._plot())
        progress = ProgressRow(self.tasks, "demo", "prepare", "rival", "gif")
        self.add(self.models, self.scans, self.transport, self.switch, self.results, progress, *self.folds.values())
        player.moved.connect(self._plot)
        bench.retuned.connect(self._plot)

    def _plot(self) -> None:
        frame, index = self.player.frame, self.bench.index
        if frame is None or not self.folds["Plots"].isExpanded():
            return self.curves.plot({}, 0)
        numbers = [reading.numbers[index] for reading in frame.readings]
        series = {f"{term} energy": [step[term] for step in numbers] for term in ("node", "edge", "shape")}
        series["total energy"] = np.sum(list(series.values()), axis=0).tolist()
        unit, each = self.bench.size_unit()
        each *= frame.scene.grid.voxel_volume / frame.scene.case.grid.voxel_volume
        series[unit] = [step["voxels"] * each for step in numbers]
        if "dice" in numbers[0]:
            series["Dice"] = [step["dice"] for step in numbers]
        self.curves.plot(series, frame.step)

    def _save_model(self) -> None:
        shared, old = self.workspace, self.bench.model
        if old is None:
            raise InputError("First train or open a model.")
        model = old
        for index, tuning in enumerate(self.bench.tunings):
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
        self.transport.start.box.setCurrentIndex(0)
        self.player.set_settings(EvolveSettings())
        self.bench.restore()
        if self.workspace.case is not None:
            self.player.replay()

    def _export(self) -> None:
        run, scene = self.player.run, self.bench.scene
        if run is None or scene is None:
            raise InputError("There is no run to export yet. Press Play first.")
        case = scene.case
        if (path := ask_save(self, "Export the evolution", case.name, {".gif": "Animation"})) is None:
            return
        axial = slice_in_view(self.viewer, case.grid)
        channel, limits = layers.channel_in_view(self.viewer, case)

        def write(progress: Progress) -> None:
            from levelcrf.study.movie import write_gif

            write_gif(path, run, Volume(channel, case.grid), limits, axial, progress)

        self.tasks.run("gif", write, lambda _: inform(f"Saved {path.name}."))
