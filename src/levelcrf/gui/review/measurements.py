"""The measurements of the open case, and the two things that they may ask of the user: a slice and a height."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qtpy.QtWidgets import QLabel, QLineEdit, QWidget

from levelcrf.core.errors import InputError
from levelcrf.gui.common.controls.basics import Note, Table, button, plain_tip, row, stack
from levelcrf.gui.review.controller import ReviewController
from levelcrf.review.height import read_height

if TYPE_CHECKING:
    from levelcrf.review.measurements import Measured


class MeasurementsPanel(QWidget):
    """One row a number. The structure's column shows only if there are several."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__()
        self._controller = controller
        self.hint = Note()
        self.pick_button = button("Measure this slice", controller.pick_slice, "The axial slice in view.")
        self.patient_height = QLineEdit(placeholderText="175 cm", maxLength=20)
        self.height_read, self.height_problem = Note(), Note(warning=True)
        plain_tip(self.patient_height, "The patient's height, for the skeletal muscle index.")
        self.patient_height.textEdited.connect(self._set_height)
        self._height_row = row(QLabel("Height"), self.patient_height)
        self.table = Table(["Structure", "Measurement", "Value"], stretch=1, most_rows=6)
        stack(
            self, self.hint, row(self.pick_button, self._height_row), self.height_read, self.height_problem, self.table
        )
        controller.opened.connect(self._open)
        controller.changed.connect(self._say_hint)
        controller.measured.connect(self._fill)

    def _open(self) -> None:
        open_case, review = self._controller.open_case, self._controller.review
        self.table.fill([])
        if open_case is None:
            return
        self.pick_button.setVisible(open_case.takes_slice)
        self._height_row.setVisible(bool(review and open_case.muscles and open_case.case.grid.measured))
        self.table.setVisible(review is not None)
        self.patient_height.setText(f"{review.height:g}" if review and review.height else "")
        self.height_read.say()
        self.height_problem.say()
        self._say_hint()

    def _say_hint(self) -> None:
        open_case, review = self._controller.open_case, self._controller.review
        if open_case is None or not open_case.takes_slice:
            self.hint.say()
        elif review is None or review.level is None:
            self.hint.say("Go to the axial slice to measure, and press Measure this slice.")
        else:
            self.hint.say(f"Slice {review.level} is measured.")

    def _set_height(self, text: str) -> None:
        height, problem = None, ""
        try:
            height = read_height(text) if text.strip() else None
        except InputError as error:
            problem = f"No height is used: {error}"
        self.height_read.say(f"The height is taken as {height:g} cm." if height else "")
        self.height_problem.say(problem)
        self._controller.change(height=height)

    def _fill(self, measurements: list[Measured]) -> None:
        self.table.fill([[found.name, one.name, one.text] for found in measurements for one in found.quantities])
        self.table.setColumnHidden(0, len(measurements) == 1)
