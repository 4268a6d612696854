"""Showing the open case as a radiologist expects: its plane, its window, its sides and its scale."""

from functools import partial
from typing import Any

import numpy as np
from napari.components.overlays import TextOverlay
from qtpy.QtWidgets import QPushButton, QWidget

from levelcrf.core.contrast import contrast_limits
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import button, combo, row, stack
from levelcrf.gui.common.geometry import go_to
from levelcrf.gui.review.controller import ReviewController
from levelcrf.review.viewing import PLANES, WINDOWS, sides, usual_window

AUTOMATIC = "Auto"
EDGES = ("middle_left", "middle_right", "top_center", "bottom_center")


class View(QWidget):
    """The marks follow what is really on screen, also when the user turns the view with napari's own controls."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__()
        self._controller, self._viewer = controller, controller.panel.viewer
        self._in_use = False
        self.planes = {name: _toggle(name, partial(self.show_plane, name), "") for name in PLANES}
        self.windows = {
            name: _toggle(name, partial(self.set_window, name), f"{low:g} to {high:g} HU. For CT only.")
            for name, (low, high) in WINDOWS.items()
        }
        self.windows[AUTOMATIC] = _toggle(AUTOMATIC, partial(self.set_window, AUTOMATIC), "From dark to bright.")
        self.channel = combo(tip="Which of the scan's images is shown.")
        self.channel.activated.connect(lambda _: self._show_channel())
        stack(self, row(*self.planes.values(), self.channel), row(*self.windows.values()))
        controller.opened.connect(self._open)
        controller.panel.listen(self._viewer.dims.events.order, self._stand_up)
        for event in (self._viewer.dims.events.ndisplay, self._viewer.scene.camera.events.orientation):
            controller.panel.listen(event, self._mark)

    def show_plane(self, plane: str) -> None:
        """Look at the finding in one plane."""
        if (open_case := self._controller.open_case) is None:
            return
        dims = self._viewer.dims
        extra = dims.ndim - 3
        dims.ndisplay = 2
        dims.order = (*range(extra), *(extra + axis for axis in PLANES[plane]))
        self._stand_up()
        go_to(self._viewer, open_case.case.grid, open_case.focus.tolist())
        self._viewer.fit_to_view(layers=layers.channel_layers(self._viewer) or None, margin=0.1)

    def set_window(self, window: str) -> None:
        if (open_case := self._controller.open_case) is None:
            return
        name = self.channel.currentText()
        if (layer := self._image(name)) is not None:
            layer.contrast_limits = WINDOWS.get(window) or contrast_limits(open_case.case.channels[name])
        for other, made in self.windows.items():
            made.setChecked(other == window)
            made.setEnabled(other == AUTOMATIC or name in open_case.ct)

    def _open(self) -> None:
        open_case, was_in_use = self._controller.open_case, self._in_use
        self._in_use = open_case is not None
        if open_case is None:
            if was_in_use:  # the other widgets expect napari's own way up
                self._viewer.dims.order = tuple(range(self._viewer.dims.ndim))
                self._viewer.scene.camera.orientation2d = ("down", "right")
                self._mark()
            return
        self.channel.clear()
        self.channel.addItems(list(open_case.case.channels))
        self.channel.setVisible(len(open_case.case.channels) > 1)
        for name, made in self.planes.items():
            made.setEnabled(name == "Axial" or not open_case.case.grid.planar)
        for layer in layers.channel_layers(self._viewer):
            layer.events.affine.connect(self._mark)
        self._viewer.canvas.overlays.scale_bar.visible = True
        self._show_channel()
        self.show_plane("Axial")

    def _show_channel(self) -> None:
        if (open_case := self._controller.open_case) is None:
            return
        chosen = self.channel.currentText()
        for name in open_case.case.channels:
            if (layer := self._image(name)) is not None:
                layer.visible = name == chosen
        self.set_window(usual_window(open_case, chosen) or AUTOMATIC)

    def _image(self, channel: str) -> Any:
        return layers.find(self._viewer, f"case.channel.{channel}")

    def _axes(self) -> tuple[int, ...]:
        dims = self._viewer.dims
        return tuple(axis - (dims.ndim - 3) for axis in dims.order[-3:])

    def _stand_up(self) -> None:
        if self._in_use:
            self._viewer.scene.camera.orientation2d = ("up" if self._axes()[-2] == 0 else "down", "right")
            self._mark()

    def _mark(self, _: object = None) -> None:
        open_case, axes, overlays = self._controller.open_case, self._axes(), self._viewer.canvas.overlays
        flat = self._viewer.dims.ndisplay == 2
        for name, made in self.planes.items():
            made.setChecked(flat and axes == PLANES[name])
        turned = any(not np.allclose(one.affine.linear_matrix, np.eye(3)) for one in self._images())
        letters: tuple[str, ...] = ("",) * 4
        if open_case is not None and flat and sorted(axes) == [0, 1, 2] and not turned:
            vertical, horizontal = self._viewer.scene.camera.orientation2d
            letters = (
                *sides(open_case.case, axes[2])[:: 1 if horizontal == "right" else -1],
                *sides(open_case.case, axes[1])[:: 1 if vertical == "down" else -1],
            )
        for edge, letter in zip(EDGES, letters, strict=True):
            key = f"levelcrf_{edge}"
            if letter and key not in overlays:
                overlays[key] = TextOverlay(position=edge, font_size=16)
            if key in overlays:
                overlays[key].update({"text": letter, "visible": bool(letter)})

    def _images(self) -> list[Any]:
        names = self._controller.open_case.case.channels if self._controller.open_case else ()
        return [layer for name in names if (layer := self._image(name)) is not None]


def _toggle(text: str, clicked: Any, tip: str) -> QPushButton:
    made = button(text, clicked, tip)
    made.setCheckable(True)
    return made
