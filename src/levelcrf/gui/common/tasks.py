"""Work that runs beside the window, and how its failures reach the user."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from napari.utils.notifications import notification_manager, show_error, show_info, show_warning
from qtpy.QtCore import QCoreApplication, QEvent, QObject, QTimer, Signal
from qtpy.QtWidgets import QMainWindow, QWidget

from levelcrf.core.errors import Cancelled, InputError

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress

T = TypeVar("T")

THREAD_NAME = "levelcrf-task"
POLL_MS = 4


def plain(text: str) -> str:
    """Text for a notification, which would render a tag in a file's name. A space of no width breaks the tag."""
    return text.replace("<", "<\u200b")


def inform(text: str) -> None:
    show_info(plain(text))


def warn(text: str) -> None:
    show_warning(plain(text))


def notify(error: BaseException) -> None:
    """Show a failure. Only one that the user cannot put right comes with its traceback."""
    if isinstance(error, InputError):
        show_error(plain(str(error)))
    else:
        notification_manager.receive_error(type(error), error, error.__traceback__)


class _Job(threading.Thread):
    """It only writes to its own attributes, which the window reads: queued signals would arrive after a cancel."""

    def __init__(
        self,
        work: Callable[[Progress], Any],
        done: Callable[[Any], object],
        on_progress: Progress | None,
        failed: Callable[[Exception], object],
    ) -> None:
        super().__init__(name=THREAD_NAME)
        self.work, self.done, self.on_progress, self.failed = work, done, on_progress, failed
        self.cancelled = False
        self.report: tuple[float, str] | None = None
        self.shown: tuple[float, str] | None = None
        self.result: Any = None
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            self.result = self.work(self._progress)
        except Exception as error:
            self.error = error

    def _progress(self, done: float, message: str) -> None:
        if self.cancelled or not threading.main_thread().is_alive():
            raise Cancelled
        self.report = (done, message)


class Tasks(QObject):
    """Runs jobs in threads for one docked widget, and calls back on the window's thread.

    Jobs with one key run one at a time and the latest wins: an earlier one is cancelled, and none of its callbacks
    is called. Everything is cancelled when the dock is removed or napari closes.

    Signals
    -------
    progressed(key, done, message)
        A job reported progress.
    changed()
        A job began, ended or was cancelled; see `busy`.
    closed()
        The dock was removed or napari is closing: stop timers and let go of the viewer.
    """

    progressed = Signal(str, float, str)
    changed = Signal()
    closed = Signal()

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._wanted: dict[str, _Job] = {}
        self._started: dict[str, _Job] = {}
        self._timer = QTimer(self)
        self._timer.setInterval(POLL_MS)
        self._timer.timeout.connect(self._poll)
        parent.installEventFilter(self)
        parent.destroyed.connect(partial(_abandon, self._wanted))
        if app := QCoreApplication.instance():
            app.aboutToQuit.connect(self.close)

    def run(
        self,
        key: str,
        job: Callable[[Progress], T],
        done: Callable[[T], object],
        on_progress: Progress | None = None,
        failed: Callable[[Exception], object] = notify,
    ) -> None:
        """Call `job(progress)` in a thread, then `done(result)` or `failed(error)`.

        The job must touch no widget or layer. Import heavy modules inside it. It stops at its next call of
        `progress` once it is cancelled.
        """
        if key in self._wanted:
            self._wanted[key].cancelled = True
        self._wanted[key] = _Job(job, done, on_progress, failed)
        self._start(key)
        self._timer.start()
        self.changed.emit()

    def cancel(self, key: str | None = None) -> None:
        """Drop one key's job, or all of them."""
        if key is None:
            _abandon(self._wanted)
        elif key in self._wanted:
            self._wanted.pop(key).cancelled = True
        self.changed.emit()

    def busy(self, key: str | None = None) -> bool:
        """Whether a result is awaited, for one key or for any."""
        return bool(self._wanted) if key is None else key in self._wanted

    def close(self) -> None:
        self.cancel()
        self._timer.stop()
        self.closed.emit()

    def eventFilter(self, watched: Any, event: Any) -> bool:
        # A docked widget gets no close event. A removed one loses its parent.
        removed = event.type() == QEvent.Type.ParentChange and watched.parent() is None
        if removed or (event.type() == QEvent.Type.Hide and _window_has_gone(watched)):
            self.close()
        return False

    def _start(self, key: str) -> None:
        if key not in self._started or not self._started[key].is_alive():
            self._started[key] = self._wanted[key]
            self._started[key].start()

    def _poll(self) -> None:
        for key, job in list(self._wanted.items()):
            if self._wanted.get(key) is not job:  # a callback of this round has replaced it
                continue
            if self._started.get(key) is not job:
                self._start(key)
            elif not job.is_alive():
                del self._wanted[key], self._started[key]
                self._finish(job)
            elif (report := job.report) and report != job.shown:
                job.shown = report
                self.progressed.emit(key, *report)
                if job.on_progress:
                    job.on_progress(*report)
        if not self._wanted:
            self._timer.stop()

    def _finish(self, job: _Job) -> None:
        try:
            if job.error is None:
                job.done(job.result)
            elif not isinstance(job.error, Cancelled):
                job.failed(job.error)
        except InputError as error:
            notify(error)
        finally:
            self.changed.emit()


def _abandon(jobs: dict[str, _Job], *_: object) -> None:
    for job in jobs.values():
        job.cancelled = True
    jobs.clear()


def _window_has_gone(widget: Any) -> bool:
    while widget is not None and not isinstance(widget, QMainWindow):
        widget = widget.parent()
    return widget is not None and not widget.isVisible()
