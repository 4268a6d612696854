"""Choosing the model, the scan and layers. The pickers of all widgets show the same workspace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import QSignalBlocker, QTimer, Signal
from qtpy.QtWidgets import QMenu, QPushButton, QWidget

from levelcrf.core.case import Case, Entry
from levelcrf.core.volume import Grid
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls import dialogs
from levelcrf.gui.common.controls.basics import Note, Panel, ProgressRow, button, combo, labelled, plain_tip, row, stack
from levelcrf.gui.common.geometry import case_from_layers, origin_of
from levelcrf.gui.common.tasks import notify
from levelcrf.samples import SAMPLES, sample_dataset

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress
    from levelcrf.models.model import Model


class ModelPicker(QWidget):
    """Shows the workspace's model, and opens another from a file."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel = panel
        self.name = Note("None yet")
        self.open_button = button("Open…", self._ask, "Open a .levelcrf file.")
        line = labelled("Model", self.name, self.open_button)
        line.layout().setStretch(1, 1)
        stack(self, line)
        panel.listen(panel.workspace.model_changed, self._refresh)
        self._refresh()

    def open(self, path: Path) -> None:
        def read(_: Progress) -> Model:
            from levelcrf.models.model import load_model

            return load_model(path)

        self._panel.tasks.run("model", read, lambda model: self._panel.workspace.use_model(model, path.stem))

    def _ask(self) -> None:
        if path := dialogs.ask_file(self, "Open a model", dialogs.MODEL_FILES):
            self.open(path)

    def _refresh(self) -> None:
        model = self._panel.workspace.model
        self.name.say(self._panel.workspace.model_name if model else "None yet: train or open one")
        if model is not None:
            found = ", ".join(structure.name for structure in model.structures)
            plain_tip(self.name, f"Finds {found} in {', '.join(model.channels)}.")


@dataclass(frozen=True)
class Spaced:
    """An entry with the voxel size that the user gave, in upright order, if its file has none."""

    entry: Entry
    spacing: tuple[float, ...]

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def patient(self) -> str:
        return self.entry.patient

    def load(self) -> Case:
        case = self.entry.load()
        if case.grid.measured:
            return case
        upright = case.grid.upright()
        stretch = upright.affine @ np.diag([*np.divide(self.spacing, upright.spacing), 1])

        def spaced(grid: Grid) -> Grid:
            return Grid(grid.shape, stretch @ grid.to(upright))

        source = case.source and replace(case.source, grid=spaced(case.source.grid))
        return replace(case, grid=spaced(case.grid), source=source, notes=())


class OpenButton(QPushButton):
    """A menu of the places that scans come from. It lists them under the task key "scan".

    Parameters
    ----------
    opened
        Given the scans of the files, folder or sample that the user chose.
    use_layers
        Given the open layers that the user chose, for `case_from_layers`.
    labels
        Whether label files are looked for.

    Attributes
    ----------
    sample
        The name of the sample that was opened last, or None if that was not a sample.
    folder, summary
        The folder that was searched last, and a few sentences on what it holds.
    """

    def __init__(
        self,
        panel: Panel,
        opened: Callable[[Sequence[Entry]], None],
        use_layers: Callable[[Sequence[Any]], None],
        *,
        text: str = "Open…",
        labels: bool = True,
    ) -> None:
        super().__init__(text)
        self._panel, self._opened, self._use_layers, self._labels = panel, opened, use_layers, labels
        self._paths: tuple[Path, ...] = ()
        self.sample: str | None = None
        self.folder: Path | None = None
        self.summary: list[str] = []
        menu = QMenu(self)
        menu.addAction("Files of one scan…", self._ask_files)
        menu.addAction("Folder…", self._ask_folder)
        menu.addAction("Layers that are open…", self._ask_layers)
        menu.addSeparator()
        for name, sample in SAMPLES.items():
            title = f"Sample: {name.replace('-', ' ')}" + (" (synthetic)" if sample.bundled else " (download)…")
            menu.addAction(title, partial(self.open_sample, name))
        self.setMenu(menu)

    def open(self, *paths: Path, series: Sequence[str] | None = None) -> None:
        """Open a scan, a folder or a data set; or several files as the channels and labels of one scan."""

        def read(_: Progress) -> Sequence[Entry]:
            from levelcrf.batch.inventory import summary
            from levelcrf.io.dataset import case_from_files, load_dataset

            if len(paths) > 1:
                return [case_from_files(paths)]
            cases = load_dataset(paths[0], labels=self._labels, series=series)
            self.folder, self.summary = cases.folder, summary(cases, self._labels) if cases.folder else []
            return cases.entries

        self._paths, self.sample, self.folder, self.summary = paths, None, None, []
        self._panel.tasks.run("scan", read, self._opened, failed=self.failed)

    def open_sample(self, name: str) -> None:
        if dialogs.agree_to_sample(self, name):
            self._paths, self.sample, self.folder, self.summary = (), name, None, []
            self._panel.tasks.run("scan", lambda progress: sample_dataset(name, progress).entries, self._opened)

    def failed(self, error: Exception) -> None:
        """Report a failure to read what was opened last. If it holds several series, ask which and open it again."""
        from levelcrf.io.formats.dicom import SeveralSeries

        if not (len(self._paths) == 1 and isinstance(error, SeveralSeries)):
            notify(error)
        elif chosen := dialogs.ask_series(self, error.series):
            self.open(*self._paths, series=chosen)

    def _ask_files(self) -> None:
        if paths := dialogs.ask_files(self, "Choose a scan, or its channels and labels"):
            self.open(*paths)

    def _ask_folder(self) -> None:
        if path := dialogs.ask_folder(self, "Choose a DICOM folder, or a folder of scans"):
            self.open(path)

    def _ask_layers(self) -> None:
        if chosen := ask_layers(self._panel):
            self._use_layers(chosen)


