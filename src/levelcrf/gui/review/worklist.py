"""The list of cases, and the decision on the one that is open."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QLineEdit, QWidget

from levelcrf.gui.common.controls.basics import Note, Table, button, guarded, row, stack
from levelcrf.gui.review.controller import ReviewController
from levelcrf.review.record import MAX_NOTE, Status

if TYPE_CHECKING:
    from levelcrf.review.worklist import Line


class Cases(QWidget):
    """The worklist. Its keys act only while the widget is on screen."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__()
        self._controller = controller
        self._names: list[str] = []
        self.table = Table(["Case", "Doubt", "Status"], most_rows=4)
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.table.cellClicked.connect(lambda place, _: controller.open(self._names[place]))
        self.summary = Note()
        self.previous = button("Previous", partial(controller.step, -1), "Key: Page Up.")
        self.next = button("Next", partial(controller.step, 1), "Key: Page Down.")
        self.accept = button("Accept", partial(self._decide, "accepted"), "This outline is right. Key: Ctrl+Enter.")
        self.flag = button("Flag", partial(self._decide, "flagged"), "This case needs another look.")
        self.accept.setCheckable(True)
        self.flag.setCheckable(True)
        self.note = QLineEdit(placeholderText="Note for the report", maxLength=MAX_NOTE)
        self.note.textEdited.connect(guarded(lambda: controller.change(note=self.note.text())))
        self.cautions = Note(warning=True)
        buttons = row(self.previous, self.next, self.accept, self.flag)
        stack(self, self.table, self.summary, buttons, self.note, self.cautions)
        keys: dict[str, Callable[[], object]] = {
            "PgUp": self.previous.click,
            "PgDown": self.next.click,
            "Ctrl+Return": partial(self._decide, "accepted", again=True),
        }
        for key, action in keys.items():
            QShortcut(QKeySequence(key), self).activated.connect(guarded(partial(self._if_shown, action)))
        controller.listed.connect(self._refresh)
        controller.opened.connect(lambda: self.note.setText(controller.review.note if controller.review else ""))
        self._refresh()

    def _if_shown(self, action: Callable[[], object]) -> None:
        """To Qt, a dock behind another tab is still visible."""
        if not self._controller.panel.visibleRegion().isEmpty():
            action()

    def _decide(self, status: Status, again: bool = False) -> None:
        """Pressing a button that is down takes the decision back."""
        try:
            review = self._controller.settled().review
            assert review is not None
            self._controller.change(status=status if again or review.status != status else "to review")
        finally:
            self._refresh()

    def _refresh(self) -> None:
        controller = self._controller
        lines, review = controller.lines(), controller.review
        self._names = [line.name for line in lines]
        if (rows := [_cells(line) for line in lines]) != self.table.texts():
            self.table.fill(rows)
        place = self._names.index(controller.name) if controller.name in self._names else -1
        self.table.setCurrentCell(place, 0)
        counts = Counter(line.status for line in lines)
        self.summary.say(", ".join(f"{count} {status}" for status, count in counts.items()) if len(lines) > 1 else "")
        self.previous.setEnabled(place > 0)
        self.next.setEnabled(place < len(lines) - 1)
        for made, status in ((self.accept, "accepted"), (self.flag, "flagged")):
            made.setChecked(review is not None and review.status == status)
        for widget in (self.accept, self.flag, self.note):
            widget.setEnabled(review is not None)
        earlier = "An earlier review of this scan is kept: see Edit the outline."
        self.cautions.say(
            controller.unsaved,
            lines[place].error if place >= 0 else "",
            *(controller.open_case.cautions if controller.open_case else ()),
            earlier if controller.earlier and review and not review.touched else "",
        )


def _cells(line: Line) -> list[str]:
    review = line.review
    doubt = "" if review is None else "warning" if review.warnings else f"{review.doubt:.0%}"
    return [line.name, doubt, line.status + (", edited" if review and review.edited else "")]
