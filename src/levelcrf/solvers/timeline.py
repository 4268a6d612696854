"""The states of a run, kept small, to scrub through and to go on from."""

from dataclasses import dataclass, replace

import numpy as np

from levelcrf.core.volume import Array, Floats
from levelcrf.solvers.state import State

OVERHEAD = 2000  # bytes of Python objects for each state, generously


@dataclass(frozen=True)
class _Kept:
    """A state as runs of voxels that are outside, on the front or inside, with Φ for those on the front."""

    bare: State
    shape: tuple[int, ...]
    lengths: Array
    sides: Array
    values: Floats

    @property
    def nbytes(self) -> int:
        return self.lengths.nbytes + self.sides.nbytes + self.values.nbytes + OVERHEAD


class Timeline:
    """A sequence of states in bounded memory. Each comes back exactly as it went in.

    When they outgrow `max_bytes`, states are dropped from where they lie closest together, and later positions move
    down. The first and the last always stay. No energy is kept, so a state's `terms` are worked out as it is added.
    """

    def __init__(self, max_bytes: int = 128 * 2**20) -> None:
        self.max_bytes = max_bytes
        self._kept: list[_Kept] = []

    def __len__(self) -> int:
        return len(self._kept)

    @property
    def nbytes(self) -> int:
        return sum(kept.nbytes for kept in self._kept)

    @property
    def steps(self) -> list[int]:
        """The step at each position."""
        return [kept.bare.step for kept in self._kept]

    def append(self, state: State) -> None:
        front = state.front.ravel()
        sides = (front == np.inf).view(np.int8) - (front == -np.inf).view(np.int8)
        starts = np.r_[0, np.flatnonzero(sides[1:] != sides[:-1]) + 1]
        lengths = np.diff(starts, append=front.size).astype(np.uint32)
        bare = replace(state, energy=None, front=np.empty(0, np.float32), scored=state.terms)
        self._kept.append(_Kept(bare, state.front.shape, lengths, sides[starts], front[sides == 0]))
        while len(self) > 2 and self.nbytes > self.max_bytes:
            steps = np.array(self.steps)
            del self._kept[1 + int(np.argmin(steps[2:] - steps[:-2]))]

    def truncate(self, position: int) -> None:
        """Forget the states after this position."""
        del self._kept[range(len(self))[position] + 1 :]

    def __getitem__(self, position: int) -> State:
        kept = self._kept[position]
        front = np.repeat(np.array([0, np.inf, -np.inf], np.float32)[kept.sides], kept.lengths)
        front[front == 0] = kept.values
        return replace(kept.bare, front=front.reshape(kept.shape))
