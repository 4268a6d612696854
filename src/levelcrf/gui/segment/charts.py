"""Small plots, painted directly: a plotting library takes longer to draw than a frame lasts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from napari.utils.colormaps import ensure_colormap
from qtpy.QtCore import QPointF, QRectF, Qt, Signal
from qtpy.QtGui import QColor, QPainter, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

from levelcrf.core.volume import Array

LINE = QColor("#e69f00")
LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
CENTRE = Qt.AlignmentFlag.AlignCenter
ROW, NAMES = 36, 96


def _curve(painter: QPainter, box: QRectF, values: Sequence[float]) -> list[QPointF]:
    """Draw values from the left of a box to its right, scaled to fill it, and return their points."""
    heights = (np.array(values) - min(values)) / (np.ptp(values) or 1)
    across = np.linspace(box.left(), box.right(), len(values))
    points = [QPointF(x, box.bottom() - share * box.height()) for x, share in zip(across, heights, strict=True)]
    painter.setPen(QPen(LINE, 1.5))
    painter.drawPolyline(QPolygonF(points))
    return points


def _number(value: float) -> str:
    return f"{value:,.{3 if abs(value) <= 1 else 1 if abs(value) < 100 else 0}f}"


class Curves(QWidget):
    """A row for each series, each on its own scale, with its value at the step in view."""

    def __init__(self) -> None:
        super().__init__()
        self.series: Mapping[str, Sequence[float]] = {}
        self._step = 0
        self.setFixedHeight(0)

    def plot(self, series: Mapping[str, Sequence[float]], step: int) -> None:
        if series or self.series:
            self.series, self._step = series, step
            self.setFixedHeight(ROW * len(series))
            self.update()

    def paintEvent(self, event: Any) -> None:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        ink = self.palette().text().color()
        for place, (name, values) in enumerate(self.series.items()):
            points = _curve(painter, QRectF(NAMES, ROW * place + 5, self.width() - NAMES - 5, ROW - 10), values)
            painter.setPen(ink)
            painter.setBrush(ink)
            painter.drawEllipse(points[self._step], 2, 2)
            painter.drawText(QRectF(0, ROW * place, NAMES, ROW), LEFT, f"{name}\n{_number(values[self._step])}")
        painter.end()


class SweepChart(QWidget):
    """A heat map of values, or a curve if there is only one row. `picked(row, column)` tells of a click."""

    picked = Signal(int, int)
    MARGIN, FOOT = 36, 20

    def __init__(self) -> None:
        super().__init__()
        self.values: Array = np.zeros((0, 0))
        self._rows: Sequence[float] = ()
        self._columns: Sequence[float] = ()
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFixedHeight(0)

    def plot(self, values: Array, rows: Sequence[float], columns: Sequence[float]) -> None:
        self.values, self._rows, self._columns = values, rows, columns
        self.setFixedHeight(140 if values.size else 0)
        self.update()

    def cell(self, row: int, column: int) -> QRectF:
        margin = self.MARGIN * (len(self._rows) > 1)
        width, height = (self.width() - margin) / len(self._columns), (self.height() - self.FOOT) / len(self._rows)
        return QRectF(margin + column * width, row * height, width, height)

    def mousePressEvent(self, event: Any) -> None:
        for row, column in np.ndindex(self.values.shape):
            if self.cell(row, column).contains(event.position()):
                return self.picked.emit(row, column)

    def paintEvent(self, event: Any) -> None:
        if not self.values.size:
            return
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        font = painter.font()
        font.setPixelSize(11)
        painter.setFont(font)
        (self._paint_map if len(self._rows) > 1 else self._paint_curve)(painter)
        painter.setPen(self.palette().text().color())
        for column, value in enumerate(self._columns):
            below = self.cell(0, column)
            painter.drawText(
                QRectF(below.left(), self.height() - self.FOOT, below.width(), self.FOOT), CENTRE, f"{value:g}"
            )
        painter.end()

    def _paint_curve(self, painter: QPainter) -> None:
        first, last = self.cell(0, 0), self.cell(0, len(self._columns) - 1)
        box = QRectF(first.center().x(), 22, last.center().x() - first.center().x(), first.height() - 28)
        points = _curve(painter, box, self.values[0].tolist())
        painter.setPen(self.palette().text().color())
        painter.setBrush(LINE)
        for point, value in zip(points, self.values[0], strict=True):
            painter.drawEllipse(point, 3, 3)
            painter.drawText(QRectF(point.x() - 30, point.y() - 20, 60, 16), CENTRE, _number(value))

    def _paint_map(self, painter: QPainter) -> None:
        # By rank, since a few hopeless settings would leave all the good ones one colour.
        levels = np.unique(self.values.round(3))
        for row, column in np.ndindex(self.values.shape):
            share = np.searchsorted(levels, self.values[row, column].round(3)) / max(len(levels) - 1, 1)
            painter.fillRect(
                self.cell(row, column), QColor.fromRgbF(*ensure_colormap("viridis").map([share])[0].tolist())
            )
            painter.setPen(QColor("black" if share > 0.55 else "white"))
            painter.drawText(self.cell(row, column), CENTRE, _number(float(self.values[row, column])))
        painter.setPen(self.palette().text().color())
        for row, value in enumerate(self._rows):
            beside = self.cell(row, 0)
            painter.drawText(QRectF(0, beside.top(), self.MARGIN, beside.height()), CENTRE, f"{value:g}")
