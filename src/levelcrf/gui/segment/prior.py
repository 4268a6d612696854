"""Showing the aligned shape prior, moving it by hand, and replacing it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Labels
from pydantic import Field
from qtpy.QtWidgets import QCheckBox, QWidget

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Volume
from levelcrf.gui.common.controls.basics import button, guarded, labelled, plain_tip, stack
from levelcrf.gui.common.controls.forms import SettingsForm
from levelcrf.gui.common.controls.pickers import LayerBox
from levelcrf.gui.common.geometry import labels_on
from levelcrf.gui.segment.contour_layer import ContourLayer
from levelcrf.gui.segment.controller import SegmentController
from levelcrf.gui.segment.player import Player
from levelcrf.interactive.contour import Contour
from levelcrf.settings import Settings

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress
    from levelcrf.shape.energy import ShapeEnergy

COLOUR = "#f0e442"


class Move(Settings):
    """From where the prior lay when it was first touched, as seen in an axial slice."""

    right: float = Field(0, ge=-100, le=100, title="Right (mm)", description="Towards the right of the screen.")
    down: float = Field(0, ge=-100, le=100, title="Down (mm)", description="Towards the bottom of the screen.")
    up: float = Field(0, ge=-100, le=100, title="Headward (mm)", description="Through the slices.")
    turn: float = Field(0, ge=-180, le=180, title="Turn (°)", description="In the axial plane.")
    grow: float = Field(0, ge=-90, le=200, title="Grow (%)", description="About its centre.")


class PriorTools(QWidget):
    """The prior is drawn while it pulls, and while this section is open."""

    def __init__(self, controller: SegmentController, player: Player) -> None:
        super().__init__()
        self._controller, self._player, self._panel = controller, player, controller.panel
        self._anchor: ShapeEnergy | None = None
        self._drawn: tuple[object, bytes] | None = None
        self._open = False
        self._index = controller.index
        self._sources: dict[int, object] = {}
        self.outline = ContourLayer(self._panel, "segment.prior", width=0.7)
        self.source = LayerBox(self._panel, Labels, ["The model's own"], "Any labels layer can be the prior.")
        self.source.changed.connect(guarded(self._take))
        self.form = SettingsForm(Move())
        self.form.changed.connect(guarded(lambda: controller.when_ready(self._move)))
        self.fit = QCheckBox("Let it follow the contour")
        self.fit.setChecked(True)
        self.fit.clicked.connect(guarded(lambda: controller.when_ready(self._pin)))
        plain_tip(self.fit, "Fit the prior's position, turn and size to the contour as it evolves.")
        self.back_button = button("Put it back", self._take, "Undo the moves. A layer is read again.")
        stack(self, labelled("Shape", self.source), self.form, self.fit, self.back_button)
        controller.cleared.connect(self._redraw)
        controller.changed.connect(self._redraw)
        controller.retuned.connect(self._redraw)
        controller.restored.connect(self._forget)
        player.moved.connect(self._redraw)
        self._panel.listen(self._panel.viewer.scene.camera.events.zoom, self.outline.follow_zoom)
        self._panel.listen(self._panel.viewer.dims.events.ndisplay, self._redraw)

    def set_open(self, is_open: bool) -> None:
        self._open = is_open
        self._redraw()

    def _lying(self) -> ShapeEnergy | None:
        """The prior at the pose that it has in the frame in view."""
        controller, frame = self._controller, self._player.frame
        term = controller.prediction.potentials[controller.index].shape if controller.prediction else None
        state = frame.states[controller.index] if frame else None
        if term and state and state.placed and state.pose is not None and state.placed.pose is term.pose:
            return replace(term, pose=state.pose)
        return term

    def _held(self) -> ShapeEnergy:
        if (term := self._lying()) is None:
            raise InputError("This model has no shape prior. Choose a labels layer as the shape.")
        return term

    def _move(self) -> None:
        move = self.form.value
        self._anchor = self._anchor or self._held()
        self.fit.setChecked(False)
        moved = self._anchor.moved(
            (move.up * (not self._controller.prepared().grid.planar), move.down, move.right),
            move.turn,
            1 + move.grow / 100,
        )
        self._controller.set_shape(self._index, replace(moved, fit_pose=False))

    def _pin(self) -> None:
        self._anchor, self.form.value = None, Move()
        self._controller.set_shape(self._index, replace(self._held(), fit_pose=self.fit.isChecked()))

    def _take(self) -> None:
        self._anchor, self.form.value = None, Move()
        self.fit.setChecked(self.source.layer is None)
        self._panel.tasks.cancel("shape")
        self._sources[self._index] = self.source.layer
        if self.source.layer is None:
            self._controller.set_shape(self._index, None)
        else:
            self._controller.when_ready(self._read_layer)

    def _read_layer(self) -> None:
        layer, prediction, model = self.source.layer, self._controller.prepared(), self._controller.model
        if layer is None or model is None:
            return
        start = labels_on(layer, prediction.case.grid) != 0

        def learn(_: Progress) -> ShapeEnergy:
            from levelcrf.shape.energy import ShapeEnergy
            from levelcrf.shape.prior import prior_from_mask

            mask = Volume(start, prediction.case.grid).resample_to(prediction.grid).data >= 0.5
            return ShapeEnergy(
                *prior_from_mask(mask, prediction.scan.spacing), model.settings.shape_term, fit_pose=False
            )

        self._panel.tasks.run("shape", learn, partial(self._controller.set_shape, self._index))

    def _forget(self) -> None:
        self._sources.clear()
        self._reflect()

    def _reflect(self) -> None:
        """Set the controls for the structure in hand."""
        controller = self._controller
        self._index, self._anchor, self.form.value = controller.index, None, Move()
        self.fit.setChecked(controller.index not in controller.shapes or controller.shapes[controller.index].fit_pose)
        self.source.reflect(self._sources.get(controller.index))

    def _redraw(self) -> None:
        if self._index != self._controller.index:
            self._reflect()
        prediction, term = self._controller.prediction, self._lying()
        flat = self._panel.viewer.dims.ndisplay == 2
        if prediction is None or term is None or not flat or not (self._open or self._controller.tuning.beta):
            self._drawn = None
            self._panel.tasks.cancel("prior")
            return self.outline.hide() if prediction and flat else self.outline.clear()
        lying = id(term.prior), np.asarray(term.pose).tobytes()
        if lying != self._drawn and not self._panel.tasks.busy("prior"):

            def draw(phi: Volume) -> None:
                self.outline.draw(Contour(phi), prediction.case.grid, "shape prior", COLOUR)
                self.outline.layer.visible = True
                self._redraw()  # it may have moved meanwhile

            self._drawn = lying
            self._panel.tasks.run(
                "prior",
                lambda _: Volume(term.distance(prediction.grid.shape, prediction.scan.spacing), prediction.grid),
                draw,
            )