class ScanPicker(QWidget):
    """Lists the workspace's entries and the open image layers. The one chosen becomes the workspace's scan.

    Parameters
    ----------
    labels
        Whether label files are read and drawn.
    show_first
        Whether opening files or a folder goes on to show its first scan. Either way it sets `workspace.entries`.
    """

    def __init__(self, panel: Panel, *, labels: bool = True, show_first: bool = True) -> None:
        super().__init__()
        self._panel, self._labels, self._show_first = panel, labels, show_first
        self._choices: list[Callable[[], None]] = []
        self.choice = combo()
        self.choice.setPlaceholderText("None yet")
        self.choice.activated.connect(lambda place: self._choices[place]())
        self.open_button = OpenButton(panel, self._listed, self.use_layers, labels=labels)
        self.open, self.open_sample = self.open_button.open, self.open_button.open_sample
        self.notes = Note()
        self.spacing_button = button("Enter the voxel size…", self._ask_spacing)
        line = labelled("Scan", self.choice, self.open_button)
        stack(self, line, self.notes, self.spacing_button, ProgressRow(panel.tasks, "scan"))
        # A reader may add several layers, so look once they are all in.
        self._settled = QTimer(self)
        self._settled.setSingleShot(True)
        self._settled.timeout.connect(self._layers_changed)
        for event in (panel.viewer.layers.events.inserted, panel.viewer.layers.events.removed):
            panel.listen(event, self._settled.start)
        panel.listen(panel.workspace.case_changed, self._refresh)
        panel.listen(panel.workspace.entries_changed, self._refresh)
        panel.tasks.closed.connect(self._settled.stop)
        self._refresh()
        self._settled.start()

    def show_entry(self, entry: Entry) -> None:
        show = partial(layers.show_case, self._panel.viewer, labels=self._labels)
        self._panel.tasks.run("scan", lambda _: layers.ready_to_show(entry.load()), show, failed=self._failed)

    def use_layers(self, chosen: Sequence[Any]) -> None:
        """Take Image layers as the channels of a scan, with a Labels layer as its labels."""
        show = partial(layers.show_case, self._panel.viewer, layers=chosen)
        self._panel.tasks.run(
            "scan", lambda _: layers.ready_to_show(case_from_layers(chosen)), show, failed=self._failed
        )

    def _listed(self, entries: Sequence[Entry]) -> None:
        self._panel.workspace.entries = entries
        if self._show_first:
            self.show_entry(entries[0])

    def _failed(self, error: Exception) -> None:
        self._refresh()
        self.open_button.failed(error)

    def _ask_spacing(self) -> None:
        shared = self._panel.workspace
        if shared.case is not None and (spacing := dialogs.ask_spacing(self, shared.case.grid.planar)):
            if any(entry.name == shared.case.name for entry in shared.entries):
                shared.entries = [Spaced(getattr(entry, "entry", entry), spacing) for entry in shared.entries]
            self.show_entry(Spaced(shared.case, spacing))

    def _open_scans(self) -> dict[str, list[Any]]:
        """The user's image layers as scans: by the case that they were read as, and a few as channels of one."""
        images = layers.users_layers(self._panel.viewer, Image)[::-1]
        scans: dict[str, list[Any]] = {}
        for layer in images:
            origin = origin_of(layer)
            scans.setdefault(origin.case if origin and origin.case else layer.name, []).append(layer)
        for layer in layers.users_layers(self._panel.viewer, Labels):
            origin = origin_of(layer)
            if origin and layer.name == f"labels ({origin.case})" and origin.case in scans:
                scans[origin.case].append(layer)
        if 1 < len(scans) == len(images) <= 4 and len({layer.data.shape for layer in images}) == 1:
            scans = {" + ".join(reversed(scans)): images[::-1]} | scans
        return scans

    def _layers_changed(self) -> None:
        self._refresh()
        scans = self._open_scans()
        if scans and self._panel.workspace.case is None and not self._panel.tasks.busy("scan"):
            self.use_layers(next(iter(scans.values())))

    def _refresh(self) -> None:
        shared = self._panel.workspace
        choices = [(entry.name, partial(self.show_entry, entry)) for entry in shared.entries]
        choices += [(name, partial(self.use_layers, group)) for name, group in self._open_scans().items()]
        names = [name for name, _ in choices]
        if shared.case is not None and shared.case.name not in names:
            names.append(shared.case.name)
            choices.append((shared.case.name, partial(self.show_entry, shared.case)))
        self._choices = [choose for _, choose in choices]
        self.choice.clear()
        self.choice.addItems(names)
        self.choice.setCurrentIndex(names.index(shared.case.name) if shared.case else -1)
        found = self.open_button.summary
        plain_tip(self.choice, " ".join(found))
        unused = [line for line in found if line.startswith("Passed over")]
        self.notes.say(*unused, *(shared.case.notes if shared.case else ()))
        self.spacing_button.setVisible(shared.case is not None and not shared.case.grid.measured)


