"""Small widgets. Whatever text they are given is shown as it is, never as markup."""

import html
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QAbstractItemView,
    QComboBox,
    QFrame,
    QHBoxLayout,
    QHeaderView,
    QLabel,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

from levelcrf.core.errors import InputError
from levelcrf.gui.common.tasks import Tasks, notify
from levelcrf.gui.common.workspace import unwrapped, workspace

WIDTH = 350
LABEL_WIDTH = 48
GAP = 4


class Panel(QScrollArea):
    """The base of a docked widget: one column, which scrolls if the screen is short.

    Attributes
    ----------
    viewer, workspace, tasks
        Use this `viewer`, not the proxy that napari passed in.
    """

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = unwrapped(napari_viewer)
        self.workspace = workspace(self.viewer)
        self.tasks = Tasks(self)
        self._listening: list[tuple[Any, Callable[..., object]]] = []
        self.tasks.closed.connect(self._stop_listening)
        content = QWidget()
        self._column = QVBoxLayout(content)
        self._column.setContentsMargins(6, GAP, 6, GAP)
        self._column.setSpacing(GAP)
        self._column.addStretch(1)
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(WIDTH)

    def add(self, *widgets: QWidget) -> None:
        """Append widgets to the column."""
        for widget in widgets:
            self._column.insertWidget(self._column.count() - 1, widget)

    def listen(self, signal: Any, slot: Callable[[], object]) -> None:
        """Call `slot()` on a signal of the workspace or an event of napari's, until this panel is closed."""

        def heard(*_: object) -> None:
            slot()

        signal.connect(heard)
        self._listening.append((signal, heard))

    def _stop_listening(self) -> None:
        while self._listening:
            signal, heard = self._listening.pop()
            signal.disconnect(heard)


def plain_tip(widget: QWidget, text: str) -> None:
    """Set a tooltip that wraps, and in which nothing is markup."""
    widget.setToolTip(f"<p>{html.escape(text)}</p>" if text else "")


def guarded(action: Callable[[], object]) -> Callable[..., None]:
    """A slot for any signal. It calls `action()`, and makes an `InputError` a plain notification."""

    def slot(*_: object) -> None:
        try:
            action()
        except InputError as error:
            notify(error)

    return slot


def button(text: str, clicked: Callable[[], object], tip: str = "") -> QPushButton:
    """A button whose action is `guarded`."""
    made = QPushButton(text)
    made.clicked.connect(guarded(clicked))
    plain_tip(made, tip)
    return made


def combo(items: Iterable[str] = (), tip: str = "") -> QComboBox:
    """A drop-down list that long names cannot widen."""
    made = QComboBox()
    made.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    made.setMinimumContentsLength(6)
    made.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    made.addItems(list(items))
    plain_tip(made, tip)
    return made


def row(*widgets: QWidget) -> QWidget:
    """Widgets side by side."""
    made = QWidget()
    _fill(QHBoxLayout(made), widgets)
    return made


def stack(parent: QWidget, *widgets: QWidget) -> QWidget:
    """Lay widgets out in `parent`, one below another."""
    _fill(QVBoxLayout(parent), widgets)
    return parent


def _fill(layout: QHBoxLayout | QVBoxLayout, widgets: Iterable[QWidget]) -> None:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(GAP)
    for widget in widgets:
        layout.addWidget(widget)


def labelled(text: str, *widgets: QWidget) -> QWidget:
    """A row that opens with a short label. Such rows line up."""
    label = QLabel(text)
    label.setMinimumWidth(LABEL_WIDTH)
    label.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Preferred)
    return row(label, *widgets)


