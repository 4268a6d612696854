"""Questions for the user. Each returns None, or nothing, if they cancel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from napari.utils.history import get_open_history, update_open_history
from qtpy.QtWidgets import QCheckBox, QDialog, QDialogButtonBox, QDoubleSpinBox, QFileDialog, QFormLayout, QWidget

from levelcrf.core.case import Case
from levelcrf.core.volume import Volume
from levelcrf.gui.common.controls.basics import WIDTH, Note, Panel, combo, stack
from levelcrf.gui.common.tasks import inform
from levelcrf.samples import SAMPLES

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress
    from levelcrf.models.structure import Structure

MODEL_FILES = "Models (*.levelcrf)"


def ask_file(parent: QWidget, title: str, kinds: str = "") -> Path | None:
    return _remembered(QFileDialog.getOpenFileName(parent, title, get_open_history()[0], kinds)[0])


def ask_files(parent: QWidget, title: str) -> list[Path]:
    names = QFileDialog.getOpenFileNames(parent, title, get_open_history()[0])[0]
    return [path for name in names if (path := _remembered(name))]


def ask_folder(parent: QWidget, title: str) -> Path | None:
    return _remembered(QFileDialog.getExistingDirectory(parent, title, get_open_history()[0]))


def ask_save(parent: QWidget, title: str, name: str, kinds: Mapping[str, str]) -> Path | None:
    """Ask where to save. `kinds` names each extension, the usual one first: {".gif": "Animation"}."""
    filters = {f"{kind} (*{suffix})": suffix for suffix, kind in kinds.items()}
    offered = Path(get_open_history()[0]) / f"{name}{next(iter(kinds))}"
    typed, chosen = QFileDialog.getSaveFileName(parent, title, str(offered), ";;".join(filters))
    path = _remembered(typed)
    if path is None or path.name.lower().endswith(tuple(kinds)):
        return path
    path = path.with_name(path.name + filters.get(chosen, next(iter(kinds))))
    # The dialog only asked about the name as it was typed.
    return path if not path.exists() or ask(parent, title, f"{path.name} exists. Replace it?", {}) else None


def ask(parent: QWidget | None, title: str, question: str, fields: Mapping[str, QWidget]) -> bool:
    """Show labelled fields with OK and Cancel. The fields can be read until control returns to the event loop."""
    dialog = QDialog(parent)
    dialog.setWindowTitle(title)
    dialog.setMinimumWidth(WIDTH)
    form = QFormLayout(dialog)
    form.addRow(Note(question))
    for label, field in fields.items():
        name = Note(label)
        name.setSizePolicy(QWidget().sizePolicy())
        form.addRow(name, field)
    buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
    buttons.accepted.connect(dialog.accept)
    buttons.rejected.connect(dialog.reject)
    form.addRow(buttons)
    accepted = bool(dialog.exec())
    dialog.deleteLater()
    return accepted


def agree_to_sample(parent: QWidget | None, name: str) -> bool:
    """Show a real sample's licence and citation before it is downloaded."""
    sample = SAMPLES[name]
    return sample.bundled or ask(parent, "Download this sample?", f"{sample.description}.\n\n{sample.terms}", {})


def ticks(names: Sequence[str]) -> list[QCheckBox]:
    return [QCheckBox(name.replace("&", "&&")) for name in names]


def ask_series(parent: QWidget | None, series: Sequence[str]) -> list[str]:
    boxes = ticks(series)
    question = "This folder holds several series. Tick one, or one for each channel."
    accepted = ask(parent, "Choose the series", question, {"Series": stack(QWidget(), *boxes)})
    return [name for name, box in zip(series, boxes, strict=True) if accepted and box.isChecked()]


def ask_spacing(parent: QWidget, planar: bool) -> tuple[float, ...] | None:
    """Millimetres between slices, rows and columns."""
    names = ["Pixel height", "Pixel width"] if planar else ["Between slices", "Pixel height", "Pixel width"]
    fields = {name: QDoubleSpinBox() for name in names}
    for field in fields.values():
        field.setDecimals(3)
        field.setRange(0.001, 100)
        field.setValue(1)
        field.setSuffix(" mm")
    accepted = ask(parent, "Voxel size", "The file does not say how large its voxels are.", fields)
    return (1.0, *(field.value() for field in fields.values()))[-3:] if accepted else None


def channels_match(parent: QWidget, case: Case, wanted: Sequence[str]) -> bool:
    """Call before giving a case to a model. If names differ it asks which channel is which, and remembers the answer.

    It returns False if the user cancels, and raises `InputError` if the scan has too few channels.
    """
    from levelcrf.io.channels import MissingChannel, match_channels, remember_channels

    try:
        match_channels(case, wanted)
    except MissingChannel:
        if len(case.channels) < len(wanted):
            raise
        fields = {name: combo(case.channels) for name in wanted}
        for place, field in enumerate(fields.values()):
            field.setCurrentIndex(place)
        question = "Which of the scan's images is each of the model's channels? The answer is remembered."
        while ask(parent, "Match the channels", question, fields):
            chosen = {field.currentText(): name for name, field in fields.items()}
            if len(chosen) == len(wanted):
                remember_channels(chosen)
                return True
            question = "Each of the model's channels needs an image of its own."
        return False
    return True


def save_mask(
    panel: Panel, labels: Volume, case: Case, structures: Sequence[Structure] = (), warnings: Sequence[str] = ()
) -> None:
    """Ask where, and write labels back on the grid of the case's files, in the background."""
    kinds = {".nii.gz": "NIfTI", ".nii": "NIfTI, not compressed", ".nrrd": "NRRD", ".tif": "TIFF"}
    if labels.grid.planar:
        kinds[".png"] = "PNG"
    if case.source and case.source.format == "dicom":
        kinds[".dcm"] = "DICOM SEG"
    path = ask_save(panel, "Save the mask", f"{case.name}_mask", kinds)
    if path is None:
        return
    kept = Volume(labels.data.copy(), labels.grid)

    def write(_: Progress) -> None:
        from levelcrf.io.masks import write_mask

        write_mask(path, kept, case.source, structures, warnings)

    panel.tasks.run(f"save {path}", write, lambda _: inform(f"Saved {path.name}."))


def _remembered(name: str) -> Path | None:
    if name:
        update_open_history(name)
    return Path(name) if name else None
