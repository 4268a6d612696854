"""Naming and colouring a project's structures."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qtpy.QtCore import Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QLineEdit, QWidget

from levelcrf.core.errors import InputError
from levelcrf.core.segment import COLOURS
from levelcrf.gui.common.controls.basics import Table, button, row, stack
from levelcrf.gui.common.controls.dialogs import ask
from levelcrf.gui.common.scribble_tools import swatch
from levelcrf.io.layouts.project import Part

if TYPE_CHECKING:
    from levelcrf.annotate.project import Project


class StructureList(QWidget):
    """`changed` follows each change, which is saved at once."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._project: Project | None = None
        self._parts: list[Part] = []
        self.table = Table(["Label", "Name"], stretch=1, most_rows=4)
        self.add_button = button("Add…", self._add, "Outline one more structure in every scan.")
        self.rename_button = button("Rename…", self._rename)
        self.colour_button = button("Colour…", self._recolour)
        self.remove_button = button("Remove last", self._remove, "Possible until work on a scan has been saved.")
        stack(self, self.table, row(self.add_button, self.rename_button, self.colour_button, self.remove_button))

    def use(self, project: Project) -> None:
        self._project, self._parts = project, list(project.plan.structures)
        self.table.fill([(label, part.name) for label, part in enumerate(self._parts, 1)])
        for place, part in enumerate(self._parts):
            if cell := self.table.item(place, 0):
                cell.setIcon(swatch(part.colour))
        self.remove_button.setEnabled(len(self._parts) > 1)

    def follow(self) -> None:
        """Show the project's structures if they have changed, here or in another window."""
        if self._project is not None and self._shown != self._project.plan.structures:
            self.use(self._project)
            self.changed.emit()

    @property
    def _shown(self) -> tuple[Part, ...]:
        return tuple(self._parts)

    def _add(self) -> None:
        if name := self._ask_name("Masks that were accepted without it will need another look.", ""):
            self._save([*self._parts, Part(name=name, colour=COLOURS[len(self._parts) % len(COLOURS)])])

    def _rename(self) -> None:
        if name := self._ask_name("", self._chosen().name):
            self._change(name=name)

    def _recolour(self) -> None:
        colour = QColorDialog.getColor(QColor(self._chosen().colour), self)
        if colour.isValid():
            self._change(colour=colour.name())

    def _remove(self) -> None:
        self._save(self._parts[:-1])

    def _chosen(self) -> Part:
        return self._parts[max(self.table.currentRow(), 0)]

    def _change(self, **changes: str) -> None:
        self._save([part.model_copy(update=changes) if part is self._chosen() else part for part in self._parts])

    def _ask_name(self, remark: str, name: str) -> str:
        field = QLineEdit(name)
        return field.text().strip() if ask(self, "Name the structure", remark, {"Name": field}) else ""

    def _save(self, parts: list[Part]) -> None:
        if self._project is None:
            raise InputError("First choose a project folder.")
        try:
            if self._shown != self._project.plan.structures:
                raise InputError("Another window has changed the structures. Check, and make your change again.")
            self._project.set_structures(parts)
        finally:
            self.follow()