class Note(QLabel):
    """Wrapped plain text, which takes no room while it is empty. Change it with `say`."""

    def __init__(self, text: str = "", *, warning: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        if warning:
            self.setStyleSheet("border-left: 3px solid #e69f00; padding-left: 4px;")
        self.setText(text)
        if not text:
            self.hide()

    def say(self, *lines: str) -> None:
        self.setText("\n".join(line for line in lines if line))
        if self.parent() is not None:
            self.setVisible(bool(self.text()))


class Fold(QCollapsible):
    """A titled section that starts folded away. `toggled(bool)` tells when it opens."""

    def __init__(self, title: str, *widgets: QWidget) -> None:
        super().__init__(title, collapsedIcon="▶")
        self.layout().setContentsMargins(0, 0, 0, 0)
        self.toggleButton().setStyleSheet("text-align: left; border: none; outline: none; padding: 2px 4px;")
        self.content().layout().setContentsMargins(GAP, 0, 0, GAP)
        self.content().layout().setSpacing(GAP)
        for widget in widgets:
            self.addWidget(widget)
        self.collapse()

    # superqt opens to the height that the content has then, which would cut off whatever grows later.
    def expand(self, animate: bool = False) -> None:
        super().expand(animate=False)
        self.content().setMaximumHeight(self.maximumHeight())
        self.content().show()

    def eventFilter(self, watched: Any, event: Any) -> bool:
        return False

    def collapse(self, animate: bool = False) -> None:
        super().collapse(animate=False)
        self.content().hide()


class ProgressRow(QWidget):
    """A bar with a Cancel button. It shows itself while a job with one of `keys` runs, or any job if none is named."""

    def __init__(self, tasks: Tasks, *keys: str) -> None:
        super().__init__()
        self._tasks, self._keys = tasks, keys or (None,)
        self.message = Note()
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        self.cancel = button("Cancel", self._cancel)
        stack(self, row(self.bar, self.cancel), self.message)
        tasks.progressed.connect(self._advance)
        tasks.changed.connect(self._refresh)
        self._refresh()

    def _cancel(self) -> None:
        for key in self._keys:
            self._tasks.cancel(key)

    def _advance(self, key: str, done: float, message: str) -> None:
        if key in self._keys or None in self._keys:
            self.bar.setValue(round(100 * done))
            self.message.say(message)

    def _refresh(self) -> None:
        busy = any(map(self._tasks.busy, self._keys))
        if not busy:
            self.bar.setValue(0)
            self.message.say()
        self.setVisible(busy)


class Table(QTableWidget):
    """Rows of plain text that cannot be edited. It is as tall as its rows, up to `most_rows`, and then scrolls.

    The column at `stretch` takes the spare width. Use `cellClicked` or `currentRow` for the chosen row.
    """

    def __init__(self, columns: Sequence[str], *, stretch: int = 0, most_rows: int = 8) -> None:
        super().__init__(0, len(columns))
        self._most_rows = most_rows
        self.setHorizontalHeaderLabels(list(columns))
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setWordWrap(False)
        self.setStyleSheet("QHeaderView::section { padding: 2px; }")
        across: Any = self.horizontalHeader()
        across.setMinimumSectionSize(24)
        across.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        across.setSectionResizeMode(stretch, QHeaderView.ResizeMode.Stretch)
        down: Any = self.verticalHeader()
        down.hide()
        down.setDefaultSectionSize(self.fontMetrics().height() + 8)
        self.fill([])

    def fill(self, rows: Sequence[Sequence[object]]) -> None:
        """Replace the rows. Each cell's tooltip holds its whole text."""
        self.setRowCount(len(rows))
        for place, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                item = QTableWidgetItem(str(cell))
                item.setToolTip(f"<p>{html.escape(str(cell))}</p>")
                self.setItem(place, column, item)
        shown = min(max(len(rows), 1), self._most_rows)
        self.setFixedHeight((shown + 1) * (self.fontMetrics().height() + 8) + 8)

    def texts(self) -> list[list[str]]:
        cells = [[self.item(place, column) for column in range(self.columnCount())] for place in range(self.rowCount())]
        return [[cell.text() if cell else "" for cell in line] for line in cells]
