"""Playing a run: the solver works in a thread, a frame at a time, at the pace that the user sets."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from psygnal import Signal
from qtpy.QtCore import QElapsedTimer, Qt, QTimer

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Volume
from levelcrf.gui.common.tasks import notify
from levelcrf.gui.segment.contour_layer import ContourLayer, Mesh
from levelcrf.gui.segment.controller import LEVEL_SET, SegmentController
from levelcrf.interactive.contour import Contour, surface
from levelcrf.settings import EvolveSettings, Start

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress
    from levelcrf.interactive.comparison import Result
    from levelcrf.interactive.run import Run, Snapshot

USUAL_SPEED = 16.0  # steps a second
FRAME_MS = 16
HEAD_START = 0.2  # seconds for the solver before a run plays, since it is slow while Qt holds the interpreter's lock
SLOWEST_FRAME_MS = 80  # where frames take longer, the run slows down and does not jump

Terms = tuple[object, EvolveSettings]


class Drawn(NamedTuple):
    """A frame that is ready to show, and the prediction and settings that it was asked for under."""

    run: Run
    frame: Snapshot
    meshes: list[Mesh | None]
    asked: Terms


class Player:
    """The run on the controller's prediction, and the step of it that is shown.

    A change to the prediction takes effect at the step in view. A run that had come to rest then plays on by itself.

    Parameters
    ----------
    start
        Asked, as each run begins, where from: "outline", "prior" or a painting on the case's grid.

    Attributes
    ----------
    place
        The step that the line is drawn at. While playing, it glides up to that of `frame`.
    """

    moved = Signal()
    """`frame` or `playing` has changed."""
    configured = Signal()
    """`settings` has changed."""

    def __init__(self, controller: SegmentController, start: Callable[[], Start | Array]) -> None:
        self._controller, self._panel, self.start = controller, controller.panel, start
        self.run: Run | None = None
        self.frame: Snapshot | None = None
        self.playing = False
        self.settings = EvolveSettings()
        self.speed = USUAL_SPEED
        self._wanted: int | None = None
        self._asked: Terms = (None, self.settings)
        self._outlines: list[ContourLayer] = []
        self.place = 0.0
        self._left = 0  # the step that the line is gliding from
        self._next: Drawn | None = None
        self._since_tick = QElapsedTimer()
        self._clock = QTimer(self._panel)
        self._clock.setTimerType(Qt.TimerType.PreciseTimer)
        self._clock.timeout.connect(self._tick)
        self._clock.setInterval(FRAME_MS)
        controller.cleared.connect(self.forget)
        controller.changed.connect(self._steer)
        self._panel.tasks.closed.connect(self._stop)
        self._panel.listen(self._panel.viewer.scene.camera.events.zoom, self._follow_zoom)
        self._panel.listen(self._panel.viewer.dims.events.ndisplay, self._follow_view)

    def play(self) -> None:
        """Go on from the step in view, or from the start if the run is over."""
        self._controller.when_ready(self._play)

    def replay(self) -> None:
        """Play a new run from the start."""
        self._controller.when_ready(partial(self._play, anew=True))

    def pause(self) -> None:
        self._stop()
        self._ask(self.frame.step if self.frame else 0)
        self.moved.emit()

    def step(self) -> None:
        self._controller.when_ready(lambda: self.scrub(self.frame.step + 1) if self.frame else self._begin())

    def reset(self) -> None:
        """Show the start of a new run."""
        self._stop()
        self._controller.when_ready(self._begin)

    def forget(self) -> None:
        """Drop the run and its result."""
        self._panel.tasks.cancel("run")
        self._stop()
        self.run = self.frame = None
        for outline in self._outlines:
            outline.clear()
        self._withdraw_result()
        self.moved.emit()

    def scrub(self, step: int) -> None:
        self._stop()
        self._ask(step)

    def set_settings(self, settings: EvolveSettings) -> None:
        self.settings = settings
        self.configured.emit()
        self._steer()

    @property
    def _current(self) -> bool:
        """Whether the frame in view is of the prediction and settings as they are now."""
        return self._asked[0] is self._controller.prediction and self._asked[1] == self.settings

    def _play(self, anew: bool = False) -> None:
        if anew or self.frame is None or self.frame.settled or self.frame.step == 0:
            self._begin(HEAD_START)
        self._withdraw_result()
        self._go()

    def _go(self) -> None:
        self.playing, self._next = True, None
        self._since_tick.start()
        self._clock.start()
        self._keep_ahead()
        self.moved.emit()

    def _stop(self) -> None:
        self.playing, self._wanted, self._next = False, None, None
        self._clock.stop()

    def _begin(self, head_start: float = 0) -> None:
        prediction, settings, target, start = (
            self._controller.prepared(),
            self.settings,
            self._controller.target,
            self.start(),
        )

        def begin() -> Run:
            from levelcrf.interactive.run import Run

            starts = [prediction.start(index, start) for index in range(len(prediction.structures))]
            if not any(mask.any() for mask in starts) and not isinstance(start, str):
                raise InputError("Nothing is painted over the scan in the start layer.")
            run = Run(prediction, starts, settings, target)
            run.work_ahead(head_start)
            return run

        self.run = self.frame = self._wanted = self._next = None
        self._withdraw_result()
        self._submit(begin, 0)

    def _steer(self) -> None:
        if self.frame is None:
            return
        if self.frame.settled or self.playing:
            # The old result goes a frame later. napari takes as long to hide it as the solver does to answer.
            self._panel.tasks.cancel("result")
            self._go()
        else:
            self._ask(self.frame.step)

    def _tick(self) -> None:
        """Glide towards the frame in hand, and take up the next when it is due. The solver keeps one frame ahead."""
        if self.frame is None:
            return
        due = self.place + self.speed * min(self._since_tick.restart(), SLOWEST_FRAME_MS) / 1000
        if self._next is not None and due > self.frame.step:
            self._show(self._next, due)
            self._withdraw_result()
        elif self.place < self.frame.step:
            self.place = min(due, self.frame.step)
            for outline in self._outlines:
                outline.glide(self._share)
            self._withdraw_result()
        self._keep_ahead()

    def _keep_ahead(self) -> None:
        if not self.playing or (frame := self.frame) is None:
            return
        if frame.settled and self._current:
            if self.place == frame.step:
                self._stop()
                self._rest()
        elif self._next is None and not self._panel.tasks.busy("run"):
            self._ask(frame.step + (max(round(self.speed * SLOWEST_FRAME_MS / 2000), 1) if self._current else 1))

    @property
    def _share(self) -> float:
        """How far the line has come from the frame before."""
        return (
            (self.place - self._left) / (self.frame.step - self._left)
            if self.frame and self.place < self.frame.step
            else 1
        )

    def _ask(self, step: int) -> None:
        """Ask for a step. While one is on its way, only the latest wish waits."""
        self._wanted = step
        if self.run is None or self.frame is None or self._panel.tasks.busy("run"):
            return
        run, prediction, settings, shown = self.run, self._controller.prepared(), self.settings, self.frame.step

        def steered() -> Run:
            run.steer(prediction, settings, shown)
            return run

        self._wanted = None
        self._submit(steered, step)

    def _submit(self, get_run: Callable[[], Run], step: int) -> None:
        solid = self._panel.viewer.dims.ndisplay == 3
        asked = self._controller.prediction, self.settings

        def work(progress: Progress) -> Drawn:
            run = get_run()
            frame = run.frame(step, progress)
            return Drawn(run, frame, [surface(state.phi) if solid else None for state in frame.states], asked)

        self._panel.tasks.run("run", work, self._arrived, failed=self._failed)

    def _arrived(self, drawn: Drawn) -> None:
        if not self.playing:
            self._show(drawn, drawn.frame.step)
            if self._wanted is not None or not self._current:
                self._ask(drawn.frame.step if self._wanted is None else self._wanted)
            else:
                self._rest()
        elif self.frame is None or drawn.asked != self._asked:
            # The answer to a change does not wait for the glide, and is on screen before the solver goes on.
            self._show(drawn, self.frame.step + self.speed * SLOWEST_FRAME_MS / 2000 if self.frame else 0)
            self._clock.start()
        else:
            self._next = drawn if self._current else None
            if self.place == self.frame.step or self._next is None:
                self._tick()

    def _show(self, drawn: Drawn, place: float) -> None:
        self._left = self.frame.step if self.frame else 0
        self.run, self.frame, self._asked, self._next = drawn.run, drawn.frame, drawn.asked, None
        prediction = drawn.frame.prediction
        self.place = min(place, drawn.frame.step)
        self._outlines = [ContourLayer(self._panel, f"segment.contour.{index}") for index in range(len(drawn.meshes))]
        for outline, structure, state, mesh in zip(
            self._outlines, prediction.structures, drawn.frame.states, drawn.meshes, strict=True
        ):
            name = "contour" if len(drawn.meshes) == 1 else f"contour: {structure.name}"
            contour = Contour(Volume(state.front, prediction.grid), state.spacing)
            outline.draw(contour, prediction.case.grid, name, structure.colour, mesh, self._share)
        self.moved.emit()

    def _rest(self) -> None:
        """Once nothing more is on its way, make the frame in view the level set's result."""
        self.moved.emit()
        if (frame := self.frame) is None or self.playing or self._panel.tasks.busy("run"):
            return
        if frame.step == 0:
            return self._withdraw_result()

        def result(_: Progress) -> Result:
            from levelcrf.interactive.comparison import Result

            return Result.of(frame.prediction, frame.phis, frame.metrics[frame.step].seconds)

        self._panel.tasks.run("result", result, partial(self._controller.put, LEVEL_SET))

    def _withdraw_result(self) -> None:
        self._panel.tasks.cancel("result")
        self._controller.put(LEVEL_SET, None)

    def _failed(self, error: Exception) -> None:
        self.forget()
        notify(error)

    def _follow_zoom(self) -> None:
        for outline in self._outlines:
            outline.follow_zoom()

    def _follow_view(self) -> None:
        for outline in self._outlines:
            outline.follow_view()
        if self.frame is not None and not self.playing:
            self._ask(self.frame.step)
