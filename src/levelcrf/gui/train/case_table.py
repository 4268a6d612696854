"""The table of training cases."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QSizePolicy, QTableWidgetItem, QWidget

from levelcrf.batch.inventory import FileRow, rows_of, save_inventory, shown
from levelcrf.core.case import Case, Entry
from levelcrf.core.errors import InputError
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Note, Panel, ProgressRow, Table, button, row, stack
from levelcrf.gui.common.controls.dialogs import ask_save, channels_match
from levelcrf.gui.common.controls.pickers import OpenButton
from levelcrf.gui.common.geometry import case_from_layers, go_to_most
from levelcrf.gui.common.tasks import inform
from levelcrf.gui.train.cases import Row, read_rows, usual_channels, verdicts
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.layouts.patients import join_by_header, patients_by_pattern
from levelcrf.io.layouts.project import PLAN, ProjectFolder
from levelcrf.samples import SAMPLES
from levelcrf.settings import TrainSettings

CASE, PATIENT, PROBLEM = range(3)
AT_ONCE = 4  # cases read between updates of the table


class CaseTable(QWidget):
    """Cases are added, checked in the background, and opened by a click. A double click edits a patient."""

    changed = Signal()
    suggested = Signal(object)
    """The preset, and perhaps the structures, that a sample or an annotation project comes with. Empty for others."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel = panel
        self._settings = TrainSettings()
        self._unlabelled: int | None = None
        self.rows: list[Row] = []
        self.add_button = OpenButton(panel, self._opened, self.add_layers, text="Add cases…")
        self.remove_button = button("Remove", self.remove, "Take the selected cases off the list. No file is changed.")
        self.save_button = button(
            "Save table…", self._save, "Each file and what it was read as, in a CSV to edit and add in place of these."
        )
        self.table = Table(["Case", "Patient", "Problem"], most_rows=6)
        self.table.setEditTriggers(
            QAbstractItemView.EditTrigger.DoubleClicked | QAbstractItemView.EditTrigger.EditKeyPressed
        )
        self.table.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        header: Any = self.table.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        header.setSectionResizeMode(PROBLEM, QHeaderView.ResizeMode.ResizeToContents)
        self.table.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.table.cellClicked.connect(self._open)
        self.table.itemChanged.connect(self._edited)
        self.table.itemSelectionChanged.connect(self._explain)
        self.problem, self.files, self.count, self.found = Note(warning=True), Note(), Note(), Note()
        buttons, progress = row(self.add_button, self.remove_button, self.save_button), ProgressRow(panel.tasks, "scan")
        stack(self, buttons, self.table, self.problem, self.files, self.count, self.found, progress)
        self._refresh()

    def add(self, entries: Iterable[Entry]) -> None:
        """Append cases. One that is listed already is read again; another of the same name gets a number."""
        for entry in entries:
            same = [place for place, old in enumerate(self.rows) if old.reads(entry)]
            if same:
                self.rows[same[0]] = replace(self.rows[same[0]], entry=entry, gist=None)
                continue
            taken = {old.name for old in self.rows}
            names = (entry.name if number == 1 else f"{entry.name} ({number})" for number in count(1))
            name = next(name for name in names if name not in taken)
            self.rows.append(Row(entry, name, entry.patient, self._unlabelled))
        self._refresh()
        self._check()

    def add_layers(self, chosen: Sequence[Any]) -> None:
        self.suggested.emit({})
        self._panel.tasks.run("scan", lambda _: [case_from_layers(chosen)], self.add)

    def remove(self) -> None:
        chosen = {index.row() for index in self.table.selectedIndexes()}
        self.table.clearSelection()
        self.rows = [kept for place, kept in enumerate(self.rows) if place not in chosen]
        self._refresh()

    def judge_by(self, settings: TrainSettings, unlabelled: int | None) -> None:
        self._settings, self._unlabelled = settings, unlabelled
        self.rows = [replace(old, unlabelled=unlabelled) for old in self.rows]
        self._refresh()

    def find_patients(self, pattern: str) -> None:
        """By a regular expression, or with none as they were read."""
        patients = [old.entry.patient for old in self.rows]
        if pattern:
            paths = [
                next(iter(old.entry.channels.values()), None) if isinstance(old.entry, CaseFiles) else None
                for old in self.rows
            ]
            patients = patients_by_pattern(pattern, [old.name for old in self.rows], paths, self.add_button.folder)
        self.set_patients(patients)

    def set_patients(self, patients: Sequence[str]) -> None:
        self.rows = [replace(old, patient=patient) for old, patient in zip(self.rows, patients, strict=True)]
        self._refresh()

    def _opened(self, entries: Sequence[Entry]) -> None:
        earlier = bool(self.rows)
        self.add(entries)
        label = entries[0].label if isinstance(entries[0], CaseFiles) else None
        projects = [folder for folder in (label.parents if label else ()) if (folder / PLAN).is_file()]
        if self.add_button.sample:
            self.suggested.emit({"preset": SAMPLES[self.add_button.sample].preset})
        else:
            self.suggested.emit(ProjectFolder(projects[0]).choices() if projects else {})
        if earlier:
            self._join_patients()

    def _join_patients(self) -> None:
        """Visits of one patient may be added one at a time."""
        listed = [(old.entry, old.patient) for old in self.rows if isinstance(old.entry, CaseFiles)]

        def joined(patients: Sequence[str]) -> None:
            renamed = {old: new for (_, old), new in zip(listed, patients, strict=True)}
            self.set_patients([renamed.get(old.patient, old.patient) for old in self.rows])

        entries, patients = [entry for entry, _ in listed], [patient for _, patient in listed]
        self._panel.tasks.run("patients", lambda _: join_by_header(entries, patients), joined)

    def _check(self) -> None:
        def checked(read: Sequence[Row]) -> None:
            news = {id(new.entry): new for new in read}
            pairs = ((old, news.get(id(old.entry), old)) for old in self.rows)
            self.rows = [replace(old, gist=new.gist, files=new.files) for old, new in pairs]
            self._refresh()
            self._check()

        if unread := [listed for listed in self.rows if listed.gist is None][:AT_ONCE]:
            self._panel.tasks.run("check", lambda progress: read_rows(unread, progress), checked)

    def _refresh(self) -> None:
        self._verdicts = verdicts(self.rows, self._settings)
        self.table.blockSignals(True)
        self.table.fill(
            [
                (listed.name, listed.patient, verdict.headline)
                for listed, verdict in zip(self.rows, self._verdicts, strict=True)
            ]
        )
        for place in range(len(self.rows)):
            for column in (CASE, PROBLEM):
                item: Any = self.table.item(place, column)
                item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
        self.table.blockSignals(False)
        self._explain()
        self.changed.emit()

    def _explain(self) -> None:
        chosen = [index.row() for index in self.table.selectedIndexes() if index.row() < len(self.rows)]
        self.remove_button.setEnabled(bool(chosen))
        self.save_button.setEnabled(bool(self.rows))
        self.problem.say(self._verdicts[chosen[0]].problem if chosen else "")
        files = shown(self.rows[chosen[0]].files if chosen else (), None)
        self.files.say(
            *(f"{one['Read as']}: {one['File']}" + f" ({one['Holds']})" * bool(one["Holds"]) for one in files)
        )
        self.found.say(" ".join(self.add_button.summary[1:]) if self.rows else "")
        usable = [listed for listed, verdict in zip(self.rows, self._verdicts, strict=True) if verdict.usable]
        left_out = len(self.rows) - len(usable)
        counts = f"Cases: {len(usable)}. Patients: {len({listed.patient for listed in usable})}."
        counts += f" Left out for a problem: {left_out}." if left_out else ""
        self.count.say(counts if self.rows else "Add labelled scans from a folder, from files or from open layers.")

    def _save(self) -> None:
        def files(listed: Row) -> list[FileRow]:
            found = listed.files or rows_of(listed.entry)
            return [replace(one, case=listed.name, patient=listed.patient) if one.case else one for one in found]

        rows = [one for listed in self.rows for one in files(listed)]
        if path := ask_save(self, "Save the table", "cases", {".csv": "Table"}):
            self._panel.tasks.run(
                "save table", lambda _: save_inventory(path, rows), lambda _: inform(f"Saved {path.name}.")
            )

    def _edited(self, item: QTableWidgetItem) -> None:
        old = self.rows[item.row()]
        self.rows[item.row()] = replace(old, patient=item.text().strip() or old.name)
        self._explain()

    def _open(self, place: int, column: int) -> None:
        chosen = self.rows[place]
        if column == PROBLEM and isinstance(chosen.gist, Case):
            # Where only the channels' names differ, the user can say which is which.
            with suppress(InputError):
                channels_match(self, chosen.gist, usual_channels(self.rows))
            self._refresh()
        if column != PATIENT:
            show = partial(_show, self._panel.viewer)
            self._panel.tasks.run(
                "scan", lambda _: layers.ready_to_show(chosen.load()), show, failed=self.add_button.failed
            )


def _show(viewer: Any, case: Case) -> None:
    """Show a case at the slice with the most of its labels."""
    layers.show_case(viewer, case)
    if case.labels is not None and case.labels.any():
        go_to_most(viewer, case.grid, case.labels)
