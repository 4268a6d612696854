"""Choosing the mask that strokes correct."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari.layers import Labels
from qtpy.QtWidgets import QMenu, QPushButton

from levelcrf.core.errors import InputError
from levelcrf.gui.annotate.controller import AnnotateController
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Panel, guarded, plain_tip
from levelcrf.gui.common.controls.dialogs import ask_file
from levelcrf.gui.common.geometry import labels_on

if TYPE_CHECKING:
    from levelcrf.annotate.loop import OpenAnnotation
    from levelcrf.annotate.preview import Start
    from levelcrf.core.parallel import Progress


class StartButton(QPushButton):
    """Whichever is chosen, the strokes stay."""

    def __init__(self, panel: Panel, controller: AnnotateController) -> None:
        super().__init__("Start from…")
        self._panel, self._controller = panel, controller
        plain_tip(self, "The mask that your strokes correct. The strokes themselves stay.")
        self._menu = QMenu(self)
        self._menu.aboutToShow.connect(self._fill)
        self.setMenu(self._menu)

    def from_model(self) -> None:
        def propose(annotation: OpenAnnotation, progress: Progress) -> Start:
            if (start := annotation.proposal(progress)) is None:
                raise InputError("This project has no model yet. Accept a mask, and train.")
            return start

        self._find(propose)

    def from_file(self, path: Path) -> None:
        self._find(lambda annotation, _: annotation.read_start(path))

    def from_layer(self, layer: Any) -> None:
        self._find(lambda annotation, _: annotation.imported(labels_on(layer, annotation.case.grid), layer.name))

    def _find(self, job: Callable[[OpenAnnotation, Progress], Start]) -> None:
        self._panel.tasks.run("start", partial(job, self._controller.opened()), self._controller.start_from)

    def _ask(self) -> None:
        if path := ask_file(self, "Choose a mask of this scan"):
            self.from_file(path)

    def _fill(self) -> None:
        choices: dict[str, Callable[[], None]] = {
            "Nothing: only the strokes": partial(self._controller.start_from, None),
            "The project’s latest model": self.from_model,
            "A mask file…": self._ask,
        }
        for layer in layers.users_layers(self._panel.viewer, Labels):
            choices["The layer " + layer.name.replace("&", "&&")] = partial(self.from_layer, layer)
        self._menu.clear()
        for text, action in choices.items():
            self._menu.addAction(text, guarded(action))
