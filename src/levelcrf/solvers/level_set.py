"""The level set of Cobzas and Schmidt (2009), Eq. 8 and 9, as an iterator of states."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import numpy as np

from levelcrf.energy import Energy
from levelcrf.settings import EvolveSettings
from levelcrf.shape.guide import Guide
from levelcrf.solvers.distance import band, front_of, mend_front
from levelcrf.solvers.flow import Field, Motion, advance, wake_all
from levelcrf.solvers.lattice import decide, empty_set, faces_of, flat, lattice, spans
from levelcrf.solvers.new_fronts import open_fronts
from levelcrf.solvers.scoring import checked_mask
from levelcrf.solvers.state import State
from levelcrf.volume import Array, Floats

__all__ = ["band", "converge", "evolve"]

STATES_ACROSS = 160  # a contour at top speed crosses a large grid in about this many states


def evolve(energy: Energy, start: Array | State, settings: EvolveSettings | None = None) -> Iterator[State]:
    """Move a contour downhill until it rests.

    Parameters
    ----------
    start
        A mask, or a state to go on from, perhaps of another energy. A state brings its step count, and its pose
        unless the shape prior has been moved or replaced since.

    Yields
    ------
    State
        First the start, with any constraints applied. The last is `converged`, unless `max_steps` ran out.
    """
    settings = settings or EvolveSettings()
    front = _first_front(energy, start)
    first = start.step if isinstance(start, State) else 0
    guide = Guide(energy, *((start.placed, start.pose) if isinstance(start, State) else ()))

    def state(step: int, converged: bool = False) -> State:
        return State(energy, front, energy.spacing, step, converged, guide.pose, energy.shape)

    yield state(first)
    contour = _Contour(energy, front, guide.node(front))
    for step in range(first + 1, first + settings.max_steps + 1):
        calm = contour.advance()
        changed = calm and settings.new_fronts and contour.open_fronts()
        if calm and not changed and guide.follow(front):
            contour.drive(guide.node(front))
        yield state(step, converged=not contour.awake)
        if not contour.awake:
            return


def converge(energy: Energy, start: Array | State, settings: EvolveSettings | None = None) -> State:
    """The last state of `evolve`."""
    return deque(evolve(energy, start, settings), maxlen=1)[0]


def _first_front(energy: Energy, start: Array | State) -> Floats:
    mask = checked_mask(energy, start.front > 0 if isinstance(start, State) else start)
    front = start.front.copy() if isinstance(start, State) else front_of(mask, energy.spacing)
    if energy.fixed is not None:
        wrong = np.where(mask, energy.fixed < 0, energy.fixed > 0)
        front[wrong] *= -np.inf
        mend_front(lattice(front.shape, energy.spacing), front.reshape(-1))
    return front


class _Contour:
    """A front, moved in place, and the working memory of the loops that move it."""

    def __init__(self, energy: Energy, front: Floats, node: Floats) -> None:
        self.grid = lattice(front.shape, energy.spacing)
        self.faces, self.fixed = faces_of(energy), energy.fixed
        steps = spans(front.shape, energy.spacing)
        # Any faster, and a slanted contour would have to pass two layers of voxels in one sweep.
        self.speed = float(np.sum(np.power(steps, -2.0)) ** -0.5)
        self.stride = max(0.5 * min(steps), float(np.multiply(front.shape, energy.spacing).max()) / STATES_ACROSS)
        size = front.size
        self.motion = Motion(
            phi=front.reshape(-1),
            force=np.empty(size, np.float32),
            turns=np.zeros(size, np.int8),
            flips=np.zeros(size, np.uint8),
            waiting=empty_set(size),
            voxels=np.empty(size, np.uint32),
            crossed=np.empty(size, np.uint8),
            stiffness=np.empty(size, np.float32),
            target=np.empty(size, np.float32),
            around=np.empty(6),
        )
        self.drive(node)

    def drive(self, node: Floats) -> None:
        """Go on under another node potential."""
        self.field = Field(flat(node), self.faces, decide(self.grid, flat(node), self.faces, self.fixed))
        self.spent = np.zeros(node.size, bool)
        self.motion.flips[:] = 0
        self.awake = wake_all(self.grid, self.motion)

    def advance(self) -> bool:
        self.awake, flips = advance(self.grid, self.field, self.motion, self.awake, self.speed, self.stride)
        return not self.awake

    def open_fronts(self) -> bool:
        opened = open_fronts(self.grid, self.field, self.motion.phi, self.spent)
        if opened:
            self.awake = max(wake_all(self.grid, self.motion), 0)
        return opened
