"""The Review widget."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from qtpy.QtWidgets import QWidget

from levelcrf.gui.common.controls.basics import Fold, Panel, ProgressRow, button, row, stack
from levelcrf.gui.common.controls.dialogs import ask_folder, ask_save, save_mask
from levelcrf.gui.common.controls.pickers import ModelPicker, ScanPicker
from levelcrf.gui.common.tasks import inform, warn
from levelcrf.gui.review.controller import ReviewController
from levelcrf.gui.review.editor import Editor
from levelcrf.gui.review.measurements import MeasurementsPanel
from levelcrf.gui.review.view import View
from levelcrf.gui.review.worklist import Cases

if TYPE_CHECKING:
    from levelcrf.batch.cohort import Outcome
    from levelcrf.core.parallel import Progress
    from levelcrf.review.export import Reported


class ReviewWidget(Panel):
    """Outline scans with one button, then check, correct, measure and report each."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        controller = self.controller = ReviewController(self)
        self.models, self.scans = ModelPicker(self), ScanPicker(self, labels=False)
        self.start_button = button(
            "Outline and review", controller.start, "Cases that you began before open as you left them."
        )
        # The view goes last, so that it finds the outline's layer in place.
        self.cases, self.editor, self.numbers, self.view = (
            Cases(controller),
            Editor(controller),
            MeasurementsPanel(controller),
            View(controller),
        )
        self.edit_fold = Fold("Edit the outline", self.editor)
        self.report_button = button("Report…", self._save_report, "One page for this case, to open in a browser.")
        self.mask_button = button("Save mask…", self._save_mask, "This case's outline, in a format of your choice.")
        self.export_button = button("Export all…", self._export, "Every case's report and mask, and one table.")
        self._open_case = stack(QWidget(), self.view, self.numbers, self.edit_fold)
        self._exports = row(self.report_button, self.mask_button, self.export_button)
        progress = ProgressRow(self.tasks, "list", "open", "mend", "export")
        self.add(self.models, self.scans, self.start_button, self.cases, self._open_case, self._exports, progress)
        controller.listed.connect(self._refresh)
        self.tasks.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        controller, busy = self.controller, self.tasks.busy
        lines = controller.lines()
        complete = controller.worklist is not None and len(lines) == len(controller.worklist.entries)
        self.start_button.setVisible(not busy("list") and not (complete and not any(line.error for line in lines)))
        self.start_button.setEnabled(not busy("scan") and not busy("model"))
        self.cases.setVisible(bool(lines or controller.unsaved))
        self._exports.setVisible(bool(lines))
        self._open_case.setVisible(controller.open_case is not None)
        self.scans.notes.setVisible(
            controller.open_case is None and bool(self.scans.notes.text())
        )  # else among the cautions
        for widget in (self.edit_fold, self.report_button, self.mask_button):
            widget.setEnabled(controller.review is not None)
        self.export_button.setEnabled(not busy("list"))

    def _save_mask(self) -> None:
        open_case = self.controller.settled()
        save_mask(self, open_case.labels, open_case.case, open_case.model.structures, open_case.cautions)

    def _save_report(self) -> None:
        open_case, model_name = self.controller.settled(), self.controller.model_name
        if (path := ask_save(self, "Save the report", open_case.case.name, {".html": "Report"})) is None:
            return

        def write(_: Progress) -> None:
            from levelcrf.review.report import write_report

            write_report(path, open_case, model_name)

        self.tasks.run(f"save {path}", write, lambda _: inform(f"Saved {path.name}. Open it in a browser."))

    def _export(self) -> None:
        worklist, model_name = self.controller.worklist, self.controller.model_name
        if self.controller.review is not None:
            self.controller.settled()
        if worklist is None or (folder := ask_folder(self, "Choose a folder for the reports")) is None:
            return

        def write(progress: Progress) -> list[Outcome[Reported]]:
            from levelcrf.review.export import Export

            return Export(worklist, folder, model_name, suffix="").run(progress)

        def written(outcomes: list[Outcome[Reported]]) -> None:
            errors = [outcome.error for outcome in outcomes if outcome.error]
            said = f"Exported {len(outcomes) - len(errors)} of {len(outcomes)} cases to {folder.name}."
            warn(f"{said} The table lists the others. {errors[0]}") if errors else inform(said)

        self.tasks.run("export", write, written)