def ask_layers(panel: Panel) -> list[Any]:
    """Ask which open layers are one scan's channels and labels, for `case_from_layers`. Empty if cancelled."""
    images = [layer for layer in panel.viewer.layers if isinstance(layer, Image)]
    drawn = [layer for layer in panel.viewer.layers if isinstance(layer, Labels)]
    ticks = dialogs.ticks([layer.name for layer in images])
    for tick in ticks:
        tick.setChecked(len(ticks) <= 4)
    channels, labels = QWidget(), combo(["None", *(layer.name for layer in drawn)])
    labels.setCurrentIndex(len(drawn))
    stack(channels, *(ticks or [Note("No image is open.")]))
    if not dialogs.ask(panel, "Use open layers", "Which layers make the scan?", {"Images": channels, "Labels": labels}):
        return []
    chosen = [layer for layer, tick in zip(images, ticks, strict=True) if tick.isChecked()]
    return chosen + [drawn[labels.currentIndex() - 1]] * (labels.currentIndex() > 0)


class LayerBox(QWidget):
    """A drop-down of fixed `choices` followed by the user's layers of one class. `changed` tells of a new choice."""

    changed = Signal()

    def __init__(self, panel: Panel, kind: type, choices: Sequence[str] = (), tip: str = "") -> None:
        super().__init__()
        self._viewer, self._kind, self._fixed = panel.viewer, kind, list(choices)
        self._layers: list[Any] = []
        self.box = combo(choices, tip)
        self.box.currentIndexChanged.connect(lambda _: self.changed.emit())
        stack(self, row(self.box))
        events = panel.viewer.layers.events
        for event in (events.inserted, events.removed, events.renamed):
            panel.listen(event, self._refresh)
        self._refresh()

    @property
    def layer(self) -> Any:
        """The chosen layer, or None for a fixed choice."""
        place = self.box.currentIndex() - len(self._fixed)
        return self._layers[place] if place >= 0 else None

    def choose(self, layer: Any) -> None:
        self.box.setCurrentIndex(len(self._fixed) + self._layers.index(layer))

    def reflect(self, layer: Any) -> None:
        """Show a layer as chosen, or the first choice if it is not listed, without a signal."""
        with QSignalBlocker(self):
            self.box.setCurrentIndex(len(self._fixed) + self._layers.index(layer) if layer in self._layers else 0)

    def _refresh(self) -> None:
        chosen, place = self.layer, self.box.currentIndex()
        self._layers = layers.users_layers(self._viewer, self._kind)
        gone = chosen is not None and chosen not in self._layers
        if chosen is not None:
            place = 0 if gone else len(self._fixed) + self._layers.index(chosen)
        self.box.blockSignals(True)
        self.box.clear()
        self.box.addItems([*self._fixed, *(layer.name for layer in self._layers)])
        self.box.setCurrentIndex(max(place, 0))
        self.box.blockSignals(False)
        if gone:
            self.changed.emit()
