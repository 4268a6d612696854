"""A level-set run that can be rewound, changed and continued."""

import threading
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from levelcrf.core.metrics import dice
from levelcrf.core.parallel import Progress, quiet
from levelcrf.core.segment import Classes
from levelcrf.core.volume import Array, Floats, Mask, Volume
from levelcrf.models.prediction import Prediction
from levelcrf.models.structure import Structure
from levelcrf.settings import EvolveSettings
from levelcrf.solvers.level_set import evolve
from levelcrf.solvers.state import State
from levelcrf.solvers.timeline import Timeline

MAX_BYTES = 128 * 2**20


@dataclass(frozen=True)
class StepMetrics:
    """One step's numbers, by name, for each structure; and the settings and solver time that led to it."""

    numbers: tuple[dict[str, float], ...]
    structures: tuple[Structure, ...]
    seconds: float


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The contours at one step. Later steps leave it alone.

    Attributes
    ----------
    metrics
        One for each step so far, those after this one included.
    settled
        Whether this is the end: nothing moves, or the steps have run out.
    """

    step: int
    prediction: Prediction
    states: tuple[State, ...]
    metrics: tuple[StepMetrics, ...]
    settled: bool

    @property
    def phis(self) -> tuple[Floats, ...]:
        return tuple(state.phi for state in self.states)


class Run:
    """All of a prediction's structures, evolving in step. Left alone, it ends where `Prediction.solve` does.

    Parameters
    ----------
    starts
        A mask on the working grid for each structure.
    target
        The true structures on the case's grid, as `target_of` gives them, for Dice.
    """

    def __init__(
        self,
        prediction: Prediction,
        starts: Sequence[Mask],
        settings: EvolveSettings,
        target: Array | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self._lock = threading.RLock()
        self._target = (
            None
            if target is None
            else Volume(target, prediction.case.grid).resample_to(prediction.grid, labels=True).data
        )
        classes = Classes.of(prediction.structures)
        self._truths = [] if self._target is None else [classes.inside(self._target, k) for k in range(len(starts))]
        self._timelines = [Timeline(max_bytes // len(starts)) for _ in starts]
        self._metrics: list[StepMetrics] = []
        self._begin(prediction, settings, starts)

    @property
    def last(self) -> int:
        """The latest step that has been worked out."""
        return len(self._metrics) - 1

    def steer(self, prediction: Prediction, settings: EvolveSettings, step: int) -> None:
        """Go on from a step under another prediction or other settings, and forget what came after it."""
        with self._lock:
            if prediction is self._prediction and settings == self._settings:
                return
            step = min(step, self.last)
            states = [replace(state, step=step) for state in self._states_at(step)]
            for timeline in self._timelines:
                timeline.truncate(bisect_right(timeline.steps, step) - 1)
            del self._metrics[step:]
            self._begin(prediction, settings, states)

    def work_ahead(self, seconds: float) -> None:
        """Work out further steps for about so long."""
        until = time.monotonic() + seconds
        with self._lock:
            while self._moving and time.monotonic() < until:
                self._advance()

    def frame(self, step: int, progress: Progress = quiet) -> Snapshot:
        """The contours at a step, which is worked out if it is new. A step past the end gives the end."""
        with self._lock:
            while self.last < step and self._moving:
                progress(0, "")
                self._advance()
            step = min(step, self.last)
            prediction = replace(self._prediction, structures=self._metrics[step].structures)
            return Snapshot(
                step, prediction, self._states_at(step), tuple(self._metrics), step == self.last and not self._moving
            )

    def _begin(self, prediction: Prediction, settings: EvolveSettings, starts: Sequence[Mask | State]) -> None:
        self._prediction, self._settings = prediction, settings
        self._ends = len(self._metrics) + settings.max_steps
        self._moving: dict[int, Iterator[State]] = {
            index: evolve(prediction.energy(index), start, settings) for index, start in enumerate(starts)
        }
        self._now: dict[int, State] = {}
        self._advance()

    def _advance(self) -> None:
        seconds = self._metrics[-1].seconds if self._metrics else 0.0
        numbers = dict(enumerate(self._metrics[-1].numbers)) if self._metrics else {}
        for index, states in list(self._moving.items()):
            began = time.thread_time()
            state = self._now[index] = next(states)
            seconds += time.thread_time() - began
            self._timelines[index].append(state)
            numbers[index] = self._numbers(index, state)
            if state.converged or state.step == self._ends:
                del self._moving[index]
        self._metrics.append(StepMetrics(tuple(numbers.values()), self._prediction.structures, seconds))

    def _numbers(self, index: int, state: State) -> dict[str, float]:
        numbers = state.terms | {"voxels": float(np.count_nonzero(state.mask))}
        if self._target is not None:
            numbers["dice"] = dice(state.mask, self._truths[index], self._target >= 0)
        return numbers

    def _states_at(self, step: int) -> tuple[State, ...]:
        if step == self.last:
            return tuple(state.snapshot() for state in self._now.values())
        return tuple(timeline[bisect_right(timeline.steps, step) - 1] for timeline in self._timelines)
