"""Strokes that the contour must honour."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qtpy.QtWidgets import QCheckBox, QWidget

from levelcrf.gui import layers
from levelcrf.gui.controls import Note, stack
from levelcrf.gui.corrections import CorrectionTools
from levelcrf.gui.segment.bench import LEVEL_SET, Bench
from levelcrf.gui.segment.results import role_of

if TYPE_CHECKING:
    from levelcrf.volume import Array


class Correcting(QWidget):
    """Strokes are kept for as long as the scan is: through other slices, and other models of the same labels."""

    def __init__(self, bench: Bench) -> None:
        super().__init__()
        self._bench = bench
        self._kept: dict[object, Array | None] = {}
        self._key: object = None
        self.tools = CorrectionTools(bench.panel.viewer)
        self.tools.changed.connect(self._painted)
        self.use = QCheckBox("Use the strokes")
        self.use.clicked.connect(lambda _: self._apply())
        self.hint = Note("Press Play first.")
        stack(self, self.hint, self.tools, self.use)
        bench.changed.connect(self._attach)
        bench.cleared.connect(self._detach)
        bench.restored.connect(lambda: self.use.setChecked(False))
        bench.results_changed.connect(self._point_at_result)
        bench.panel.listen(bench.panel.workspace.case_changed, self._kept.clear)

    def _attach(self) -> None:
        if self._key is None:
            scene = self._bench.prepared()
            self._key = scene.case.grid.affine.tobytes(), tuple(structure.label for structure in scene.structures)
            self.tools.attach(scene.case, scene.structures, None, self._kept.get(self._key))
            self.hint.say()
            if self.tools.strokes is not None:
                self._painted()

    def _detach(self) -> None:
        self._key = None
        self.tools.detach()
        self.hint.say("Press Play first.")

    def _point_at_result(self) -> None:
        self.tools.result_layer = layers.find(self._bench.panel.viewer, role_of(LEVEL_SET))

    def _painted(self) -> None:
        self._kept[self._key] = self.tools.strokes
        self.use.setChecked(True)
        self._apply()

    def _apply(self) -> None:
        self._bench.set_strokes(self.tools.strokes if self.use.isChecked() else None)
