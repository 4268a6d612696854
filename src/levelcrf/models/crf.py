"""The associative CRF of Cobzas and Schmidt (2009): the edge features of Eq. 6, and the training of Eq. 5 and 7."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from levelcrf.core.energy import next_along
from levelcrf.core.volume import Array, Floats, Mask

ROWS = 60_000  # over all scans
RIDGE = 1e-7  # only enough to keep the weights finite when the classes are separable


def edge_feature(one: Array, other: Array, step: float) -> Array:
    """Eq. 6 for features `step` millimetres apart, which makes it Eq. 8's 1 / (1 + |∇f|)."""
    return 1 / (1 + np.abs(one - other) / np.float32(step))


def edge_weights(features: Floats, v: Array, spacing: Sequence[float]) -> tuple[Floats, ...]:
    """v · f_ij from each voxel to the next along each axis. `features` has shape (k, z, y, x)."""
    edges = tuple(np.zeros(features.shape[1:], np.float32) for _ in spacing)
    for feature, weight in zip(features, v.tolist(), strict=True):
        for axis, step in enumerate(spacing if weight else ()):
            edges[axis][...] += weight * edge_feature(feature, next_along(feature, axis), step)
    return edges


@dataclass(frozen=True)
class PseudoLikelihoodSamples:
    """Sampled voxels, each standing for `weight` others. `neighbour_term` is Σ_j (2y_j − 1) f_ij over known neighbours.

    `boundary` counts the scan's voxels that touch one known to be of the other class.
    """

    node: Array
    neighbour_term: Array
    inside: Mask
    weight: Array
    boundary: int

    @classmethod
    def sample(
        cls,
        node: Floats,
        edge: Floats,
        inside: Mask,
        known: Mask,
        spacing: Sequence[float],
        count: int,
        rng: np.random.Generator,
    ) -> PseudoLikelihoodSamples:
        """Draw evenly from the boundary, the inside and the outside, and weight them back to their true shares."""
        sign = np.pad(np.where(known, np.where(inside, 1, -1), 0).astype(np.int8), 1)
        here = sign[1:-1, 1:-1, 1:-1]
        moves = [(axis, way) for axis in range(3) if inside.shape[axis] > 1 for way in (-1, 1)]
        beside = [np.roll(sign, -way, axis)[1:-1, 1:-1, 1:-1] for axis, way in moves]
        boundary = np.any([here * other < 0 for other in beside], axis=0)
        strata = [np.flatnonzero(part) for part in (boundary, (here > 0) & ~boundary, (here < 0) & ~boundary)]
        drawn = [rng.choice(stratum, min(len(stratum), count // 3), replace=False) for stratum in strata]
        weight = [np.full(len(some), len(all_) / max(len(some), 1)) for some, all_ in zip(drawn, strata, strict=True)]
        at: Any = np.unravel_index(np.concatenate(drawn), inside.shape)
        neighbour_term = np.zeros((len(edge), len(at[0])))
        for (axis, way), other in zip(moves, beside, strict=True):
            there = list(at)
            there[axis] = (at[axis] + way).clip(0, inside.shape[axis] - 1)
            # A face's area over a voxel's volume turns an edge weight into logits.
            neighbour_term += other[at] * edge_feature(edge[:, *at], edge[:, *there], spacing[axis]) / spacing[axis]
        return cls(node[:, *at].T, neighbour_term.T, inside[at], np.concatenate(weight), len(strata[0]))


def fit_weights(samples: Sequence[PseudoLikelihoodSamples]) -> tuple[Array, Array]:
    """Maximise the pseudo-likelihood under v ≥ 0. Returns w, whose last entry is the bias, and v."""
    from scipy.optimize import minimize  # slow to import

    design = np.concatenate([np.c_[rows.node, np.ones(len(rows.node)), rows.neighbour_term] for rows in samples])
    inside = np.concatenate([rows.inside for rows in samples])
    weight = np.concatenate([rows.weight for rows in samples])
    nodes = samples[0].node.shape[1] + 1
    best = minimize(
        loss,
        np.zeros(design.shape[1]),
        args=(design, inside, weight / weight.sum()),
        jac=True,
        method="L-BFGS-B",
        bounds=[(None if column < nodes else 0, None) for column in range(design.shape[1])],
        options={"maxiter": 200, "ftol": 1e-10, "gtol": 1e-7},
    ).x
    return best[:nodes], best[nodes:]


def loss(weights: Array, design: Array, inside: Mask, share: Array) -> tuple[float, Array]:
    """The mean negative log pseudo-likelihood, and its gradient."""
    logits = design @ weights
    value = share @ np.logaddexp(0, np.where(inside, -logits, logits)) + RIDGE * weights @ weights
    return value, (share * (expit(logits) - inside)) @ design + 2 * RIDGE * weights
