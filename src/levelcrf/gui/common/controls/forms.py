"""A form for any `Settings` class, so that each tunable's range and help are written once."""

import math
from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

from magicgui import widgets
from pydantic.fields import FieldInfo
from qtpy.QtCore import QSignalBlocker, Qt, Signal
from qtpy.QtWidgets import QAbstractSpinBox, QFormLayout, QSlider, QWidget

from levelcrf.gui.common.controls.basics import GAP, plain_tip, row
from levelcrf.settings import Settings

S = TypeVar("S", bound=Settings)

NOTCHES = 200


class SettingsForm(QWidget, Generic[S]):
    """Controls for the `fields` of some settings, by default all. Fields must be numbers, switches or choices.

    `changed` is emitted when a control changes, but not when `value` is assigned. `controls` holds the magicgui
    widgets by field name. An optional number shows "automatic" at zero.
    """

    changed = Signal()

    def __init__(self, settings: S, fields: Sequence[str] | None = None) -> None:
        super().__init__()
        self._settings = settings
        self.controls: dict[str, Any] = {}
        layout = QFormLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(GAP)
        layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        declared = type(settings).model_fields
        for name in fields or declared:
            field = declared[name]
            control = self.controls[name] = _control(field)
            shown = row(control.handle, control.native) if isinstance(control, Slider) else control.native
            plain_tip(shown, field.description or "")
            if field.annotation is bool:
                layout.addRow(shown)
            else:
                layout.addRow(field.title, shown)
            control.changed.connect(lambda value, name=name: self._edit(name, value))
        self.value = settings

    @property
    def value(self) -> S:
        """The settings as given, exactly, but for the fields that the user has changed."""
        return self._settings

    @value.setter
    def value(self, settings: S) -> None:
        self._settings = settings
        for name, control in self.controls.items():
            value = getattr(settings, name)
            with control.changed.blocked():
                control.value = 0 if value is None else value

    def _edit(self, name: str, value: Any) -> None:
        optional = type(None) in get_args(type(self._settings).model_fields[name].annotation)
        self._settings = self._settings.checked(**dict(self._settings) | {name: (value or None) if optional else value})
        self.changed.emit()


class Slider(widgets.FloatSpinBox):
    """A number with a slider, which is finest near zero since a weight matters by its ratio to the others."""

    def __init__(self, low: float, high: float) -> None:
        super().__init__(min=low, max=high, step=0.001)
        self.native.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
        self.native.setKeyboardTracking(False)
        self.native.setStyleSheet("min-width: 52px; max-width: 52px; padding: 1px 2px;")
        self.native.valueChanged.connect(self._follow)
        self.handle = QSlider(Qt.Orientation.Horizontal)
        self.handle.setRange(self._notch(low), NOTCHES)
        self.handle.valueChanged.connect(self._slid)

    def _notch(self, value: float) -> int:
        return round(NOTCHES * math.cbrt(value / self.max))

    def _slid(self, notch: int) -> None:
        with QSignalBlocker(self.handle):
            self.value = float(f"{self.max * (notch / NOTCHES) ** 3:.2g}")

    def _follow(self, value: float) -> None:
        if not self.handle.signalsBlocked():
            with QSignalBlocker(self.handle):
                self.handle.setValue(self._notch(value))


def _control(field: FieldInfo) -> Any:
    limits = {key: getattr(rule, key) for rule in field.metadata for key in ("ge", "le") if hasattr(rule, key)}
    low, high = limits.get("ge", 0), limits.get("le", 1_000_000)
    if field.annotation is bool:
        return widgets.CheckBox(text=field.title)
    if get_origin(field.annotation) is Literal:
        names = get_args(field.annotation)
        return widgets.ComboBox(choices=[(name.replace("-", " ").replace("crf", "CRF"), name) for name in names])
    if field.annotation is int:
        return widgets.SpinBox(min=low, max=high, value=low)
    if field.annotation is float and "le" in limits:
        return Slider(low, high)
    number = widgets.FloatSpinBox(min=low, max=high, step=0.1, value=low)
    if field.annotation is not float:
        number.native.setSpecialValueText("automatic")
    return number
