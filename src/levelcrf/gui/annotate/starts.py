"""Choosing the mask that strokes correct."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari.layers import Labels
from qtpy.QtWidgets import QMenu, QPushButton

from levelcrf.errors import InputError
from levelcrf.gui import layers
from levelcrf.gui.annotate.easel import Easel
from levelcrf.gui.controls import Panel, ask_file, guarded, plain_tip
from levelcrf.gui.geometry import labels_on

if TYPE_CHECKING:
    from levelcrf.annotate.live import Start
    from levelcrf.annotate.loop import Sheet
    from levelcrf.work import Progress


class StartButton(QPushButton):
    """Whichever is chosen, the strokes stay."""

    def __init__(self, panel: Panel, easel: Easel) -> None:
        super().__init__("Start from…")
        self._panel, self._easel = panel, easel
        plain_tip(self, "The mask that your strokes correct. The strokes themselves stay.")
        self._menu = QMenu(self)
        self._menu.aboutToShow.connect(self._fill)
        self.setMenu(self._menu)

    def from_model(self) -> None:
        def propose(sheet: Sheet, progress: Progress) -> Start:
            if (start := sheet.proposal(progress)) is None:
                raise InputError("This project has no model yet. Accept a mask, and train.")
            return start

        self._find(propose)

    def from_file(self, path: Path) -> None:
        self._find(lambda sheet, _: sheet.read_start(path))

    def from_layer(self, layer: Any) -> None:
        self._find(lambda sheet, _: sheet.imported(labels_on(layer, sheet.case.grid), layer.name))

    def _find(self, job: Callable[[Sheet, Progress], Start]) -> None:
        self._panel.tasks.run("start", partial(job, self._easel.opened()), self._easel.start_from)

    def _ask(self) -> None:
        if path := ask_file(self, "Choose a mask of this scan"):
            self.from_file(path)

    def _fill(self) -> None:
        choices: dict[str, Callable[[], None]] = {
            "Nothing: only the strokes": partial(self._easel.start_from, None),
            "The project’s latest model": self.from_model,
            "A mask file…": self._ask,
        }
        for layer in layers.users_layers(self._panel.viewer, Labels):
            choices["The layer " + layer.name.replace("&", "&&")] = partial(self.from_layer, layer)
        self._menu.clear()
        for text, action in choices.items():
            self._menu.addAction(text, guarded(action))
