"""Where the contour starts, the buttons that play it, and the timeline."""

import numpy as np
from napari.layers import Labels
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QLabel, QSizePolicy, QSlider, QWidget

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Volume
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import button, combo, guarded, labelled, plain_tip, row, stack
from levelcrf.gui.common.controls.pickers import LayerBox
from levelcrf.gui.common.geometry import labels_on
from levelcrf.gui.segment.controller import SegmentController
from levelcrf.gui.segment.player import USUAL_SPEED, Player
from levelcrf.settings import Start

SPEEDS = {"0.1×": 0.1, "0.25×": 0.25, "0.5×": 0.5, "1×": 1, "2×": 2, "4×": 4, "16×": 16}
PAINTING = "segment.start"


class PlaybackControls(QWidget):
    """Owns the `player`."""

    def __init__(self, controller: SegmentController) -> None:
        super().__init__()
        self._controller, self._panel = controller, controller.panel
        player = self.player = Player(controller, self._chosen_start)
        self.start = LayerBox(self._panel, Labels, ["Body outline", "Shape prior"], "Or any labels layer of yours.")
        self.start.changed.connect(guarded(self._restart))
        self.paint_button = button("Paint…", self._paint, "Make a layer to paint the start in.")
        self.play_button = button("Play", lambda: player.pause() if player.playing else player.play())
        self.step_button = button("Step", player.step)
        self.reset_button = button("Reset", player.reset, "Go back to the start, and forget the run.")
        self.speed = combo(SPEEDS, "Playback speed.")
        self.speed.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.speed.setCurrentText("1×")
        self.speed.currentTextChanged.connect(lambda text: setattr(player, "speed", USUAL_SPEED * SPEEDS[text]))
        self.timeline = QSlider(Qt.Orientation.Horizontal)
        self.timeline.valueChanged.connect(player.scrub)
        plain_tip(self.timeline, "Go back to any step. Change a setting there, and Play goes on from it.")
        self.status = QLabel()
        self.status.setFixedSize(120, self.fontMetrics().height() + 6)  # or each step would lay the dock out anew
        self.status.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        buttons = row(self.play_button, self.step_button, self.reset_button, self.speed)
        stack(self, labelled("Start", self.start, self.paint_button), buttons, row(self.timeline, self.status))
        player.moved.connect(self._refresh)
        self._refresh()

    def _chosen_start(self) -> Start | Array:
        if self.start.layer is not None:
            return labels_on(self.start.layer, self._controller.prepared().case.grid)
        return "prior" if self.start.box.currentIndex() else "outline"

    def _restart(self) -> None:
        self.player.forget()
        self.player.set_settings(self.player.settings.changed(new_fronts=self.start.layer is None))

    def _paint(self) -> None:
        case = self._panel.workspace.case
        if case is None:
            raise InputError("First open a scan.")
        blank = Volume(np.zeros(case.grid.shape, np.uint8), case.grid)
        layer = layers.put_labels(self._panel.viewer, PAINTING, blank, "start")
        layers.hand_over(self._panel.viewer, PAINTING)
        self.start.choose(layer)
        if self._controller.model is not None:
            layer.selected_label = self._controller.model.structures[self._controller.index].label
        layer.mode = "paint"

    def _refresh(self) -> None:
        frame = self.player.frame
        self.play_button.setText("Pause" if self.player.playing else "Play")
        self.timeline.setEnabled(frame is not None)
        with QSignalBlocker(self.timeline):
            self.timeline.setMaximum(len(frame.metrics) - 1 if frame else 0)
            if not self.timeline.isSliderDown():
                self.timeline.setValue(frame.step if frame else 0)
        if frame is None:
            self.status.setText("Not started")
        elif frame.settled:
            self.status.setText(
                f"{'At rest' if all(one.converged for one in frame.states) else 'Stopped'}, step {frame.step}"
            )
        else:
            self.status.setText(f"Step {frame.step}")
