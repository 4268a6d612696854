"""The brushes that correct a result, shared by every widget that shows one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import Qt, QTimer, Signal
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QPushButton, QWidget

from levelcrf.core.volume import Array, Volume
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import button, combo, guarded, labelled, row, stack
from levelcrf.gui.common.geometry import labels_on
from levelcrf.gui.common.tasks import inform
from levelcrf.gui.common.workspace import unwrapped

if TYPE_CHECKING:
    from levelcrf.core.case import Case
    from levelcrf.models.structure import Structure

OUTSIDE_COLOUR = "#7f6bff"
CLICK_PIXELS = 4  # a press that moves further than this pans the view
TOOLS = {
    "inside": ("Inside", "I", "Paint a stroke on what belongs to the structure."),
    "outside": ("Outside", "O", "Paint a stroke on what belongs to no structure."),
    "erase": ("Erase", "E", "Rub out strokes."),
    "island": ("Remove island", "R", "Click a piece of the result to remove all of it."),
}
_numbers = count()


class CorrectionTools(QWidget):
    """A row of tools, and the Labels layer that they paint on. The layer appears when a tool is first chosen.

    Every edit goes through that layer, so napari's own undo takes it back. `changed` follows each edit, undo or redo.

    Attributes
    ----------
    strokes
        On the case's grid, or None while nothing is painted. Each change gives a new array, so a job may keep it.
    result_layer
        The Labels layer whose islands a click removes.
    keys
        What else to bind on the layer, by key.
    """

    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = unwrapped(viewer)
        self._role = f"strokes.{next(_numbers)}"
        self._case: Case | None = None
        self._structures: tuple[Structure, ...] = ()
        self._picking = False
        self.strokes: Array | None = None
        self.result_layer: Any = None
        self.keys: dict[str, Callable[[], object]] = {
            key: partial(self.use, tool) for tool, (_, key, _) in TOOLS.items()
        }
        self.buttons: dict[str, QPushButton] = {}
        for tool, (text, key, tip) in TOOLS.items():
            made = self.buttons[tool] = button(text, partial(self._toggle, tool), f"{tip} Key: {key}. Undo: Ctrl+Z.")
            made.setCheckable(True)
            made.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.structure = combo(tip="The structure that Inside paints.")
        self.structure.activated.connect(guarded(partial(self.use, "inside")))
        self._chooser = labelled("Paint", self.structure)
        stack(self, self._chooser, row(*self.buttons.values()))
        self._edited = QTimer(self)
        self._edited.setSingleShot(True)
        self._edited.timeout.connect(self.flush)
        self._viewer.layers.selection.events.active.connect(self._show_tool)
        self.detach()

    @property
    def layer(self) -> Any:
        """The strokes layer, or None if it is not there."""
        return layers.find(self._viewer, self._role)

    def attach(
        self, case: Case, structures: Sequence[Structure], result_layer: Any, strokes: Array | None = None
    ) -> None:
        """Correct a result on an upright case. Given the same case and strokes again, it keeps the undo history."""
        if case is not self._case or not _same(strokes, self.strokes):
            self.detach()
            self.strokes = None if strokes is None or not strokes.any() else np.array(strokes, np.uint8)
        self._case, self._structures, self.result_layer = case, tuple(structures), result_layer
        chosen = self.structure.currentIndex()
        self.structure.clear()
        for structure in structures:
            self.structure.addItem(swatch(structure.colour), structure.name)
        self.structure.setCurrentIndex(chosen if 0 <= chosen < len(structures) else 0)
        self._chooser.setVisible(len(structures) > 1)
        self.setEnabled(True)
        if self.layer is not None:
            self.layer.colormap = {None: "white", 0: "transparent", **self._colours()}
        elif self.strokes is not None:
            self._ready_layer()

    def detach(self) -> None:
        """Drop the strokes and their layer, without a signal."""
        self._edited.stop()
        self._case = self.strokes = self.result_layer = None
        layers.remove(self._viewer, self._role)
        self._chooser.hide()
        self.setEnabled(False)

    def use(self, tool: str) -> None:
        """Take up "inside", "outside", "erase" or "island"."""
        from levelcrf.models.prediction import BACKGROUND

        layer = self._ready_layer()
        self._viewer.dims.ndisplay = 2
        layer.visible = True
        self._viewer.layers.selection.active = layer
        if tool in ("inside", "outside"):
            chosen = self._structures[self.structure.currentIndex()]
            layer.selected_label = chosen.label if tool == "inside" else BACKGROUND
        layer.mode = {"erase": "erase", "island": "pan_zoom"}.get(tool, "paint")
        self._picking = tool == "island"
        self._show_tool()

    def paint(self, where: tuple[Array, ...], values: Array | int) -> None:
        """Set voxels of the strokes, as one step that can be undone."""
        layer = self._ready_layer()
        self._viewer.layers.selection.active = layer
        layer.data_setitem(where, values.tolist() if isinstance(values, np.ndarray) else values)

    def remove_island(self, at: Sequence[int]) -> None:
        """Paint as outside the piece of the result that holds a voxel of the case."""
        from levelcrf.interactive.corrections import island
        from levelcrf.models.prediction import BACKGROUND

        if self._case is None or self.result_layer is None:
            return
        within = all(0 <= index < size for index, size in zip(at, self._case.grid.shape, strict=True))
        if within and (piece := island(labels_on(self.result_layer, self._case.grid), at)).any():
            self.paint(np.nonzero(piece), BACKGROUND)
        else:
            inform("Nothing is outlined there. Click inside the island.")

    def flush(self) -> None:
        """Take in the layer's edits now. napari has no event for undo, and only redraws, so this compares."""
        layer = self.layer
        if layer is not None and self._case is not None and not _same(layer.data, self.strokes):
            self.strokes = np.array(layer.data, np.uint8) if layer.data.any() else None
            self.changed.emit()

    def _ready_layer(self) -> Any:
        """The layer, made again from the strokes if the user has deleted it."""
        assert self._case is not None
        if (layer := self.layer) is not None:
            return layer
        grid = self._case.grid
        data = np.zeros(grid.shape, np.uint8) if self.strokes is None else self.strokes.copy()
        layer = layers.put_labels(
            self._viewer, self._role, Volume(data, grid), "strokes", self._colours(), opacity=0.45
        )
        layer.brush_size = max(round(max(grid.shape[1:]) / 80), 1)
        layer.selected_label = self._structures[0].label
        layer.events.paint.connect(self._heard)
        layer.events.set_data.connect(self._heard)
        layer.events.mode.connect(self._mode_changed)
        layer.events.selected_label.connect(self._label_changed)
        layer.mouse_drag_callbacks.append(self._clicked)
        for key, action in self.keys.items():
            layer.bind_key(key, guarded(action), overwrite=True)
        return layer

    def _colours(self) -> dict[int, str]:
        from levelcrf.models.prediction import BACKGROUND

        return layers.colours_of(self._structures) | {BACKGROUND: OUTSIDE_COLOUR}

    def _toggle(self, tool: str) -> None:
        if self.buttons[tool].isChecked():
            self.use(tool)
        elif self.layer is not None:
            self.layer.mode = "pan_zoom"
            self._mode_changed()

    def _heard(self, _: object) -> None:
        self._edited.start()

    def _mode_changed(self, _: object = None) -> None:
        self._picking = False
        self._show_tool()

    def _label_changed(self, _: object) -> None:
        """napari's own controls can choose any label, but only ours mean anything."""
        if (layer := self.layer) is None:
            return
        labels = [structure.label for structure in self._structures]
        if layer.selected_label in labels:
            self.structure.setCurrentIndex(labels.index(layer.selected_label))
        elif layer.selected_label not in (0, *self._colours()):
            layer.selected_label = labels[self.structure.currentIndex()]
        self._show_tool()

    def _show_tool(self, _: object = None) -> None:
        layer, tool = self.layer, None
        if layer is not None and self._viewer.layers.selection.active is layer:
            if self._picking:
                tool = "island"
            elif layer.mode == "erase":
                tool = "erase"
            elif layer.mode in ("paint", "fill", "polygon"):
                inside = any(structure.label == layer.selected_label for structure in self._structures)
                tool = "inside" if inside else "outside" if layer.selected_label else "erase"
        for name, made in self.buttons.items():
            made.setChecked(name == tool)

    def _clicked(self, layer: Any, event: Any) -> Iterator[None]:
        if not self._picking or event.button != 1 or self._viewer.dims.ndisplay != 2:
            return
        pressed, place = np.array(event.pos), layer.world_to_data(event.position)
        yield
        while event.type == "mouse_move":
            yield
        if np.abs(event.pos - pressed).max() <= CLICK_PIXELS:
            self.remove_island(np.rint(place).astype(int).tolist())


def swatch(colour: str) -> QIcon:
    square = QPixmap(12, 12)
    square.fill(QColor(colour))
    return QIcon(square)


def _same(one: Array | None, other: Array | None) -> bool:
    if one is None or other is None:
        return not any(array is not None and array.any() for array in (one, other))
    return one is other or np.array_equal(one, other)
