"""Showing the aligned shape prior, moving it by hand, and replacing it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Labels
from pydantic import Field
from qtpy.QtWidgets import QCheckBox, QWidget

from levelcrf.errors import InputError
from levelcrf.gui.controls import LayerBox, SettingsForm, button, guarded, labelled, plain_tip, stack
from levelcrf.gui.geometry import labels_on
from levelcrf.gui.segment.bench import Bench
from levelcrf.gui.segment.outline import Outline
from levelcrf.gui.segment.player import Player
from levelcrf.settings import Settings
from levelcrf.study.contour import Contour
from levelcrf.volume import Volume

if TYPE_CHECKING:
    from levelcrf.shape.term import ShapeTerm
    from levelcrf.work import Progress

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

    def __init__(self, bench: Bench, player: Player) -> None:
        super().__init__()
        self._bench, self._player, self._panel = bench, player, bench.panel
        self._anchor: ShapeTerm | None = None
        self._drawn: tuple[object, bytes] | None = None
        self._open = False
        self._index = bench.index
        self._sources: dict[int, object] = {}
        self.outline = Outline(self._panel, "segment.prior", width=0.7)
        self.source = LayerBox(self._panel, Labels, ["The model's own"], "Any labels layer can be the prior.")
        self.source.changed.connect(guarded(self._take))
        self.form = SettingsForm(Move())
        self.form.changed.connect(guarded(lambda: bench.when_ready(self._move)))
        self.fit = QCheckBox("Let it follow the contour")
        self.fit.setChecked(True)
        self.fit.clicked.connect(guarded(lambda: bench.when_ready(self._pin)))
        plain_tip(self.fit, "Fit the prior's position, turn and size to the contour as it evolves.")
        self.back_button = button("Put it back", self._take, "Undo the moves. A layer is read again.")
        stack(self, labelled("Shape", self.source), self.form, self.fit, self.back_button)
        bench.cleared.connect(self._redraw)
        bench.changed.connect(self._redraw)
        bench.retuned.connect(self._redraw)
        bench.restored.connect(self._forget)
        player.moved.connect(self._redraw)
        self._panel.listen(self._panel.viewer.scene.camera.events.zoom, self.outline.follow_zoom)
        self._panel.listen(self._panel.viewer.dims.events.ndisplay, self._redraw)

    def set_open(self, is_open: bool) -> None:
        self._open = is_open
        self._redraw()

    def _lying(self) -> ShapeTerm | None:
        """The prior at the pose that it has in the frame in view."""
        bench, frame = self._bench, self._player.frame
        term = bench.scene.evidence[bench.index].shape if bench.scene else None
        state = frame.states[bench.index] if frame else None
        if term and state and state.placed and state.pose is not None and state.placed.pose is term.pose:
            return replace(term, pose=state.pose)
        return term

    def _held(self) -> ShapeTerm:
        if (term := self._lying()) is None:
            raise InputError("This model has no shape prior. Choose a labels layer as the shape.")
        return term

    def _move(self) -> None:
        move = self.form.value
        self._anchor = self._anchor or self._held()
        self.fit.setChecked(False)
        moved = self._anchor.moved(
            (move.up * (not self._bench.prepared().grid.planar), move.down, move.right), move.turn, 1 + move.grow / 100
        )
        self._bench.set_shape(self._index, replace(moved, fit_pose=False))

    def _pin(self) -> None:
        self._anchor, self.form.value = None, Move()
        self._bench.set_shape(self._index, replace(self._held(), fit_pose=self.fit.isChecked()))

    def _take(self) -> None:
        self._anchor, self.form.value = None, Move()
        self.fit.setChecked(self.source.layer is None)
        self._panel.tasks.cancel("shape")
        self._sources[self._index] = self.source.layer
        if self.source.layer is None:
            self._bench.set_shape(self._index, None)
        else:
            self._bench.when_ready(self._read_layer)

    def _read_layer(self) -> None:
        layer, scene, model = self.source.layer, self._bench.prepared(), self._bench.model
        if layer is None or model is None:
            return
        start = labels_on(layer, scene.case.grid) != 0

        def learn(_: Progress) -> ShapeTerm:
            from levelcrf.shape.prior import prior_from_mask
            from levelcrf.shape.term import ShapeTerm

            mask = Volume(start, scene.case.grid).on(scene.grid).data >= 0.5
            return ShapeTerm(*prior_from_mask(mask, scene.scan.spacing), model.settings.shape_term, fit_pose=False)

        self._panel.tasks.run("shape", learn, partial(self._bench.set_shape, self._index))

    def _forget(self) -> None:
        self._sources.clear()
        self._reflect()

    def _reflect(self) -> None:
        """Set the controls for the structure in hand."""
        bench = self._bench
        self._index, self._anchor, self.form.value = bench.index, None, Move()
        self.fit.setChecked(bench.index not in bench.shapes or bench.shapes[bench.index].fit_pose)
        self.source.reflect(self._sources.get(bench.index))

    def _redraw(self) -> None:
        if self._index != self._bench.index:
            self._reflect()
        scene, term = self._bench.scene, self._lying()
        flat = self._panel.viewer.dims.ndisplay == 2
        if scene is None or term is None or not flat or not (self._open or self._bench.tuning.beta):
            self._drawn = None
            self._panel.tasks.cancel("prior")
            return self.outline.hide() if scene and flat else self.outline.clear()
        lying = id(term.prior), np.asarray(term.pose).tobytes()
        if lying != self._drawn and not self._panel.tasks.busy("prior"):

            def draw(phi: Volume) -> None:
                self.outline.draw(Contour(phi), scene.case.grid, "shape prior", COLOUR)
                self.outline.layer.visible = True
                self._redraw()  # it may have moved meanwhile

            self._drawn = lying
            self._panel.tasks.run(
                "prior", lambda _: Volume(term.distance(scene.grid.shape, scene.scan.spacing), scene.grid), draw
            )
