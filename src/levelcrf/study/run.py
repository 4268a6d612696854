"""A level-set run that can be rewound, changed and continued."""

from __future__ import annotations

import threading
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from levelcrf.energy import Energy
from levelcrf.scene import Scene
from levelcrf.settings import EvolveSettings
from levelcrf.solvers.level_set import converge, evolve
from levelcrf.solvers.state import State
from levelcrf.solvers.timeline import Timeline
from levelcrf.structure import Structure
from levelcrf.study.metrics import dice
from levelcrf.volume import Array, Floats, Mask, Volume
from levelcrf.work import Progress, quiet

MAX_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Reading:
    """One step's numbers, by name, for each structure; and the settings and solver time that led to it."""

    numbers: tuple[dict[str, float], ...]
    structures: tuple[Structure, ...]
    seconds: float


@dataclass(frozen=True, eq=False)
class Frame:
    """The contours at one step. Later steps leave it alone.

    Attributes
    ----------
    readings
        One for each step so far, those after this one included.
    settled
        Whether this is the end: nothing moves, or the steps have run out.
    """

    step: int
    scene: Scene
    states: tuple[State, ...]
    readings: tuple[Reading, ...]
    settled: bool

    @property
    def phis(self) -> tuple[Floats, ...]:
        return tuple(state.phi for state in self.states)


class Run:
    """All of a scene's structures, evolving in step. Left alone, it ends where `Scene.solve` does.

    Parameters
    ----------
    starts
        A mask on the working grid for each structure.
    target
        The true structures on the case's grid, as `target_of` gives them, for Dice.
    """

    def __init__(
        self,
        scene: Scene,
        starts: Sequence[Mask],
        settings: EvolveSettings,
        target: Array | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self._lock = threading.RLock()
        self._target = None if target is None else Volume(target, scene.case.grid).on(scene.grid, labels=True).data
        self._timelines = [Timeline(max_bytes // len(starts)) for _ in starts]
        self._readings: list[Reading] = []
        self._begin(scene, settings, starts)

    @property
    def last(self) -> int:
        """The latest step that has been worked out."""
        return len(self._readings) - 1

    def steer(self, scene: Scene, settings: EvolveSettings, step: int) -> None:
        """Go on from a step under another scene or other settings, and forget what came after it."""
        with self._lock:
            if scene is self._scene and settings == self._settings:
                return
            step = min(step, self.last)
            states = [replace(state, step=step) for state in self._states_at(step)]
            for timeline in self._timelines:
                timeline.truncate(bisect_right(timeline.steps, step) - 1)
            del self._readings[step:]
            self._begin(scene, settings, states)

    def work_ahead(self, seconds: float) -> None:
        """Work out further steps for about so long."""
        until = time.monotonic() + seconds
        with self._lock:
            while self._moving and time.monotonic() < until:
                self._advance()

    def frame(self, step: int, progress: Progress = quiet) -> Frame:
        """The contours at a step, which is worked out if it is new. A step past the end gives the end."""
        with self._lock:
            while self.last < step and self._moving:
                progress(0, "")
                self._advance()
            step = min(step, self.last)
            scene = replace(self._scene, structures=self._readings[step].structures)
            return Frame(
                step, scene, self._states_at(step), tuple(self._readings), step == self.last and not self._moving
            )

    def _begin(self, scene: Scene, settings: EvolveSettings, starts: Sequence[Mask | State]) -> None:
        self._scene, self._settings = scene, settings
        self._ends = len(self._readings) + settings.max_steps
        self._moving: dict[int, Iterator[State]] = {
            index: evolve(scene.energy(index), start, settings) for index, start in enumerate(starts)
        }
        self._now: dict[int, State] = {}
        self._advance()

    def _advance(self) -> None:
        seconds = self._readings[-1].seconds if self._readings else 0.0
        numbers = dict(enumerate(self._readings[-1].numbers)) if self._readings else {}
        for index, states in list(self._moving.items()):
            began = time.thread_time()
            state = self._now[index] = next(states)
            seconds += time.thread_time() - began
            self._timelines[index].append(state)
            numbers[index] = self._numbers(index, state)
            if state.converged or state.step == self._ends:
                del self._moving[index]
        self._readings.append(Reading(tuple(numbers.values()), self._scene.structures, seconds))

    def _numbers(self, index: int, state: State) -> dict[str, float]:
        numbers = state.terms | {"voxels": float(np.count_nonzero(state.mask))}
        if self._target is not None:
            numbers["dice"] = dice(state.mask & (self._target >= 0), self._target == index + 1)
        return numbers

    def _states_at(self, step: int) -> tuple[State, ...]:
        if step == self.last:
            return tuple(state.snapshot() for state in self._now.values())
        return tuple(timeline[bisect_right(timeline.steps, step) - 1] for timeline in self._timelines)


def warm_up() -> None:
    """Compile or load the solver's kernels, so that the first run is neither held up nor timed with that."""
    node = np.full((4, 4, 4), -1.0)
    node[1:3, 1:3, 1:3] = 9
    Timeline().append(state := converge(Energy(node, np.full(node.shape, 0.1)), node < 0))
    state.phi  # noqa: B018
