"""The parts that all four widgets are built from, so that they look and behave alike."""

from levelcrf.gui.controls.basics import (
    Fold,
    Note,
    Panel,
    ProgressRow,
    Table,
    button,
    combo,
    guarded,
    labelled,
    plain_tip,
    row,
    stack,
)
from levelcrf.gui.controls.dialogs import ask_file, ask_files, ask_folder, ask_save, channels_match, save_mask
from levelcrf.gui.controls.forms import SettingsForm
from levelcrf.gui.controls.pickers import LayerBox, ModelPicker, OpenButton, ScanPicker, ask_layers

__all__ = [
    "Fold",
    "LayerBox",
    "ModelPicker",
    "Note",
    "OpenButton",
    "Panel",
    "ProgressRow",
    "ScanPicker",
    "SettingsForm",
    "Table",
    "ask_file",
    "ask_files",
    "ask_folder",
    "ask_layers",
    "ask_save",
    "button",
    "channels_match",
    "combo",
    "guarded",
    "labelled",
    "plain_tip",
    "row",
    "save_mask",
    "stack",
]
