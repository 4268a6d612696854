"""The scan that is being annotated: its strokes, its live preview, and saving as it goes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from psygnal import Signal
from qtpy.QtCore import QTimer

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Volume
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Panel, guarded
from levelcrf.gui.common.geometry import go_to, go_to_most, voxel_in_view
from levelcrf.gui.common.scribble_tools import CorrectionTools
from levelcrf.gui.common.tasks import notify

if TYPE_CHECKING:
    from levelcrf.annotate.loop import OpenAnnotation
    from levelcrf.annotate.preview import Preview, ScribbleClassifier, ScribbleFit, Start
    from levelcrf.core.parallel import Progress

RESULT, DOUBT = "annotate.result", "annotate.doubt"
SOON_MS = 600
RETRY_MS = 3000


class AnnotateController:
    """Each change of the strokes is saved, and answered first on the slice in view and then in the whole scan.

    Attributes
    ----------
    preview
        Of the whole scan, or None while it is behind the strokes.
    unsaved, problem
        The annotations that wait to be saved, and why the last save failed, until one succeeds.
    """

    changed = Signal()

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self.annotation: OpenAnnotation | None = None
        self.preview: Preview | None = None
        self.problem = ""
        self._classifier: ScribbleClassifier | None = None
        self._waiting: list[Callable[[Preview], object]] = []
        self.unsaved: list[OpenAnnotation] = []
        self._doubt_shown = False
        self.tools = CorrectionTools(panel.viewer)
        self.tools.changed.connect(self._painted)
        self._later = QTimer(panel)
        self._later.setSingleShot(True)
        self._later.timeout.connect(self._save)
        panel.listen(panel.workspace.case_changed, self._case_changed)
        panel.tasks.closed.connect(guarded(self._close))

    def put(self, annotation: OpenAnnotation) -> None:
        """Show a scan. It can be painted at once, while its features are computed."""
        with layers.together(self._panel.viewer):
            self.clear()
            case = layers.show_case(self._panel.viewer, annotation.case, labels=False)
        self.annotation, annotation.case = annotation, case
        labels = np.zeros(case.grid.shape, np.uint8) if annotation.start is None else annotation.start.labels.copy()
        self._show(labels)
        if labels.any():
            go_to_most(self._panel.viewer, case.grid, labels)
        self.restructure()
        self.tools.use("inside")

        def prepare(progress: Progress) -> ScribbleClassifier:
            from levelcrf.annotate.preview import ScribbleClassifier
            from levelcrf.interactive.warm_up import warm_up

            progress(0, "Getting ready, which is slow only the first time")
            warm_up("scribbles")
            return ScribbleClassifier(case, progress)

        self._panel.tasks.run("features", prepare, self._prepared)

    def clear(self) -> None:
        """Let go of the scan. What is not yet saved still will be."""
        self.tools.flush()
        for key in ("features", "slice", "volume"):
            self._panel.tasks.cancel(key)
        self.annotation = self._classifier = self.preview = None
        self._waiting = []
        with layers.together(self._panel.viewer):
            self.tools.detach()
            layers.remove(self._panel.viewer, RESULT)
            layers.remove(self._panel.viewer, DOUBT)
        self.changed.emit()

    def restructure(self) -> None:
        """Follow a change of the project's structures, or of the annotation's strokes from elsewhere than the brush."""
        if (annotation := self.annotation) is not None:
            result = layers.find(self._panel.viewer, RESULT)
            self.tools.attach(annotation.case, annotation.project.structures, result, annotation.strokes)
            self._refit()

    def start_from(self, start: Start | None) -> None:
        annotation = self.opened()
        annotation.start, annotation.chosen = start, True
        self._keep(annotation)
        self._refit()

    def opened(self) -> OpenAnnotation:
        if self.annotation is None:
            raise InputError("First open a scan of the project.")
        return self.annotation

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
        from levelcrf.models.prediction import BACKGROUND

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
        from levelcrf.annotate.preview import most_useful_slice

        viewer, grid = self._panel.viewer, self.opened().case.grid

        def go(preview: Preview) -> None:
            axis, _ = self._in_view()
            voxel = voxel_in_view(viewer, grid)
            voxel[axis] = most_useful_slice(preview.uncertainty, grid, axis)
            go_to(viewer, grid, voxel)

        self.when_current(go)

    def show_doubt(self, shown: bool) -> None:
        viewer, self._doubt_shown = self._panel.viewer, shown
        if not shown:
            layers.remove(viewer, DOUBT)
        elif self.preview is not None:
            active = viewer.layers.selection.active
            style = {"colormap": "magenta", "blending": "additive", "contrast_limits": (0, 255)}
            layers.lower(viewer, layers.put_image(viewer, DOUBT, self.preview.uncertainty, "uncertainty", **style))
            viewer.layers.selection.active = active

    def _in_view(self) -> tuple[int, int]:
        """The axis that the viewer looks along, and the slice."""
        viewer, grid = self._panel.viewer, self.opened().case.grid
        axis = next(axis for axis in range(3) if axis + viewer.dims.ndim - 3 not in viewer.dims.order[-2:])
        return axis, voxel_in_view(viewer, grid)[axis]

    def _case_changed(self) -> None:
        if self.annotation is not None and self._panel.workspace.case is not self.annotation.case:
            self.clear()

    def _prepared(self, classifier: ScribbleClassifier) -> None:
        self._classifier = classifier
        self._refit()

    def _painted(self) -> None:
        if (annotation := self.annotation) is not None:
            annotation.strokes = self.tools.strokes
            self._refit()
            self._keep(annotation)

    def _refit(self) -> None:
        self.preview = None
        self._panel.tasks.cancel("volume")
        self.changed.emit()
        if (annotation := self.annotation) is None or (classifier := self._classifier) is None:
            return
        inputs, view = (annotation.strokes, annotation.project.structures, annotation.start), self._in_view()

        def answer(_: Progress) -> tuple[ScribbleFit, Preview]:
            fitted = classifier.learn(*inputs)
            return fitted, fitted.slice(*view)

        self._panel.tasks.run("slice", answer, self._slice_done)

    def _slice_done(self, found: tuple[ScribbleFit, Preview]) -> None:
        fitted, preview = found
        if (result := layers.find(self._panel.viewer, RESULT)) is not None:
            result.data[preview.box] = preview.labels
            result.refresh()
        self._panel.tasks.run("volume", fitted.volume, self._volume_done)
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
        viewer, annotation = self._panel.viewer, self.opened()
        active, structures = viewer.layers.selection.active, annotation.project.structures
        volume, colours = Volume(labels, annotation.case.grid), layers.colours_of(structures)
        result = layers.put_labels(viewer, RESULT, volume, "preview", colours, contour=1, opacity=1)
        result.editable = False  # the next stroke would overwrite any painting on it
        layers.name_structures(result, structures)
        self.tools.result_layer = result
        viewer.layers.selection.active = active

    def _keep(self, annotation: OpenAnnotation) -> None:
        """Save once the slice has been answered, so as not to hold that up, or soon in any case."""
        self.unsaved = [*(other for other in self.unsaved if other is not annotation), annotation]
        if not self._later.isActive():
            self._later.start(SOON_MS)

    def _save(self) -> None:
        self._later.stop()
        if self.unsaved:
            self._panel.tasks.run("save", partial(_save_all, self.unsaved), self._saved, failed=self._not_saved)

    def _saved(self, sheets: list[OpenAnnotation]) -> None:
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


def _save_all(sheets: list[OpenAnnotation], _: Progress | None = None) -> list[OpenAnnotation]:
    for annotation in sheets:
        annotation.save()
    return sheets
