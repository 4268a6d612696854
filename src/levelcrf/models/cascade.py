"""The default model: a CRF whose node potential comes from a cascade of small networks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, Self

import numpy as np
from scipy import ndimage
from scipy.special import expit, softmax

from levelcrf.features.bank import Bank, appearance, position, tones
from levelcrf.features.context import Context
from levelcrf.features.probes import jolts
from levelcrf.features.scan import Example, Scan
from levelcrf.models.learner import HeldOut, Learner, Weights, bounded, fold_of, others
from levelcrf.models.network import Network, fit_network
from levelcrf.models.pseudolikelihood import ROWS, Rows, edge_weights, fit_weights
from levelcrf.scene import Evidence
from levelcrf.settings import TrainSettings
from levelcrf.stored import StoredArray
from levelcrf.volume import Array, Floats
from levelcrf.work import Progress, in_parallel, part

P = dict(stages=2, samples=100_000, steps=600, hidden=(64, 32), degrees=10, zoom=0.12, mirror=False, gain=0.15, shift=0.1, wander=0.05, floor=0.02, hook=None, copies=0, contrast=.4, field=.4, stop=False)
CHUNK = 8192
STRAIGHT = np.eye(3)[None]
RULED_OUT = -8.0


class Reading:
    """One scan on its way through the cascade."""

    def __init__(self, scan: Scan, unit: float, symmetry: bool, scores: Floats | None = None) -> None:
        self.scan, self.unit = scan, unit
        self.bank = appearance(scan, unit, symmetry)
        self.adopt(scores)

    def adopt(self, scores: Floats | None) -> None:
        self.scores = scores
        self.context = None
        self.open = self.scan.reach
        if scores is not None:
            chances = expit(scores)
            self.context = Context(self.scan, self.unit, chances)
            near = self.context.bank.maps[2]
            self.open = self.scan.reach & (np.maximum(near, chances.sum(axis=0)) > P["floor"] * min(1, 2 * near.max()))

    def rows(self, points: Array, views: Array = STRAIGHT, rng: np.random.Generator | None = None) -> Floats:
        looks, place = self.bank.rows(points, views), position(self.scan, points)
        if rng is not None:
            channel = np.array([next((c for c, n in enumerate(self.scan.names) if name.startswith(n + " at")), -1) for name in self.bank.names])[self.bank.which]
            plain = np.array(["," not in name for name in self.bank.names])[self.bank.which]
            count = len(self.scan.names)
            gain = np.c_[np.exp(rng.normal(0, P["gain"], (len(points), count))), np.ones(len(points))].astype(np.float32)
            shift = np.c_[rng.normal(0, P["shift"], (len(points), count)), np.zeros(len(points))].astype(np.float32)
            looks = looks * gain[:, channel] + shift[:, channel] * plain
            place += rng.normal(0, P["wander"], place.shape) * (np.array(self.scan.grid.shape) > 1)
        from levelcrf.features import bank
        if bank.RANK:
            looks = np.c_[looks, self.bank.ranked(looks)]
        return np.concatenate([looks, place, *([self.context.rows(points, views)] if self.context else [])], axis=1)

    def advance(self, networks: Sequence[Network]) -> Floats:
        first = self.scores is None
        step = 2 if first else 1
        lattice = self.open[::step, ::step, ::step]
        points = np.argwhere(lattice) * step
        found = [
            np.mean([network.scores(rows) for network in networks], axis=0)
            for rows in (self.rows(points[at : at + CHUNK]) for at in range(0, max(len(points), 1), CHUNK))
        ]
        classes = np.concatenate(found).T
        scores = np.full((len(classes) - 1, *lattice.shape), RULED_OUT, np.float32)
        for k in range(1, len(classes)):
            scores[k - 1][lattice] = classes[k] - np.delete(classes, k, axis=0).max(axis=0)
        if first:
            from levelcrf.volume import Grid, Volume
            coarse = Grid(lattice.shape, np.diag([2.0, 2, 2, 1]))
            scores = np.stack([Volume(s, coarse).on(Grid(self.open.shape, np.eye(4))).data for s in scores])
        return scores

    def draw(self, target: Array, count: int, rng: np.random.Generator) -> tuple[Floats, Array]:
        known = target >= 0
        if self.scores is None:
            inside = target > 0
            near = ndimage.maximum_filter(inside, 9) & ~inside
            pools = [(inside, 0.2), (near & self.open & known, 0.25), (~inside & self.open & known, 0.55)]
            flat = np.concatenate([rng.choice(np.flatnonzero(pool), int(count * share)) for pool, share in pools if pool.any()])
        else:
            pool = np.flatnonzero((self.open | (target > 0)) & known)
            chance = expit(self.scores.max(axis=0).ravel()[pool])
            odds = 0.05 + chance * (1 - chance)
            flat = rng.choice(pool, count, p=odds / odds.sum(dtype=float)) if len(pool) else pool
        points = np.transpose(np.unravel_index(np.sort(flat), target.shape))
        views = jolts(rng, 64, self.scan.grid.planar, P["degrees"], P["zoom"], P["mirror"])
        return self.rows(points, views, rng), target[*points.T]


def variant(example, rng):
    from dataclasses import replace
    from levelcrf.features.filters import smooth
    scan = example.scan
    image = scan.image.copy()
    lesion = smooth(example.target > 0, min(scan.spacing[1:]) * .7, scan.spacing)
    for c in image:
        field = ndimage.zoom(rng.normal(0, P["field"], (3, 3, 3)), np.array(c.shape) / 3, order=1).astype(np.float32)
        air = c.min()
        c *= np.where(c > 0, 1 + lesion * np.float32(np.exp(rng.normal(0, P["contrast"])) - 1), 1)
        c += field * (c - air) / max(-air, 1) 
        c -= np.median(c[scan.body]) - np.median(scan.image[0][scan.body]) * 0
        c *= np.float32(np.exp(rng.normal(0, .15)))
    return replace(example, scan=replace(scan, image=image))


class Cascade(Learner):
    kind: Literal["cascade"] = "cascade"
    unit: float
    symmetry: bool
    stages: tuple[tuple[Network, ...], ...]
    v: StoredArray

    @classmethod
    def fit(cls, examples, structures, folds, settings, progress):
        unit = min(min(examples[0].scan.spacing[1:]), examples[0].scan.spacing[0] if not examples[0].scan.grid.planar else 1e9)
        n = len(examples)
        examples = [*examples, *(variant(e, np.random.default_rng([r, i])) for r in range(P["copies"]) for i, e in enumerate(examples))]
        folds = [[i + r * n for i in fold for r in range(P["copies"] + 1)] for fold in folds]
        home = fold_of(folds)
        scores = [None] * len(examples)
        stages = []
        for stage in range(P["stages"] + 1):
            def visit(index):
                example = examples[index]
                reading = Reading(example.scan, unit, settings.symmetry, scores[index])
                if stages:
                    scores[index] = reading.advance([stages[-1][home[index]]])
                if stage < P["stages"]:
                    reading.adopt(scores[index])
                    return reading.draw(example.target, P["samples"] // len(examples), np.random.default_rng([settings.seed, stage, index]))
            drawn = in_parallel(visit, range(len(examples)), part(progress, stage / 4, (stage + .5) / 4), "Computing features")
            if P["hook"] and stages:
                P["hook"](stage, scores)
            if stage == P["stages"]:
                break
            rows, labels = np.concatenate([d[0] for d in drawn]), np.concatenate([d[1] for d in drawn])
            owner = np.repeat(np.arange(len(examples)), [len(d[1]) for d in drawn])
            del drawn
            stages.append(tuple(in_parallel(lambda job: fit_network(rows, labels, np.flatnonzero(np.isin(owner, job[1])), structures + 1, P["hidden"], P["steps"], [settings.seed, stage, job[0]]), enumerate(others(folds)), part(progress, (stage + .5) / 4, (stage + 1) / 4), "Learning")))
        if P['stop']:
            return
        v = []
        for k in range(structures):
            samples = [
                Rows.sample(s[k][None], _edge_features(e.scan, s[k]), e.target == k + 1, (e.target >= 0) & e.scan.reach, e.scan.spacing, ROWS // len(examples), np.random.default_rng(settings.seed))
                for e, s in zip(examples, scores, strict=True)
            ]
            v.append(fit_weights(samples)[1])
        self = cls(unit=unit, symmetry=settings.symmetry, stages=tuple(stages), v=np.array(v, np.float32))
        return self, lambda index: self._evidence(examples[index].scan, scores[index])

    def evidence(self, scan: Scan) -> list[Evidence]:
        reading = Reading(scan, self.unit, self.symmetry)
        for networks in self.stages[:-1]:
            reading.adopt(reading.advance(networks))
        return self._evidence(scan, reading.advance(self.stages[-1]))

    def _evidence(self, scan: Scan, scores: Floats) -> list[Evidence]:
        return [
            Evidence(bounded(node, scan), edge_weights(_edge_features(scan, node), v, scan.spacing))
            for node, v in zip(scores, self.v, strict=True)
        ]

    def weights(self, channels: Sequence[str]) -> list[Weights]:
        return [Weights({}, dict(zip([*channels, "node potential"], v, strict=True))) for v in self.v.tolist()]

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        bank = appearance(scan, self.unit, self.symmetry)
        return {name: partial(np.array, values) for name, values in zip(bank.names, bank.maps, strict=True)}


def _edge_features(scan: Scan, node: Floats) -> Floats:
    return np.concatenate([4 * tones(scan), 8 * expit(node)[None]])
