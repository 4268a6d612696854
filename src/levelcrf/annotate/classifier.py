"""Learning one scan from its strokes, in two quick steps.

Unpainted voxels are unknown. The first step asks only what sets the painted voxels apart from the scan at large, and
follows that outward from the strokes: a rough guess. The second learns the outline from the strokes and, as far as
they show no boundary of their own, from the guess.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from levelcrf.annotate.feature_stack import BRIGHTNESS, SURROUNDINGS, FeatureStack
from levelcrf.core.volume import Array, Floats, Mask, bounding_box
from levelcrf.filters.gaussian import gaussian
from levelcrf.filters.geodesic import geodesic
from levelcrf.interactive.corrections import SURE, longest_side
from levelcrf.models.neural.mlp import MLP, fit_mlp, one_vs_best_logits

ROWS = 6000
DAB = 60  # fewer painted voxels than this count for less
OUTLINE = 1.5  # painted boundary, in lengths of the scan, with which the guess is no longer needed
FREE = 0.4  # how far a structure may run from its strokes at no cost, in lengths of the scan
FADE = 0.11  # and how much further for each unit of logits
DETOUR = 15.0  # what a path pays on top where it does not look like the structure
VOXELS = (1, 1, 1)

Sample = tuple[Floats, int]


@dataclass(frozen=True, eq=False)
class Fit:
    """What the strokes taught.

    Attributes
    ----------
    remoteness
        On the lattice, for each structure: the logits that a voxel loses for being hard to reach from its strokes.
    zone
        On the lattice: where any structure may lie.
    """

    network: MLP
    remoteness: Floats
    zone: Mask


def fit_scribbles(stack: FeatureStack, painted: Array, structures: int, start: Array | None = None) -> Fit | None:
    """Learn from strokes as `scribbles_on` gives them, and from the classes of a starting mask on the lattice.

    There is nothing to learn until some of a structure is known.
    """
    start = np.zeros(stack.within.shape, np.uint8) if start is None else start
    known = _Known(stack, painted, structures, start)
    if not known.present:
        return None
    guess, remoteness = known.guess()
    held = (guess > 0) | (start > 0)
    zone = (gaussian(held, 2, VOXELS) > 0.02) | (gaussian(held, 1, VOXELS) > 0.005)  # a margin, even round one voxel
    return Fit(known.outline(guess, zone), remoteness, zone)


class _Known:
    """The painted points of each class, and the two steps that learn from them."""

    def __init__(self, stack: FeatureStack, painted: Array, structures: int, start: Array) -> None:
        self.stack, self.structures, self.rng = stack, structures, np.random.default_rng(0)
        box = bounding_box(painted >= 0)
        crop, corner = painted[box], [part.start for part in box]
        self.points = [np.argwhere((crop == k) & stack.scan.roi[box]) + corner for k in range(structures + 1)]
        self.given = {k: self.where(start == k) for k in range(1, structures + 1)}
        self.present = [k for k, given in self.given.items() if len(self.points[k]) + len(given)]
        self.shown = min(_boundary(crop) * stack.unit / (OUTLINE * longest_side(stack.scan)), 1)

    def guess(self) -> tuple[Array, Floats]:
        """The class of each voxel of the lattice, and its remoteness from each structure."""
        stack = self.stack
        samples = self.mixed(0, 0.5, self.points[0], self.between(0.35, 0.9), self.where(stack.within))
        for k in self.present:
            samples += self.mixed(k, 0.5 / len(self.present), self.points[k], 0.5, self.given[k])
        few = stack.columns(BRIGHTNESS + SURROUNDINGS if self.shown > 0.5 else BRIGHTNESS)
        network = self.fit([(rows[:, few], k) for rows, k in samples], noise=0.3, width=16, steps=100)
        logits = np.full((self.structures, *stack.within.shape), -SURE, np.float32)
        logits[:, stack.within] = predict_logits(network, stack.lattice_rows[:, few])
        remoteness = np.full(logits.shape, 2 * SURE, np.float32)
        for k in self.present:
            remoteness[k - 1] = _remoteness(stack, logits[k - 1], np.concatenate([self.points[k], self.given[k]]))
        logits = gaussian(logits - remoteness, 0.7, VOXELS)
        guess = np.where(logits.max(axis=0) > 0, logits.argmax(axis=0) + 1, 0)
        for k, points in enumerate(self.points):
            guess[stack.on_lattice(points)] = k
        return guess, remoteness

    def outline(self, guess: Array, zone: Mask) -> MLP:
        """Learn from every feature. Most of the background worth learning from lies in the zone round the guess."""
        trust, inside = self.between(0.4, 1), self.between(0.55, 0.35)
        outside, samples = self.points[0], []
        for share, part in ((0.85, zone), (0.15, ~zone)):
            guessed = self.where(part & self.stack.within & (guess == 0))
            samples += self.mixed(
                0, (1 - inside) * share, outside[part[self.stack.on_lattice(outside)]], trust, guessed
            )
        for k in self.present:
            samples += self.mixed(k, inside / len(self.present), self.points[k], trust, self.where(guess == k))
        return self.fit(samples, noise=self.between(0.3, 0.08), width=32, steps=round(self.between(160, 320)))

    def between(self, strokes: float, outlines: float) -> float:
        """A setting that moves from what suits bare strokes to what suits outlines, as more boundary is painted."""
        return strokes + self.shown * (outlines - strokes)

    def where(self, marks: Mask) -> Array:
        return np.argwhere(marks) * self.stack.steps

    def mixed(self, k: int, share: float, painted: Array, trust: float, stand_in: Array) -> list[Sample]:
        """A share of the rows for one class: painted ones as far as they are trusted, and the rest from `stand_in`."""
        trust = trust * min(len(painted) / DAB, 1) if len(stand_in) else 1
        pools = ((painted, trust), (stand_in, 1 - trust))
        return [(self.stack.rows(_draw(pool, share * part, self.rng)), k) for pool, part in pools]

    def fit(self, samples: Sequence[Sample], noise: float, width: int, steps: int) -> MLP:
        """Noise on the features keeps the network from learning a few strokes by heart."""
        rows = np.concatenate([rows for rows, _ in samples])
        rows += noise * self.rng.standard_normal(rows.shape, np.float32)
        labels = np.concatenate([np.full(len(rows), k) for rows, k in samples])
        return fit_mlp(rows, labels, np.arange(len(rows)), [width, self.structures + 1], steps, [0])


def predict_logits(network: MLP, rows: Floats) -> Floats:
    """Of each structure against the likeliest other class. Shape (structures, rows)."""
    return one_vs_best_logits(network.scores(rows).T).clip(-SURE, SURE)


def _remoteness(stack: FeatureStack, logits: Floats, points: Array) -> Floats:
    cost = np.where(stack.within, 1 + DETOUR * expit(-logits), np.float32(np.inf))
    distance = geodesic(stack.marked(points), cost, (stack.steps * stack.scan.spacing).tolist()) / longest_side(
        stack.scan
    )
    return ((distance - FREE) / FADE).clip(0, 2 * SURE)


def _boundary(painted: Array) -> int:
    """How many faces lie between voxels painted as different things."""
    painted = painted[bounding_box(painted > 0, 1)]
    pairs = [(rows[1:], rows[:-1]) for rows in (np.moveaxis(painted, axis, 0) for axis in range(3))]
    return sum(int(np.count_nonzero((one != other) & (np.minimum(one, other) >= 0))) for one, other in pairs)


def _draw(points: Array, share: float, rng: np.random.Generator) -> Array:
    """A slice counts by the root of its number of points, so that a complete one does not drown a stroke."""
    if not len(points):
        return points
    weights = np.bincount(points[:, 0])[points[:, 0]] ** -0.5
    return points[rng.choice(len(points), round(share * ROWS), p=weights / weights.sum())]
