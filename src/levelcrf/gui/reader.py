"""What napari calls to open scans and samples. Reading happens in a thread, while the window stays alive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import napari
import numpy as np
from napari.layers import Image
from qtpy.QtCore import QEventLoop
from qtpy.QtWidgets import QApplication, QProgressDialog

from levelcrf.core.case import Case, Entry
from levelcrf.core.errors import InputError
from levelcrf.gui.common.controls import dialogs
from levelcrf.gui.common.geometry import KEY, Origin, origin_of, placement
from levelcrf.gui.common.layers import LayerData, case_layers
from levelcrf.gui.common.tasks import Tasks, inform, warn
from levelcrf.io.dataset import case_from_files, load_dataset
from levelcrf.io.formats.common import PICTURES, format_of, stem
from levelcrf.io.layouts.names import is_label
from levelcrf.io.masks import read_labels
from levelcrf.samples import sample, sample_dataset

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress

T = TypeVar("T")

MOST_LABELS = 32  # an image of whole numbers with more different values than this is no mask, unless its name says so


def get_reader(path: str | Sequence[str]) -> Callable[[str | Sequence[str]], list[LayerData]] | None:
    """`read`, if the path is a scan. Photographs, and folders of other things, are left to other readers."""
    first = Path(path if isinstance(path, str) else path[0])
    try:
        if first.is_dir():
            return read if load_dataset(first) else None
        kind = format_of(first)
        return read if kind is not None and not (kind in PICTURES and _is_photograph(first)) else None
    except InputError:
        return None


def read(path: str | Sequence[str], series: Sequence[str] | None = None) -> list[LayerData]:
    """A scan as upright layers, or a mask as Labels on its open scan. Of a data set, the first case is read."""
    paths = [Path(path)] if isinstance(path, str) else [Path(one) for one in path]
    viewer = napari.current_viewer()
    images = [layer for layer in viewer.layers if isinstance(layer, Image)] if viewer else []
    scans = [origin for layer in reversed(images) if (origin := origin_of(layer)) and origin.channel]
    try:
        layers, notes = _patiently(f"Opening {paths[0].name}", lambda _: _read(paths, series, scans))
    except InputError as error:
        from levelcrf.io.formats.dicom import SeveralSeries

        if viewer and isinstance(error, SeveralSeries) and (chosen := dialogs.ask_series(None, error.series)):
            return read(path, chosen)
        raise
    for note in notes:
        warn(note)
    return layers


def open_sample(name: str) -> list[LayerData]:
    """The first case of a sample. A real one is downloaded once the user has seen its terms."""
    if napari.current_viewer() and not dialogs.agree_to_sample(None, name):
        raise InputError("The sample was not downloaded.")
    case = _patiently("Opening the sample", lambda progress: sample_dataset(name, progress)[0].upright())
    inform(f"{sample(name).description}. {sample(name).terms}")
    return case_layers(case)


brain_tumour = partial(open_sample, "brain-tumour")
muscle = partial(open_sample, "muscle")
vertebra = partial(open_sample, "vertebra")
real_brain_tumour = partial(open_sample, "real-brain-tumour")
real_hippocampus = partial(open_sample, "real-hippocampus")


def _read(paths: list[Path], series: Sequence[str] | None, scans: list[Origin]) -> tuple[list[LayerData], list[str]]:
    entries: Sequence[Entry] = [case_from_files(paths)] if paths[1:] else load_dataset(paths[0], series=series).entries
    case = entries[0].load().upright()
    notes = list(case.notes)
    if entries[1:]:
        notes.append(f"This is the first of {len(entries)} scans. Open the folder in a Level-set CRF widget for all.")
    if len(paths) == 1 and len(entries) == 1 and _is_mask(paths[0], case):
        return _mask_layer(paths[0], case, scans)
    return case_layers(case), notes


def _is_mask(path: Path, case: Case) -> bool:
    data, *others = case.channels.values()
    if others or case.labels is not None:
        return False
    values = np.unique(data[tuple(slice(None, None, max(size // 128, 1)) for size in data.shape)])
    named = is_label(path) or is_label(path.parent)
    return bool(
        np.allclose(values, values.round(), atol=0.02) and (named or (values[0] == 0 and len(values) <= MOST_LABELS))
    )


def _mask_layer(path: Path, alone: Case, scans: list[Origin]) -> tuple[list[LayerData], list[str]]:
    """A mask on the topmost open scan that it belongs to, or else where its own file puts it."""
    own = Origin(alone.grid, alone.source, alone.name)
    problems = []
    for origin in (*scans, own):
        try:
            labels, notes = read_labels(path, origin.grid, *filter(None, [origin.source]))
        except InputError as error:
            problems.append(str(error))
            continue
        style: dict[str, Any] = {"name": stem(path), "metadata": {KEY: replace(origin, channel="")}}
        return [(np.array(labels), style | placement(origin.grid), "labels")], [*problems[: origin is own], *notes]
    raise InputError(problems[-1])


def _is_photograph(path: Path) -> bool:
    """A single picture in colour that gives no pixel size."""
    from levelcrf.io.formats.common import reading
    from levelcrf.io.formats.pictures import is_stack, read_picture

    if is_label(path) or is_stack(path):
        return False
    with reading(path):
        picture = read_picture(path)
    return "red" in picture.channels and not picture.grid.measured


def _patiently(title: str, job: Callable[[Progress], T]) -> T:
    """Wait for a job as napari expects, with the window alive and, if it takes long, a way to cancel."""
    if QApplication.instance() is None:
        return job(lambda done, message: None)
    results: list[T] = []
    errors: list[Exception] = []
    dialog, loop = QProgressDialog("Please wait…", "Cancel", 0, 101), QEventLoop()
    dialog.setWindowTitle(title)
    dialog.setMinimumDuration(1000)
    dialog.setValue(0)
    tasks = Tasks(dialog)
    tasks.run("read", job, results.append, lambda done, _: dialog.setValue(round(100 * done)), errors.append)
    tasks.changed.connect(loop.quit)
    dialog.canceled.connect(tasks.cancel)
    loop.exec()
    tasks.cancel()
    dialog.reset()
    dialog.deleteLater()
    if not results:
        raise errors[0] if errors else InputError(f"{title} was cancelled.")
    return results[0]
