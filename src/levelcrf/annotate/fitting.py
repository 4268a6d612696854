"""Learning one scan from its strokes, in two quick steps.

Unpainted voxels are unknown. The first step asks only what sets the painted voxels apart from the scan at large, and
follows that outward from the strokes: a rough guess. The second learns the outline from the strokes and, as far as
they show no boundary of their own, from the guess.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from levelcrf.annotate.geodesic import geodesic
from levelcrf.annotate.looks import BRIGHTNESS, SURROUNDINGS, Looks
from levelcrf.corrections import SURE, longest_side
from levelcrf.features.filters import smooth
from levelcrf.models.network import Network, fit_network
from levelcrf.volume import Array, Floats, Mask, bounding_box

ROWS = 6000
DAB = 60  # fewer painted voxels than this count for less
OUTLINE = 1.5  # painted boundary, in lengths of the scan, with which the guess is no longer needed
FREE = 0.4  # how far a structure may run from its strokes at no cost, in lengths of the scan
FADE = 0.11  # and how much further for each unit of log-odds
DETOUR = 15.0  # what a path pays on top where it does not look like the structure
VOXELS = (1, 1, 1)

Sample = tuple[Floats, int]


@dataclass(frozen=True, eq=False)
class Fit:
    """What the strokes taught.

    Attributes
    ----------
    remoteness
        On the lattice, for each structure: the log-odds that a voxel loses for being hard to reach from its strokes.
    zone
        On the lattice: where any structure may lie.
    """

    network: Network
    remoteness: Floats
    zone: Mask


def fit_strokes(looks: Looks, painted: Array, structures: int, start: Array | None = None) -> Fit | None:
    """Learn from strokes as `strokes_on` gives them, and from the classes of a starting mask on the lattice.

    There is nothing to learn until some of a structure is known.
    """
    rng = np.random.default_rng(0)
    box = bounding_box(painted >= 0)
    crop, corner = painted[box], [part.start for part in box]
    points = [np.argwhere((crop == k) & looks.scan.reach[box]) + corner for k in range(structures + 1)]
    given = [
        points[0][:0] if start is None or not k else np.argwhere(start == k) * looks.steps
        for k in range(structures + 1)
    ]
    present = [k for k in range(1, structures + 1) if len(points[k]) + len(given[k])]
    if not present:
        return None
    shown = min(_boundary(crop) * looks.unit / (OUTLINE * longest_side(looks.scan)), 1)

    def between(strokes: float, outlines: float) -> float:
        return strokes + shown * (outlines - strokes)

    def mixed(k: int, share: float, trust: float, stand_in: Array) -> list[Sample]:
        """Rows of one class: painted ones as far as they are trusted, and the rest from `stand_in`."""
        trust = trust * min(len(points[k]) / DAB, 1) if len(stand_in) else 1
        pools = ((points[k], trust), (stand_in, 1 - trust))
        return [(looks.rows(_draw(pool, share * part, rng)), k) for pool, part in pools]

    body = np.argwhere(looks.within) * looks.steps
    samples = mixed(0, 0.5, between(0.35, 0.9), body)
    for k in present:
        samples += mixed(k, 0.5 / len(present), 0.5, given[k])
    few = looks.columns(BRIGHTNESS + SURROUNDINGS if shown > 0.5 else BRIGHTNESS)
    rough = _fit([(rows[:, few], k) for rows, k in samples], structures, 0.3, 16, 100, rng)
    odds = np.full((structures, *looks.within.shape), -SURE, np.float32)
    odds[:, looks.within] = log_odds(rough, looks.lattice_rows[:, few])

    remoteness = np.full(odds.shape, 2 * SURE, np.float32)
    for k in present:
        remoteness[k - 1] = _remoteness(looks, odds[k - 1], np.concatenate([points[k], given[k]]))
    odds = smooth(odds - remoteness, 0.7, VOXELS)
    guess = np.where(odds.max(axis=0) > 0, odds.argmax(axis=0) + 1, 0)
    for k, some in enumerate(points):
        guess[looks.on_lattice(some)] = k
    held = (guess if start is None else guess + start) > 0
    zone = (smooth(held, 2, VOXELS) > 0.02) | (smooth(held, 1, VOXELS) > 0.005)

    # Most of the background worth learning from lies round the guess.
    trust, inside = between(0.4, 1), between(0.55, 0.35)
    outside, near = points[0], zone[looks.on_lattice(points[0])]
    samples = []
    for share, among, where in ((0.85, near, zone), (0.15, ~near, ~zone)):
        points[0] = outside[among]
        samples += mixed(0, (1 - inside) * share, trust, np.argwhere(where & looks.within & (guess == 0)) * looks.steps)
    for k in present:
        samples += mixed(k, inside / len(present), trust, np.argwhere(guess == k) * looks.steps)
    return Fit(_fit(samples, structures, between(0.3, 0.08), 32, round(between(160, 320)), rng), remoteness, zone)


def log_odds(network: Network, rows: Floats) -> Floats:
    """Of each structure against the likeliest other class. Shape (structures, rows)."""
    scores = np.ascontiguousarray(network.scores(rows).T)
    odds = [scores[k] - np.delete(scores, k, axis=0).max(axis=0) for k in range(1, len(scores))]
    return np.clip(odds, -SURE, SURE)


def _remoteness(looks: Looks, odds: Floats, points: Array) -> Floats:
    cost = np.where(looks.within, 1 + DETOUR * expit(-odds), np.float32(np.inf))
    distance = geodesic(looks.marked(points), cost, (looks.steps * looks.scan.spacing).tolist()) / longest_side(
        looks.scan
    )
    return ((distance - FREE) / FADE).clip(0, 2 * SURE)


def _boundary(painted: Array) -> int:
    """How many faces lie between voxels painted as different things."""
    painted = painted[bounding_box(painted > 0, 1)]
    pairs = [(rows[1:], rows[:-1]) for rows in (np.moveaxis(painted, axis, 0) for axis in range(3))]
    return sum(np.count_nonzero((one != other) & (np.minimum(one, other) >= 0)) for one, other in pairs)


def _draw(points: Array, share: float, rng: np.random.Generator) -> Array:
    """A slice counts by the root of its number of points, so that a complete one does not drown a stroke."""
    if not len(points):
        return points
    weights = np.bincount(points[:, 0])[points[:, 0]] ** -0.5
    return points[rng.choice(len(points), round(share * ROWS), p=weights / weights.sum())]


def _fit(
    samples: Sequence[Sample], structures: int, noise: float, width: int, steps: int, rng: np.random.Generator
) -> Network:
    """Noise on the features keeps the network from learning a few strokes by heart."""
    rows = np.concatenate([rows for rows, _ in samples])
    rows += noise * rng.standard_normal(rows.shape, np.float32)
    labels = np.concatenate([np.full(len(rows), k) for rows, k in samples])
    return fit_network(rows, labels, np.arange(len(rows)), structures + 1, [width], steps, [0])
