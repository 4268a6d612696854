"""One scan on its way through the cascade of networks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat
from scipy.special import expit

from levelcrf.features.bank import Appearance
from levelcrf.features.context import Context
from levelcrf.features.filters import extremes, smooth
from levelcrf.features.probes import jolts
from levelcrf.features.scan import Example, Scan
from levelcrf.features.shading import unshaded
from levelcrf.models.network import RULED_OUT, Network, against_rivals
from levelcrf.stored import Stored
from levelcrf.volume import Array, Floats, Grid, Mask, Volume, bounding_box

CHUNK = 4096
STRAIGHT = np.eye(3)[None]
FAINT = 0.02  # where the guess nearby is less likely than this, later stages do not look
SURE = 2.0  # log-odds at which a guess is left out of the estimate of shading
MARGIN = 6  # voxels round the open ones that the guess's features are computed on


class Style(Stored):
    """Which features a cascade uses.

    `unit` is the finest working spacing. On `large` scans only the last stage judges every voxel. See `TrainSettings`
    for the rest.
    """

    unit: PositiveFloat
    symmetry: bool
    landmarks: bool
    brain: bool
    large: bool


@dataclass(frozen=True)
class Variety:
    """How far training disturbs each sample, as standard deviations, so that a few patients stand for many.

    `sizes` is that of the logarithm of the structure's own radius.
    """

    degrees: float
    mirror: bool
    zoom: float
    wander: float
    gain: float
    shift: float
    sizes: float

    @classmethod
    def of(cls, examples: Sequence[Example], oriented: bool) -> Variety:
        """Size and position are disturbed as much as the examples differ, and tone more when patients are few."""
        sizes, places = [], []
        for example in examples:
            if len(points := np.argwhere(example.target > 0)):
                sizes.append(np.log(np.linalg.norm(points.std(axis=0) * example.scan.spacing) + 1))
                places.append(example.scan.place(points.mean(axis=0)))
        zoom, wander = float(np.std(sizes)), float(np.std(places, axis=0).max())
        few = 1 / len({example.patient for example in examples})
        return cls(
            degrees=12 if oriented else 60,
            mirror=not oriented,
            zoom=min(max(zoom, 0.1), 0.2),
            wander=max(1.5 * wander, 0.05),
            gain=0.2 + 0.12 * few,
            shift=0.12 + 0.16 * few,
            sizes=min(max(zoom, 0.07), 0.4),
        )


@dataclass(frozen=True)
class Query:
    """Rows of features, in chunks, for the true voxels of a lattice that takes every `step`-th voxel of a scan."""

    shape: tuple[int, ...]
    step: int
    lattice: Mask
    chunks: Iterable[Floats]

    def answer(self, networks: Sequence[Network]) -> Floats:
        """Each structure's log-odds against the likeliest other class, at every voxel."""
        votes = [np.mean([network.scores(rows) for network in networks], axis=0) for rows in self.chunks]
        judged = against_rivals(np.concatenate(votes))
        odds = np.full((len(judged), *self.lattice.shape), RULED_OUT, np.float32)
        odds[:, self.lattice] = judged
        coarse, fine = Grid(self.lattice.shape, np.diag([*[self.step] * 3, 1.0])), Grid(self.shape, np.eye(4))
        return np.stack([Volume(values, coarse).on(fine).data for values in odds])


class Reading:
    """The features of a scan, given the last stage's log-odds `guess`, shape (structures, z, y, x)."""

    def __init__(self, scan: Scan, style: Style, guess: Floats | None = None, earlier: Reading | None = None) -> None:
        self.style, self.guess, self.open = style, guess, scan.reach
        if style.brain and not scan.ct:
            scan, earlier = unshaded(scan, None if guess is None else guess.max(axis=0) > SURE), None
        self.scan = scan
        self.looks: Appearance = (
            earlier.looks if earlier else Appearance(scan, style.unit, style.symmetry, style.landmarks)
        )
        self.context = None
        if guess is not None:
            chance = expit(guess).sum(axis=0)
            near = smooth(chance, 2 * style.unit, scan.spacing)
            self.open = self.open & (np.maximum(near, chance) >= FAINT * min(1, 2 * near.max()))
            box = bounding_box(self.open, np.ceil(MARGIN * style.unit / np.array(scan.spacing)).astype(int).tolist())
            self._corner = np.array([span.start for span in box])
            self.context = Context(scan.crop(box), style.unit, guess[:, *box])

    def names(self) -> list[str]:
        """What each column of the rows was made from."""
        banks = [bank for bank in (self.looks, self.context) if bank]
        return [bank.names[index] for bank in banks for index in bank.columns]

    def query(self, rough: bool = False) -> Query:
        """The voxels that the next stage must judge. With `rough`, and in the first stage, every other one."""
        step = 2 if rough or self.guess is None else 1
        lattice = self.open[::step, ::step, ::step]
        points = np.argwhere(lattice) * step
        chunks = (self._rows(points[at : at + CHUNK]) for at in range(0, max(len(points), 1), CHUNK))
        return Query(self.open.shape, step, lattice, chunks)

    def sample(self, target: Array, count: int, variety: Variety, rng: np.random.Generator) -> tuple[Floats, Array]:
        """Rows to train on, and their classes."""
        points = np.transpose(np.unravel_index(np.sort(self._draw(target, count, rng)), target.shape))
        return self._rows(points, variety, rng), target[*points.T]

    def _draw(self, target: Array, count: int, rng: np.random.Generator) -> Array:
        inside = target > 0
        if self.guess is None:  # the first stage must miss nothing, so it sees more than its share of the structure
            outside = (target == 0) & self.open
            beside = extremes(inside, 4 * self.style.unit, self.scan.spacing)[1] & outside
            pools = [(np.flatnonzero(inside), 0.2), (np.flatnonzero(beside), 0.25), (np.flatnonzero(outside), 0.55)]
            return np.concatenate([rng.choice(pool, int(count * share) * bool(len(pool))) for pool, share in pools])
        pool = np.flatnonzero(self.open & (target >= 0))
        chance = expit(self.guess.max(axis=0).ravel()[pool].astype(float))
        doubt = 0.05 + chance * (1 - chance)
        return rng.choice(pool, count, p=doubt / doubt.sum()) if len(pool) else pool

    def _rows(self, points: Array, variety: Variety | None = None, rng: np.random.Generator | None = None) -> Floats:
        views, planar = STRAIGHT, self.scan.grid.planar
        if variety and rng:
            views = jolts(rng, 128, planar, variety.degrees, variety.zoom, variety.mirror)
        looks, place = self.looks.rows(points, views), self.scan.place(points)
        if variety and rng:
            self.looks.tint(looks, variety.gain, variety.shift, rng)
            place[:, int(planar) :] += rng.normal(0, variety.wander, (len(points), 3 - planar))
        columns = [looks]
        if self.context:
            columns.append(self.context.rows(points - self._corner, views))
        if self.style.landmarks:
            columns.append(place)
        return np.concatenate([*columns, self.looks.ranked(looks)], axis=1, dtype=np.float32)
