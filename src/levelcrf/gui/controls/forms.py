"""A form for any `Settings` class, so that each tunable's range and help are written once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

from magicgui import widgets
from pydantic.fields import FieldInfo
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFormLayout, QWidget

from levelcrf.gui.controls.basics import GAP, plain_tip
from levelcrf.settings import Settings

S = TypeVar("S", bound=Settings)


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
            plain_tip(control.native, field.description or "")
            if field.annotation is bool:
                layout.addRow(control.native)
            else:
                layout.addRow(field.title, control.native)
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
        return widgets.FloatSlider(min=low, max=high, step=0.01, value=low)
    number = widgets.FloatSpinBox(min=low, max=high, step=0.1, value=low)
    if field.annotation is not float:
        number.native.setSpecialValueText("automatic")
    return number
