"""Playing a run: the solver works in a thread, a frame at a time, at the pace that the user sets."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from psygnal import Signal
from qtpy.QtCore import QElapsedTimer, Qt, QTimer

from levelcrf.errors import InputError
from levelcrf.gui.segment.bench import LEVEL_SET, Bench
from levelcrf.gui.segment.outline import Mesh, Outline
from levelcrf.gui.tasks import notify
from levelcrf.settings import EvolveSettings, Start
from levelcrf.study.contour import surface
from levelcrf.volume import Array, Volume

if TYPE_CHECKING:
    from levelcrf.study.comparison import Result
    from levelcrf.study.run import Frame, Run
    from levelcrf.work import Progress

USUAL_SPEED = 16.0  # steps a second
FRAME_MS = 25
SLOWEST_FRAME_MS = 80  # where frames take longer, the run slows down and does not jump

Drawn = tuple["Run", "Frame", list[Mesh | None]]


class Player:
    """The run on the bench's scene, and the step of it that is shown.

    A change to the scene takes effect at the step in view. A run that had come to rest then plays on by itself.

    Parameters
    ----------
    start
        Asked, as each run begins, where from: "outline", "prior" or a painting on the case's grid.
    """

    moved = Signal()
    """`frame` or `playing` has changed."""
    configured = Signal()
    """`settings` has changed."""

    def __init__(self, bench: Bench, start: Callable[[], Start | Array]) -> None:
        self._bench, self._panel, self.start = bench, bench.panel, start
        self.run: Run | None = None
        self.frame: Frame | None = None
        self.playing = False
        self.settings = EvolveSettings()
        self.speed = USUAL_SPEED
        self._wanted: int | None = None
        self._asked: tuple[object, EvolveSettings] = (None, self.settings)
        self._outlines: list[Outline] = []
        self._since_frame, self._since_shown = QElapsedTimer(), QElapsedTimer()
        self._since_frame.start()
        self._since_shown.start()
        self._clock = QTimer(self._panel)
        self._clock.setTimerType(Qt.TimerType.PreciseTimer)
        self._clock.timeout.connect(self._tick)
        self._clock.setInterval(FRAME_MS)
        bench.cleared.connect(self.forget)
        bench.changed.connect(self._steer)
        self._panel.tasks.closed.connect(self._stop)
        self._panel.listen(self._panel.viewer.scene.camera.events.zoom, self._follow_zoom)
        self._panel.listen(self._panel.viewer.dims.events.ndisplay, self._follow_view)

    def play(self) -> None:
        """Go on from the step in view, or from the start if the run is over."""
        self._bench.when_ready(self._play)

    def replay(self) -> None:
        """Play a new run from the start."""
        self._bench.when_ready(partial(self._play, anew=True))

    def pause(self) -> None:
        self._stop()
        self._ask(self.frame.step if self.frame else 0)
        self.moved.emit()

    def step(self) -> None:
        self._bench.when_ready(lambda: self.scrub(self.frame.step + 1) if self.frame else self._begin())

    def reset(self) -> None:
        """Show the start of a new run."""
        self._stop()
        self._bench.when_ready(self._begin)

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
        """Whether the frame in view is of the scene and settings as they are now."""
        return self._asked[0] is self._bench.scene and self._asked[1] == self.settings

    def _play(self, anew: bool = False) -> None:
        if anew or self.frame is None or self.frame.settled or self.frame.step == 0:
            self._begin()
        self._go()

    def _go(self) -> None:
        self.playing = True
        self._clock.start()
        self._withdraw_result()
        self.moved.emit()

    def _stop(self) -> None:
        self.playing, self._wanted = False, None
        self._clock.stop()

    def _begin(self) -> None:
        scene, settings, target, start = self._bench.prepared(), self.settings, self._bench.target, self.start()

        def begin() -> Run:
            from levelcrf.study.run import Run

            starts = [scene.start(index, start) for index in range(len(scene.structures))]
            if not any(mask.any() for mask in starts) and not isinstance(start, str):
                raise InputError("Nothing is painted over the scan in the start layer.")
            return Run(scene, starts, settings, target)

        self.run = self.frame = self._wanted = None
        self._withdraw_result()
        self._submit(begin, 0)

    def _steer(self) -> None:
        if self.frame is None:
            return
        if self.frame.settled or self.playing:
            self._tick()  # first, so that the solver works while the layers are being changed
            self._go()
        else:
            self._ask(self.frame.step)

    def _tick(self) -> None:
        self._ask(-1)

    def _ask(self, step: int) -> None:
        """Ask for a step, or with -1 for the next frame. While one is on its way, only the latest wish waits."""
        self._wanted = step
        if self.run is None or self.frame is None or self._panel.tasks.busy("run"):
            return
        run, scene, settings, shown = self.run, self._bench.prepared(), self.settings, self.frame.step
        # A change shows from the step after it, so leave out the glide up to that.
        place = self.frame.place if self._current else shown

        def steered() -> Run:
            run.steer(scene, settings, shown)
            return run

        passed = min(self._since_frame.restart(), SLOWEST_FRAME_MS) / 1000
        self._wanted = None
        self._submit(steered, place + self.speed * passed if step < 0 else step)

    def _submit(self, get_run: Callable[[], Run], place: float) -> None:
        solid = self._panel.viewer.dims.ndisplay == 3

        def work(progress: Progress) -> Drawn:
            run = get_run()
            frame = run.frame(place, progress)
            return run, frame, [surface(phi) if solid else None for phi in frame.phis]

        asked = self._bench.scene, self.settings
        self._panel.tasks.run("run", work, partial(self._show, asked), failed=self._failed)

    def _show(self, asked: tuple[object, EvolveSettings], drawn: Drawn) -> None:
        self.run, self.frame, meshes = drawn
        frame, scene = self.frame, self.frame.scene
        self._asked = asked
        if frame.settled and self._current and self.playing:
            self._stop()
        behind = self._since_shown.restart() > 1.3 * FRAME_MS
        if self._wanted is not None:
            self._ask(self._wanted)
        elif self.playing and behind:  # drawing is slow, so work out the next frame meanwhile
            self._tick()
        elif not self._current and not self.playing:
            self._ask(frame.step)
        self._outlines = [Outline(self._panel, f"segment.contour.{index}") for index in range(len(meshes))]
        for outline, structure, phi, mesh in zip(self._outlines, scene.structures, frame.phis, meshes, strict=True):
            name = "contour" if len(meshes) == 1 else f"contour: {structure.name}"
            outline.draw(Volume(phi, scene.grid), scene.case.grid, name, structure.colour, mesh)
        self._rest()

    def _rest(self) -> None:
        """Once nothing more is on its way, make the frame in view the level set's result."""
        self.moved.emit()
        if (frame := self.frame) is None or self.playing or self._panel.tasks.busy("run"):
            return
        if frame.step == 0:
            return self._withdraw_result()

        def result(_: Progress) -> Result:
            from levelcrf.study.comparison import Result

            return Result.of(frame.scene, frame.phis, frame.readings[frame.step].seconds)

        self._panel.tasks.run("result", result, partial(self._bench.put, LEVEL_SET))

    def _withdraw_result(self) -> None:
        self._panel.tasks.cancel("result")
        self._bench.put(LEVEL_SET, None)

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
