"""The level set of Cobzas and Schmidt (2009), Eq. 8 and 9, as an iterator of states."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from levelcrf.core.energy import Energy
from levelcrf.core.volume import Array, Floats
from levelcrf.settings import EvolveSettings
from levelcrf.solvers._kernels.lattice import faces_of, flat, include_around, lattice, listed
from levelcrf.solvers._kernels.nucleation import nucleate
from levelcrf.solvers._kernels.persistency import decide
from levelcrf.solvers._kernels.sparse_field import Field, advance, motion_of, renew_front
from levelcrf.solvers.distance import band, change_sides, front_of, spans
from levelcrf.solvers.scoring import checked_mask
from levelcrf.solvers.state import State
from levelcrf.solvers.topology import surplus

__all__ = ["band", "converge", "evolve"]

STATES_ACROSS = 160  # a contour at top speed crosses a large grid in about this many states
SWEEPS = 16  # from one state to the next, at most, while much of the contour moves
CALM = 0.05  # once only this share of a contour moves, the rest need not wait for it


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
    placed, pose = (start.placed, start.pose) if isinstance(start, State) else (None, None)
    tracker = energy.shape and energy.shape.tracker(energy, placed, pose)

    def state(step: int, converged: bool = False) -> State:
        return State(energy, front, energy.spacing, step, converged, tracker.pose if tracker else None, energy.shape)

    yield state(first)
    contour = _Contour(energy, front, tracker.node(front) if tracker else energy.node)
    for step in range(first + 1, first + settings.max_steps + 1):
        calm = contour.advance()
        changed = calm and settings.new_fronts and contour.open_fronts()
        if calm and tracker and tracker.follow(front):
            contour.drive(tracker.node(front))
            changed = True
        converged = not contour.moving and not changed
        if converged and energy.pieces:
            change_sides(contour.grid, front.reshape(-1), listed(surplus(energy, front > 0)))
        yield state(step, converged)
        if converged:
            return


def converge(energy: Energy, start: Array | State, settings: EvolveSettings | None = None) -> State:
    """The last state of `evolve`."""
    return deque(evolve(energy, start, settings), maxlen=1)[0]


def _first_front(energy: Energy, start: Array | State) -> Floats:
    mask = checked_mask(energy, start.front > 0 if isinstance(start, State) else start)
    front = start.front.copy() if isinstance(start, State) else front_of(mask, energy.spacing)
    if energy.fixed is not None:
        wrong = np.where(mask, energy.fixed < 0, energy.fixed > 0)
        change_sides(lattice(front.shape, energy.spacing), front.reshape(-1), listed(wrong))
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
        self.motion = motion_of(front.reshape(-1))
        self.awake = (0, 0)  # fast voxels and curved ones
        self.most_awake = 0
        self.stirred = 0  # the most awake since the last waking; 0 once calm
        self.searched = False  # whether the mask, as it now is, has been searched for new fronts
        self.drive(node)

    @property
    def moving(self) -> bool:
        return any(self.awake)

    def drive(self, node: Floats) -> None:
        """Go on under another node potential."""
        self.field = Field(flat(node), self.faces, decide(self.grid, node, self.faces, self.fixed, boxes=True))
        self.spent = np.zeros(node.size, bool)
        self._wake(listed(np.isfinite(self.motion.phi)))

    def advance(self) -> bool:
        """Move on by one state, and say whether the contour has just become calm or come to rest."""
        # The last few voxels to settle get more sweeps, or a run would end in many states that look alike.
        self.most_awake = max(self.most_awake, sum(self.awake))
        sweeps = int(SWEEPS * np.clip(self.most_awake / (4 * sum(self.awake) + 1), 1, 32))
        *awake, flips = advance(self.grid, self.field, self.motion, *self.awake, self.speed, self.stride, sweeps)
        self.awake = awake[0], awake[1]
        self.searched &= not flips
        self.stirred = max(self.stirred, sum(awake)) if self.stirred else 0
        if sum(awake) > CALM * self.stirred:
            return False
        self.stirred = 0
        return True

    def open_fronts(self) -> bool:
        """Open the islands and holes that lower the energy, and say whether there were any."""
        if self.searched:
            return False
        found = nucleate(self.grid, self.field, self.motion.phi, self.spent)
        self.searched = True
        if found.size:
            self._wake(change_sides(self.grid, self.motion.phi, found))
        return bool(found.size)

    def _wake(self, voxels: Array) -> None:
        self.motion.turns[voxels] = self.motion.flips[voxels] = 0
        for listing in (voxels, self.motion.fast[: self.awake[0]], self.motion.curved[: self.awake[1]]):
            include_around(self.grid, self.motion.waiting, listing)
        self.awake = renew_front(self.grid, self.field, self.motion)
        self.stirred = sum(self.awake)
        self.searched = False
