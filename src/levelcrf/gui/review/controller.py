"""What the parts of the Review widget work on: the worklist, and the case that is open."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from psygnal import Signal

from levelcrf.core.errors import InputError
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Panel
from levelcrf.gui.common.controls.dialogs import channels_match
from levelcrf.gui.common.geometry import slice_in_view
from levelcrf.gui.common.tasks import notify, warn
from levelcrf.review.store import Store

if TYPE_CHECKING:
    from levelcrf.core.case import Entry
    from levelcrf.core.parallel import Progress
    from levelcrf.review.open_case import OpenCase
    from levelcrf.review.record import Review
    from levelcrf.review.worklist import Line, Worklist


class ReviewController:
    """Every change to a review goes through `change`, which saves it at once.

    Attributes
    ----------
    name, open_case
        The case that is chosen, and its `OpenCase` once it has been read.
    earlier
        Someone's outline of the same scan from another review, if there is one.
    unsaved
        Why the last save failed, or "" if it did not.
    """

    listed = Signal()
    """The worklist has other lines, or another one is chosen."""
    opened = Signal()
    """`open_case` is another case's, or None."""
    gathering = Signal()
    """Edits that have not been passed to `change` are wanted now."""
    changed = Signal()
    measured = Signal(list)
    """Gives the open case's measurements."""

    def __init__(self, panel: Panel) -> None:
        self.panel, self.store = panel, Store()
        self.worklist: Worklist | None = None
        self.open_case: OpenCase | None = None
        self.earlier: Review | None = None
        self.name = self.model_name = self.unsaved = ""
        self._entries: tuple[Entry, ...] = panel.workspace.entries
        self._showing = False
        panel.listen(panel.workspace.model_changed, self._drop_list)
        panel.listen(panel.workspace.entries_changed, lambda: self._take(panel.workspace.entries))
        panel.listen(panel.workspace.case_changed, self._case_changed)
        panel.tasks.closed.connect(self._finish)
        self._case_changed()

    @property
    def review(self) -> Review | None:
        return self.open_case.review if self.open_case else None

    def lines(self) -> list[Line]:
        return self.worklist.lines() if self.worklist else []

    def start(self) -> None:
        """Outline every scan that has no saved review, and open the most doubtful one that awaits a decision."""
        shared, entries = self.panel.workspace, self._entries
        model = shared.model
        if model is None or not entries:
            raise InputError("First open a model." if model is None else "First open a scan, or a folder of scans.")
        with suppress(InputError):  # the case will be listed as failed, and the others go on
            if shared.case is not None and not channels_match(self.panel, shared.case, model.channels):
                return
        self._drop_list()
        self.model_name = shared.model_name

        def make(_: Progress) -> Worklist:
            from levelcrf.review.worklist import Worklist

            return Worklist(model, entries, self.store)

        def fill(worklist: Worklist) -> None:
            self.worklist = worklist
            self.panel.tasks.run("list", worklist.fill, self._filled, lambda *_: self.listed.emit())

        self.panel.tasks.run("list", make, fill)

    def open(self, name: str, level: int | None = None) -> None:
        """Read a case afresh and show it. `level` is the slice for a model of single slices to outline."""
        if (worklist := self.worklist) is None:
            return
        self._close()
        self.name = name
        self.listed.emit()
        entry = next(entry for entry in worklist.entries if entry.name == name)

        def read(progress: Progress) -> tuple[OpenCase, Review | None]:
            progress(0, f"Opening {name}")
            open_case = worklist.open_case(layers.ready_to_show(entry.load()), level)
            _ = open_case.focus  # worked out here, and not on the window's thread
            return open_case, open_case.review and self.store.earlier(open_case.review)

        def failed(error: Exception) -> None:
            worklist.record(name, None, str(error))
            self.listed.emit()
            notify(error)

        self.panel.tasks.run("open", read, self._show, failed=failed)

    def step(self, by: int) -> None:
        names = [line.name for line in self.lines()]
        place = names.index(self.name) + by if self.name in names else 0
        if 0 <= place < len(names):
            self.open(names[place])

    def pick_slice(self) -> None:
        """Measure the axial slice in view."""
        if (open_case := self.open_case) is None:
            return
        viewer = self.panel.viewer
        if viewer.dims.ndim - 3 in viewer.dims.displayed:
            raise InputError("Press Axial, and go to the slice first.")
        level = slice_in_view(viewer, open_case.case.grid)
        if open_case.model.planar:
            self.open(self.name, level)
        else:
            self.change(level=level)

    def settled(self) -> OpenCase:
        """The open case with every edit so far, for a decision or an export."""
        self.gathering.emit()
        if self.open_case is None or self.open_case.review is None:
            raise InputError("There is no outline yet.")
        if self.open_case.review.strokes != self.open_case.review.obeyed:
            raise InputError("The outline is still following your last stroke. Try again once it has moved.")
        return self.open_case

    def change(self, **changes: Any) -> None:
        if self.open_case is None or (old := self.open_case.review) is None or (new := old.but(**changes)) is old:
            return
        open_case = self.open_case = self.open_case.reviewed(new)
        self._save(new)
        self.changed.emit()
        if changes.keys() & {"labels", "level", "height"}:
            self.panel.tasks.run("measure", lambda _: open_case.measurements, self.measured.emit)

    def _save(self, review: Review | None) -> None:
        def saved(error: Exception | None) -> None:
            if error is not None and not self.unsaved:
                notify(error)
            self.unsaved = "" if error is None else f"Your work is not saved. {error}"
            self.listed.emit()
            merged = self.store.take_merged()
            for message in merged.values():
                warn(message)
            if self.name in merged:
                self.open(self.name)

        assert self.worklist is not None
        self.worklist.record(self.name, review)
        self.panel.tasks.run("keep", lambda _: self.store.flush(), saved, failed=saved)
        self.listed.emit()

    def _filled(self, _: None) -> None:
        self.listed.emit()
        lines = self.lines()
        waiting = [line for line in lines if line.status in ("to review", "pick a slice")]
        first = (waiting or lines)[0]
        if first.error:
            raise InputError(first.error)
        if not self.name:
            self.open(first.name)

    def _show(self, found: tuple[OpenCase, Review | None]) -> None:
        open_case, self.earlier = found
        self._showing = True
        try:
            layers.show_case(self.panel.viewer, open_case.case)
        finally:
            self._showing = False
        self.open_case = open_case
        self._save(open_case.review)
        self.opened.emit()
        self.measured.emit(open_case.measurements)

    def _close(self) -> None:
        self.gathering.emit()
        for key in ("open", "measure", "mend"):
            self.panel.tasks.cancel(key)
        self.open_case, self.earlier, self.name = None, None, ""
        self.opened.emit()

    def _drop_list(self) -> None:
        self._close()
        self.panel.tasks.cancel("list")
        self.worklist = None
        self.listed.emit()

    def _take(self, entries: tuple[Entry, ...]) -> None:
        if entries is not self._entries:
            self._drop_list()
            self._entries = entries

    def _case_changed(self) -> None:
        """Someone else has chosen a scan: one of the folder's, or one on its own."""
        shared = self.panel.workspace
        if self._showing or (case := shared.case) is None:
            return
        self._close()
        self._take(shared.entries if any(entry.name == case.name for entry in shared.entries) else (case,))
        self.listed.emit()
        if not self.panel.visibleRegion().isEmpty() and any(line.name == case.name for line in self.lines()):
            self.open(case.name)

    def _finish(self) -> None:
        """napari is closing, so the last save cannot be left to a task."""
        self._drop_list()
        self.panel.tasks.cancel()
        try:
            self.store.flush()
        except InputError as error:
            notify(error)
        for message in self.store.take_merged().values():
            warn(message)
