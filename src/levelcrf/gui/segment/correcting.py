"""Strokes that the contour must honour."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qtpy.QtWidgets import QCheckBox, QWidget

from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Note, stack
from levelcrf.gui.common.scribble_tools import CorrectionTools
from levelcrf.gui.segment.controller import LEVEL_SET, SegmentController
from levelcrf.gui.segment.results import role_of

if TYPE_CHECKING:
    from levelcrf.core.volume import Array


class Correcting(QWidget):
    """Strokes are kept for as long as the scan is: through other slices, and other models of the same labels."""

    def __init__(self, controller: SegmentController) -> None:
        super().__init__()
        self._controller = controller
        self._kept: dict[object, Array | None] = {}
        self._key: object = None
        self.tools = CorrectionTools(controller.panel.viewer)
        self.tools.changed.connect(self._painted)
        self.use = QCheckBox("Use the strokes")
        self.use.clicked.connect(lambda _: self._apply())
        self.hint = Note("Press Play first.")
        stack(self, self.hint, self.tools, self.use)
        controller.changed.connect(self._attach)
        controller.cleared.connect(self._detach)
        controller.restored.connect(lambda: self.use.setChecked(False))
        controller.results_changed.connect(self._point_at_result)
        controller.panel.listen(controller.panel.workspace.case_changed, self._kept.clear)

    def _attach(self) -> None:
        if self._key is None:
            prediction = self._controller.prepared()
            self._key = (
                prediction.case.grid.affine.tobytes(),
                tuple(structure.label for structure in prediction.structures),
            )
            self.tools.attach(prediction.case, prediction.structures, None, self._kept.get(self._key))
            self.hint.say()
            if self.tools.strokes is not None:
                self._painted()

    def _detach(self) -> None:
        self._key = None
        self.tools.detach()
        self.hint.say("Press Play first.")

    def _point_at_result(self) -> None:
        self.tools.result_layer = layers.find(self._controller.panel.viewer, role_of(LEVEL_SET))

    def _painted(self) -> None:
        self._kept[self._key] = self.tools.strokes
        self.use.setChecked(True)
        self._apply()

    def _apply(self) -> None:
        self._controller.set_strokes(self.tools.strokes if self.use.isChecked() else None)
