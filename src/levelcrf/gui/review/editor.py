"""The outline's layer, and the two ways to change it: by hand, and by strokes that the model follows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QWidget

from levelcrf.core.volume import Volume
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Note, button, row, stack
from levelcrf.gui.common.controls.dialogs import ask
from levelcrf.gui.common.scribble_tools import CorrectionTools
from levelcrf.gui.common.tasks import warn
from levelcrf.gui.review.controller import ReviewController
from levelcrf.review.editing import MaskEditor
from levelcrf.review.record import RunLengthMask

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress

ROLE = "review.outline"
PAUSE_MS = 150  # after the last redraw, so that scrolling through slices compares nothing


class Editor(QWidget):
    """Keeps the layer and the controller's review the same, whichever of them changes."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__()
        self._controller, self._viewer = controller, controller.panel.viewer
        self._mask_editor: MaskEditor | None = None
        self.layer: Any = None
        self.tools = CorrectionTools(self._viewer)
        self.brushes = {
            "paint": button("Add", lambda: self._use("paint"), "Paint more of the outline. Undo: Ctrl+Z."),
            "erase": button("Take away", lambda: self._use("erase"), "Rub out part of the outline. Undo: Ctrl+Z."),
        }
        for brush in self.brushes.values():
            brush.setCheckable(True)
            brush.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.reset_button = button("Start again…", self._reset, "Go back to the model's own outline.")
        self.earlier_button = button("Use the earlier outline…", self._use_earlier)
        stack(
            self,
            Note("Paint by hand:"),
            row(*self.brushes.values(), self.reset_button),
            Note("Or draw a short stroke, and the model mends what is round it:"),
            self.tools,
            self.earlier_button,
        )
        self._pause = QTimer(self)
        self._pause.setSingleShot(True)
        self._pause.setInterval(PAUSE_MS)
        self._pause.timeout.connect(self._take_painting)
        self.tools.changed.connect(self._take_strokes)
        controller.opened.connect(self._open)
        controller.gathering.connect(self._gather)
        controller.panel.listen(self._viewer.layers.selection.events.active, self._show_brush)

    def _open(self) -> None:
        self._pause.stop()
        with layers.together(self._viewer):
            self.tools.detach()
            layers.remove(self._viewer, ROLE)
        self.layer = self._mask_editor = None
        open_case, review = self._controller.open_case, self._controller.review
        self.earlier_button.setVisible(self._controller.earlier is not None)
        if open_case is None or review is None:
            return
        case, structures = open_case.covered(open_case.case), open_case.model.structures
        outline = Volume(review.labels.array(), case.grid)
        colours = layers.colours_of(structures)
        layer = self.layer = layers.put_labels(self._viewer, ROLE, outline, "outline", colours, contour=1, opacity=0.6)
        layers.name_structures(layer, structures)
        layer.selected_label = structures[0].label
        layer.brush_size = max(round(max(case.grid.shape[1:]) / 50), 1)
        # napari has no event for undo. It only redraws.
        for event in (layer.events.paint, layer.events.set_data, layer.events.data):
            event.connect(self._redrawn)
        layer.events.mode.connect(self._show_brush)
        self.tools.attach(case, structures, layer, review.strokes.array() if review.strokes else None)
        self._viewer.layers.selection.active = layer
        self._mend()

    def _redrawn(self, _: object) -> None:
        self._pause.start()

    def _gather(self) -> None:
        self._take_painting()
        self.tools.flush()
        if not self._controller.panel.tasks.busy("mend"):  # it may have been cancelled
            self._mend()

    def _take_painting(self) -> None:
        if self.layer is None or (review := self._controller.review) is None:
            return
        labels, known = self.layer.data, [0, *review.structures]
        if (painted := RunLengthMask.of(labels)) == review.labels:
            return
        if stray := set(painted.values) - set(known):
            warn(f"Label {min(stray)} stands for no structure here, so that paint was taken back.")
            np.copyto(labels, review.labels.array(), where=~np.isin(labels, known))
            self.layer.selected_label = known[1]
            self.layer.refresh()
            painted = RunLengthMask.of(labels)
        self._controller.change(labels=painted)

    def _take_strokes(self) -> None:
        self._take_painting()
        self._controller.change(strokes=RunLengthMask.of_strokes(self.tools.strokes))
        self._mend()

    def _mend(self) -> None:
        open_case, review, tasks = self._controller.open_case, self._controller.review, self._controller.panel.tasks
        if open_case is None or review is None or review.strokes == review.obeyed:
            return tasks.cancel("mend")
        mask_editor = self._mask_editor = self._mask_editor or MaskEditor(
            open_case.model, open_case.covered(open_case.given)
        )

        def mend(progress: Progress) -> RunLengthMask:
            progress(0, "Following your stroke")
            return mask_editor.mend(review)

        def mended(labels: RunLengthMask) -> None:
            self._take_painting()
            if self._controller.review and self._controller.review.labels != review.labels:
                return self._mend()  # the user painted meanwhile
            self.layer.data[...] = labels.array()  # in place, so that the brush's own history still undoes painting
            self.layer.refresh()
            self._controller.change(labels=labels, obeyed=review.strokes)

        tasks.run("mend", mend, mended)

    def _reset(self) -> None:
        review = self._controller.review
        if review and ask(self, "Start again", "Drop all your changes to this outline? This cannot be undone.", {}):
            self._begin_from(review.proposed)

    def _use_earlier(self) -> None:
        if (earlier := self._controller.earlier) is not None:
            question = f"Replace this outline with the one from {earlier.changed_at.astimezone():%Y-%m-%d %H:%M}?"
            if ask(self, "Use the earlier outline", question, {}):
                self._begin_from(earlier.labels)

    def _begin_from(self, labels: RunLengthMask) -> None:
        self._controller.change(labels=labels, strokes=None, obeyed=None)
        self._open()

    def _use(self, mode: str) -> None:
        wanted = self.brushes[mode].isChecked()
        if self._controller.open_case is None or self.layer is None:
            return
        if layers.find(self._viewer, ROLE) is None:  # the user has deleted it
            self._gather()
            self._open()
        self._viewer.dims.ndisplay = 2
        self._viewer.layers.selection.active = self.layer
        self.layer.visible = True
        self.layer.selected_label = self._controller.open_case.model.structures[
            self.tools.structure.currentIndex()
        ].label
        self.layer.mode = mode if wanted else "pan_zoom"
        self._show_brush()

    def _show_brush(self, _: object = None) -> None:
        active = self.layer is not None and self._viewer.layers.selection.active is self.layer
        for mode, brush in self.brushes.items():
            brush.setChecked(active and self.layer.mode == mode)
