"""From unlabelled scans to a training set, a few strokes at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from qtpy.QtWidgets import QCheckBox, QWidget

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Volume
from levelcrf.gui.annotate.controller import AnnotateController
from levelcrf.gui.annotate.starts import StartButton
from levelcrf.gui.annotate.structures import StructureList
from levelcrf.gui.common.controls.basics import (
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
from levelcrf.gui.common.controls.dialogs import ask, ask_folder, save_mask
from levelcrf.gui.common.controls.pickers import OpenButton
from levelcrf.gui.common.geometry import case_from_layers
from levelcrf.gui.common.layers import ready_to_show
from levelcrf.gui.common.tasks import inform
from levelcrf.io.case_files import CaseFiles
from levelcrf.settings import Preset

if TYPE_CHECKING:
    from levelcrf.annotate.loop import OpenAnnotation
    from levelcrf.annotate.preview import Preview
    from levelcrf.annotate.project import Project
    from levelcrf.core.case import Entry
    from levelcrf.core.parallel import Progress
    from levelcrf.models.model import Model


class AnnotateWidget(Panel):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.project: Project | None = None
        self.controller = AnnotateController(self)
        self.folder = Note("None yet")
        self.project_button = button("Choose…", self._ask_project, "An empty folder for a new project, or an old one.")
        heading = labelled("Project", self.folder, self.project_button)
        heading.layout().setStretch(1, 1)
        self.hint, self.warning = Note(), Note(warning=True)
        self._listing, self._painting = self._listing_part(), self._painting_part()
        self._training = self._training_part()
        progress = ProgressRow(self.tasks, "project", "open", "features", "start", "train")
        self.add(heading, self._listing, self.hint, self.warning, self._painting, progress, self._training)
        self.controller.changed.connect(self._refresh)
        self._refresh()

    def open_project(self, folder: Path) -> None:
        """Open a project, or begin one in an empty folder."""
        self.controller.tools.flush()
        unsaved = [
            annotation for annotation in self.controller.unsaved if annotation.project.folder == folder.absolute()
        ]

        def read(_: Progress) -> Project:
            from levelcrf.annotate.project import Project

            for annotation in unsaved:
                annotation.save()
            return Project.for_work(folder)

        self.tasks.run("project", read, self._use_project)

    def add_scans(self, entries: Sequence[Entry]) -> None:
        if self.add_button.sample:  # samples are for practice, so their masks are left behind
            entries = [replace(entry, label=None) if isinstance(entry, CaseFiles) else entry for entry in entries]
        self._add(lambda: entries)

    def open_case(self, name: str) -> None:
        self._open(lambda _: name)

    def open_next(self) -> None:
        """Open the unfinished scan that would teach the most."""
        project, current = self._opened(), self.controller.annotation.case.name if self.controller.annotation else None

        def choose(progress: Progress) -> str | None:
            from levelcrf.annotate.loop import most_useful_case

            return most_useful_case(project, current, progress)

        self._open(choose)

    def accept(self, then: Callable[[], object] = lambda: None) -> None:
        """Put the preview into the training set."""
        annotation = self.controller.opened()

        def write(preview: Preview) -> None:
            strokes = annotation.strokes
            if preview.labels.any() or ask(
                self, "Accept an empty mask?", "Training will take all of this scan for background.", {}
            ):
                self.tasks.run(
                    f"accept {annotation.case.name}", lambda _: annotation.accept(preview.labels, strokes), done
                )

        def done(_: None) -> None:
            if self.controller.annotation is annotation:
                self.controller.restructure()
                self.controller.tools.use("inside")
            self._refresh()
            then()

        self.controller.when_current(write)

    def retrain(self, then: Callable[[], object] = lambda: None) -> None:
        project, annotation = self._opened(), self.controller.annotation

        def learn(progress: Progress) -> Model:
            from levelcrf.annotate.loop import retrain

            if annotation is not None:
                annotation.save()
            return retrain(project, progress)

        def done(model: Model) -> None:
            self.workspace.use_model(model, project.folder.name, project.entries(labelled=True))
            self._refresh()
            then()

        self.tasks.run("train", learn, done)

    def _listing_part(self) -> QWidget:
        self.table = Table(["Scan", "Mask"], most_rows=5)
        plain_tip(self.table, "Click a scan to open it.")
        self.table.cellClicked.connect(lambda place, _: self.open_case(self.table.texts()[place][0]))
        self.add_button = OpenButton(self, self.add_scans, self._add_layers, text="Add scans…")
        self.next_button = button("Most useful scan", self.open_next, "Open the scan that the model is least sure of.")
        self.structures = StructureList()
        self.structures.changed.connect(self.controller.restructure)
        self.structures.changed.connect(self._refresh)
        self.preset = combo(get_args(Preset), "The settings to train with. Generic suits any task that is not listed.")
        self.preset.activated.connect(guarded(self._set_preset))
        self.setup = Fold("Structures and task", self.structures, labelled("Task", self.preset))
        return stack(QWidget(), self.table, row(self.add_button, self.next_button), self.setup)

    def _painting_part(self) -> QWidget:
        controller = self.controller
        as_painted = partial(controller.complete_slice, as_painted=True)
        controller.tools.keys |= {"C": controller.complete_slice, "Shift-C": as_painted, "N": controller.go_to_doubt}
        self.complete_button = button(
            "Slice is complete",
            controller.complete_slice,
            "The contour on this slice is right: learn from all of it. Key: C. "
            "With Shift+C only what you painted is inside.",
        )
        self.slice_button = button(
            "Most useful slice", controller.go_to_doubt, "Go to the most uncertain slice. Key: N."
        )
        self.doubt = QCheckBox("Show uncertainty")
        self.doubt.toggled.connect(controller.show_doubt)
        self.start_button = StartButton(self, controller)
        self.accept_button = button("Accept", self.accept, "Put this mask into the training set.")
        self.loop_button = button(
            "Accept, train, next",
            partial(self.accept, partial(self.retrain, self._move_on)),
            "Accept this mask, train again, and open the most useful scan already segmented.",
        )
        self.save_button = button("Save as…", self._export, "Write a copy of the mask on the grid of the scan's files.")
        return stack(
            QWidget(),
            controller.tools,
            row(self.complete_button, self.slice_button),
            row(self.doubt, self.start_button),
            row(self.accept_button, self.loop_button, self.save_button),
        )

    def _training_part(self) -> QWidget:
        self.train_button = button("Train now", self.retrain, "Train on the accepted masks and all strokes.")
        self.scores = Table(["Accepted masks", "Dice on held-out patients"], stretch=1, most_rows=3)
        return stack(QWidget(), self.train_button, self.scores)

    def _opened(self) -> Project:
        if self.project is None:
            raise InputError("First choose a project folder.")
        return self.project

    def _set_preset(self) -> None:
        try:
            self._opened().revise(preset=self.preset.currentText())
        finally:
            self._refresh()

    def _ask_project(self) -> None:
        if folder := ask_folder(self, "Choose an empty folder, or a project"):
            self.open_project(folder)

    def _use_project(self, project: Project) -> None:
        for key in ("open", "start", "train"):
            self.tasks.cancel(key)
        self.controller.clear()
        self.project = project
        self.structures.use(project)
        self._refresh()
        if begun := [name for name, record in project.records.items() if record.strokes]:
            self.open_case(begun[0])

    def _add_layers(self, chosen: Sequence[Any]) -> None:
        self._add(lambda: [case_from_layers(chosen)])

    def _add(self, entries: Callable[[], Sequence[Entry]]) -> None:
        project = self._opened()

        def done(names: list[str]) -> None:
            self._refresh()
            if self.project is project and (self.controller.annotation is None or len(names) == 1):
                self.open_case(names[0])

        self.tasks.run("add", lambda _: project.add(entries()), done, failed=self._not_added)

    def _not_added(self, error: Exception) -> None:
        self._refresh()
        self.add_button.failed(error)

    def _open(self, choose: Callable[[Progress], str | None]) -> None:
        project, controller = self._opened(), self.controller
        controller.tools.flush()
        unsaved = controller.unsaved

        def read(progress: Progress) -> OpenAnnotation | None:
            from levelcrf.annotate.loop import OpenAnnotation

            name = choose(progress)
            for annotation in unsaved:  # it may be the very scan that is read next
                annotation.save()
            if name is None:
                return None
            if (shown := controller.annotation) is not None and shown.project is project and shown.case.name == name:
                return shown
            opened = OpenAnnotation.open(project, name, progress)
            ready_to_show(opened.case)
            return opened

        def show(annotation: OpenAnnotation | None) -> None:
            if annotation is None:
                inform("Every other scan of the project is finished.")
            elif controller.annotation is None or controller.annotation.case.name != annotation.case.name:
                self.tasks.cancel("start")
                controller.put(annotation)
            self._refresh()

        self.tasks.run("open", read, show)

    def _move_on(self) -> None:
        """Training takes a while, and the user may have begun on something meanwhile."""
        annotation = self.controller.annotation
        if annotation is not None and annotation.strokes is None:
            self.open_next()

    def _export(self) -> None:
        annotation, structures = self.controller.opened(), self._opened().structures

        def save(preview: Preview) -> None:
            ask_where = partial(save_mask, self, Volume(preview.labels, annotation.case.grid), structures=structures)
            self.tasks.run("export", lambda _: annotation.as_filed(), ask_where)

        self.controller.when_current(save)

    def _refresh(self) -> None:
        project, annotation = self.project, self.controller.annotation
        self._listing.setVisible(project is not None)
        self._painting.setVisible(annotation is not None)
        self._training.setVisible(
            project is not None and any(one.strokes or one.start for one in project.records.values())
        )
        self.hint.say(self._hint())
        self.warning.say(self.controller.problem, *(annotation.warnings if annotation else ()))
        if project is None:
            return
        self.structures.follow()
        if not self.preset.view().isVisible():
            self.preset.setCurrentText(project.plan.preset)
        self.folder.say(project.folder.name)
        plain_tip(self.folder, str(project.folder))
        rows = [[name, project.state(name)] for name in project.records]
        if rows != self.table.texts():
            self.table.fill(rows)
        self.table.setVisible(bool(rows))
        if annotation is not None:
            self.table.selectRow(list(project.records).index(annotation.case.name))
        rounds = project.plan.rounds[::-1]
        self.scores.fill(
            [(one.masks, "needs two patients" if one.score is None else f"{one.score:.3f}") for one in rounds]
        )
        self.scores.setVisible(bool(rounds))

    def _hint(self) -> str:
        annotation = self.controller.annotation
        if self.project is None:
            return "Choose an empty folder for your work, or a project to go on with. All is saved there as you go."
        if annotation is None:
            return "Click a scan to open it." if self.project.records else "Add the scans that you want to label."
        if annotation.start is None and annotation.strokes is None:
            return "Paint a stroke inside the structure."
        return "Paint on the largest mistake, or accept the mask."
