"""The scan that is being annotated: its strokes, its live preview, and saving as it goes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from psygnal import Signal
from qtpy.QtCore import QTimer

from levelcrf.errors import InputError
from levelcrf.gui import layers
from levelcrf.gui.controls import Panel, guarded
from levelcrf.gui.corrections import CorrectionTools
from levelcrf.gui.geometry import go_to, go_to_most, voxel_in_view
from levelcrf.gui.tasks import notify
from levelcrf.volume import Array, Volume

if TYPE_CHECKING:
    from levelcrf.annotate.live import Learner, Lesson, Preview, Start
    from levelcrf.annotate.loop import Sheet
    from levelcrf.work import Progress

RESULT, DOUBT = "annotate.result", "annotate.doubt"
SOON_MS = 600
RETRY_MS = 3000


class Easel:
    """Each change of the strokes is saved, and answered first on the slice in view and then in the whole scan.

    Attributes
    ----------
    preview
        Of the whole scan, or None while it is behind the strokes.
    unsaved, problem
        The sheets that wait to be saved, and why the last save failed, until one succeeds.
    """

    changed = Signal()

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self.sheet: Sheet | None = None
        self.preview: Preview | None = None
        self.problem = ""
        self._learner: Learner | None = None
        self._waiting: list[Callable[[Preview], object]] = []
        self.unsaved: list[Sheet] = []
        self._doubt_shown = False
        self.tools = CorrectionTools(panel.viewer)
        self.tools.changed.connect(self._painted)
        self._later = QTimer(panel)
        self._later.setSingleShot(True)
        self._later.timeout.connect(self._save)
        panel.listen(panel.workspace.case_changed, self._case_changed)
        panel.tasks.closed.connect(guarded(self._close))

    def put(self, sheet: Sheet) -> None:
        """Show a scan. It can be painted at once, while its features are computed."""
        with layers.together(self._panel.viewer):
            self.clear()
            case = layers.show_case(self._panel.viewer, sheet.case, labels=False)
        self.sheet, sheet.case = sheet, case
        labels = np.zeros(case.grid.shape, np.uint8) if sheet.start is None else sheet.start.labels.copy()
        self._show(labels)
        if labels.any():
            go_to_most(self._panel.viewer, case.grid, labels)
        self.restructure()
        self.tools.use("inside")

        def prepare(progress: Progress) -> Learner:
            from levelcrf.annotate.live import ready_learner

            return ready_learner(case, progress)

        self._panel.tasks.run("features", prepare, self._prepared)

    def clear(self) -> None:
        """Let go of the scan. What is not yet saved still will be."""
        self.tools.flush()
        for key in ("features", "slice", "volume"):
            self._panel.tasks.cancel(key)
        self.sheet = self._learner = self.preview = None
        self._waiting = []
        with layers.together(self._panel.viewer):
            self.tools.detach()
            layers.remove(self._panel.viewer, RESULT)
            layers.remove(self._panel.viewer, DOUBT)
        self.changed.emit()

    def restructure(self) -> None:
        """Follow a change of the project's structures, or of the sheet's strokes from elsewhere than the brush."""
        if (sheet := self.sheet) is not None:
            result = layers.find(self._panel.viewer, RESULT)
            self.tools.attach(sheet.case, sheet.project.structures, result, sheet.strokes)
            self._refit()

    def start_from(self, start: Start | None) -> None:
        sheet = self.opened()
        sheet.start, sheet.chosen = start, True
        self._keep(sheet)
        self._refit()

    def opened(self) -> Sheet:
        if self.sheet is None:
            raise InputError("First open a scan of the project.")
        return self.sheet

    def when_current(self, then: Callable[[Preview], object]) -> None:
        """Call `then` with the preview of the whole scan, once that has caught up with the strokes."""
        self.opened()
        self.tools.flush()
        if self.preview is None:
            self._waiting.append(then)
        else:
            then(self.preview)

    def complete_slice(self, as_painted: bool = False) -> None:
        """Label all of the slice in view: as its contour shows, or else with only the strokes as inside."""
        from levelcrf.scene import BACKGROUND

        axis, index = self._in_view()
        box = tuple(slice(index, index + 1) if other == axis else slice(None) for other in range(3))

        def fill(labels: Array) -> None:
            where = np.indices(labels.shape).reshape(3, -1)
            where[axis] = index
            self.tools.paint(tuple(where), np.where(labels, labels, BACKGROUND).ravel())

        if not as_painted:
            return self.when_current(lambda preview: fill(preview.labels[box]))
        self.tools.flush()
        strokes = self.tools.strokes
        fill(np.zeros(self.opened().case.grid.crop(box).shape, np.uint8) if strokes is None else strokes[box])

    def go_to_doubt(self) -> None:
        from levelcrf.annotate.live import most_useful_slice

        viewer, grid = self._panel.viewer, self.opened().case.grid

        def go(preview: Preview) -> None:
            axis, _ = self._in_view()
            voxel = voxel_in_view(viewer, grid)
            voxel[axis] = most_useful_slice(preview.doubt, grid, axis)
            go_to(viewer, grid, voxel)

        self.when_current(go)

    def show_doubt(self, shown: bool) -> None:
        viewer, self._doubt_shown = self._panel.viewer, shown
        if not shown:
            layers.remove(viewer, DOUBT)
        elif self.preview is not None:
            active = viewer.layers.selection.active
            style = {"colormap": "magenta", "blending": "additive", "contrast_limits": (0, 255)}
            layers.lower(viewer, layers.put_image(viewer, DOUBT, self.preview.doubt, "uncertainty", **style))
            viewer.layers.selection.active = active

    def _in_view(self) -> tuple[int, int]:
        """The axis that the viewer looks along, and the slice."""
        viewer, grid = self._panel.viewer, self.opened().case.grid
        axis = next(axis for axis in range(3) if axis + viewer.dims.ndim - 3 not in viewer.dims.order[-2:])
        return axis, voxel_in_view(viewer, grid)[axis]

    def _case_changed(self) -> None:
        if self.sheet is not None and self._panel.workspace.case is not self.sheet.case:
            self.clear()

    def _prepared(self, learner: Learner) -> None:
        self._learner = learner
        self._refit()

    def _painted(self) -> None:
        if (sheet := self.sheet) is not None:
            sheet.strokes = self.tools.strokes
            self._refit()
            self._keep(sheet)

    def _refit(self) -> None:
        self.preview = None
        self._panel.tasks.cancel("volume")
        self.changed.emit()
        if (sheet := self.sheet) is None or (learner := self._learner) is None:
            return
        inputs, view = (sheet.strokes, sheet.project.structures, sheet.start), self._in_view()

        def answer(_: Progress) -> tuple[Lesson, Preview]:
            lesson = learner.learn(*inputs)
            return lesson, lesson.slice(*view)

        self._panel.tasks.run("slice", answer, self._slice_done)

    def _slice_done(self, found: tuple[Lesson, Preview]) -> None:
        lesson, preview = found
        if (result := layers.find(self._panel.viewer, RESULT)) is not None:
            result.data[preview.box] = preview.labels
            result.refresh()
        self._panel.tasks.run("volume", lesson.volume, self._volume_done)
        self._save()

    def _volume_done(self, preview: Preview) -> None:
        self.preview = preview
        self._show(preview.labels.copy())
        self.show_doubt(self._doubt_shown)
        self.changed.emit()
        waiting, self._waiting = self._waiting, []
        for then in waiting:
            self.when_current(then)

    def _show(self, labels: Array) -> None:
        viewer, sheet = self._panel.viewer, self.opened()
        active, structures = viewer.layers.selection.active, sheet.project.structures
        volume, colours = Volume(labels, sheet.case.grid), layers.colours_of(structures)
        result = layers.put_labels(viewer, RESULT, volume, "preview", colours, contour=1, opacity=1)
        result.editable = False  # the next stroke would overwrite any painting on it
        layers.name_structures(result, structures)
        self.tools.result_layer = result
        viewer.layers.selection.active = active

    def _keep(self, sheet: Sheet) -> None:
        """Save once the slice has been answered, so as not to hold that up, or soon in any case."""
        self.unsaved = [*(other for other in self.unsaved if other is not sheet), sheet]
        if not self._later.isActive():
            self._later.start(SOON_MS)

    def _save(self) -> None:
        self._later.stop()
        if self.unsaved:
            self._panel.tasks.run("save", partial(_save_all, self.unsaved), self._saved, failed=self._not_saved)

    def _saved(self, sheets: list[Sheet]) -> None:
        if sheets is self.unsaved:  # or else there has been another stroke since
            self.unsaved, self.problem = [], ""
        self.changed.emit()

    def _not_saved(self, error: Exception) -> None:
        if not self.problem:
            notify(error)
        self.problem = f"Not saved! {error} Your strokes are kept here, and saving is tried again every few seconds."
        self._later.start(RETRY_MS)
        self.changed.emit()

    def _close(self) -> None:
        self.tools.flush()
        self._panel.tasks.cancel()
        self._later.stop()
        _save_all(self.unsaved)


def _save_all(sheets: list[Sheet], _: Progress | None = None) -> list[Sheet]:
    for sheet in sheets:
        sheet.save()
    return sheets
