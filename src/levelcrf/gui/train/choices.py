"""The controls for what to learn."""

from collections.abc import Mapping, Sequence

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFormLayout, QLineEdit, QSpinBox, QWidget

from levelcrf.gui.common.controls.basics import Fold, plain_tip, stack
from levelcrf.gui.common.controls.forms import SettingsForm
from levelcrf.settings import Preset, TrainSettings, format_structures, parse_structures, train_settings

_MAIN = ("preset", "kind", "quick", "paper")
_EXPERT = (
    "shape_term",
    "prior",
    "symmetry",
    "landmarks",
    "oriented",
    "brain",
    "muscle",
    "stretch",
    "spacing",
    "folds",
    "effort",
    "seed",
)


class Choices(QWidget):
    """Choosing a task, or the paper's model, resets the expert settings to what suits it."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.main, self.expert = SettingsForm(train_settings(), _MAIN), SettingsForm(train_settings(), _EXPERT)
        self.structures, self._suggested = QLineEdit(), ""
        self.structures.setPlaceholderText("all labels, as one")
        plain_tip(self.structures, "Type 1,4 for one structure of those labels, or core=1,4; oedema=2 for several.")
        self.unlabelled = QSpinBox()
        self.unlabelled.setRange(-1, 65535)
        self.unlabelled.setValue(-1)
        self.unlabelled.setSpecialValueText("none")
        plain_tip(self.unlabelled, "Voxels with this label value are unknown, not background.")
        self.patients = QLineEdit()
        self.patients.setPlaceholderText("such as ^(.*)-slice")
        plain_tip(
            self.patients, "A regular expression that finds the patient in each case's name or path. Press Enter."
        )

        for form, title, field in [
            (self.main, "Structures", self.structures),
            (self.main, "Unlabelled value", self.unlabelled),
            (self.expert, "Patient in the name", self.patients),
        ]:
            rows = form.layout()
            assert isinstance(rows, QFormLayout)
            rows.addRow(title, field)
        stack(self, self.main, Fold("More settings", self.expert))
        self.main.changed.connect(self._main_changed)
        self.structures.editingFinished.connect(self.changed)
        self.unlabelled.valueChanged.connect(lambda _: self.changed.emit())

    def settings(self) -> TrainSettings:
        """Raises `InputError` if the structures are mistyped."""
        parts = [part for part in self.structures.text().split(";") if part.strip()]
        return self.expert.value.changed(
            kind=self.main.value.kind, quick=self.main.value.quick, structures=parse_structures(parts)
        )

    def unlabelled_value(self) -> int | None:
        return None if self.unlabelled.value() < 0 else self.unlabelled.value()

    def use(self, preset: Preset | None = None, structures: Mapping[str, Sequence[int]] | None = None) -> None:
        """Take what a data set comes with. Unlike typed structures, its own are not kept for the next one."""
        if preset:
            self.main.controls["preset"].value = preset
        if structures or self.structures.text() == self._suggested:
            self._suggested = format_structures(structures or {})
            self.structures.setText(self._suggested)
            self.changed.emit()

    def _main_changed(self) -> None:
        new, old = self.main.value, self.expert.value
        if (new.preset, new.paper) != (old.preset, old.paper):
            kind = new.kind if new.preset == old.preset else None
            self.main.value = self.expert.value = train_settings(
                preset=new.preset, paper=new.paper, kind=kind, quick=new.quick
            )
