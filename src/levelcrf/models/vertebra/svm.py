"""A support vector machine with an RBF kernel. scikit-learn trains it; using it takes only arrays."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np

from levelcrf.core.stored import Stored, StoredArray
from levelcrf.core.volume import Array, Floats, Mask

GAMMAS = (0.5, 1.0, 2.0)  # for rows whose variances add up to 1
PENALTIES = (1.0, 3.0, 10.0)


class Svm(Stored):
    """`weights · exp(-gamma |row - vectors|²) + offset` is positive inside."""

    vectors: StoredArray
    weights: StoredArray
    offset: float
    gamma: float

    @classmethod
    def fit(cls, rows: Floats, inside: Mask, gamma: float, penalty: float) -> Svm:
        support, weights, offset = _solve(np.exp(-gamma * squared_distances(rows, rows)), inside, penalty)
        return cls(vectors=rows[support], weights=weights.astype(np.float32), offset=offset, gamma=gamma)

    def values(self, rows: Floats) -> Floats:
        kernel = squared_distances(rows, self.vectors)
        kernel *= -self.gamma
        return np.exp(kernel, out=kernel) @ self.weights + self.offset

    def calibrated(self, slope: float, intercept: float) -> Svm:
        """With Platt's line folded in, so that its values are logits."""
        return self.model_copy(update={"weights": self.weights * slope, "offset": self.offset * slope + intercept})


def squared_distances(rows: Array, others: Array) -> Array:
    distances = rows @ (-2 * others).T
    distances += (rows * rows).sum(axis=1)[:, None]
    distances += (others * others).sum(axis=1)
    return distances


def choose_kernel(rows: Floats, inside: Mask, splits: Sequence[tuple[Mask, Mask]]) -> tuple[float, float]:
    """The gamma and penalty with the fewest mistakes, over pairs of rows to learn from and rows to try."""
    distances = squared_distances(rows, rows)
    mistakes = dict.fromkeys(product(GAMMAS, PENALTIES), 0)
    for gamma, (seen_folds, tried) in product(GAMMAS, splits):
        among, across = (np.exp(-gamma * distances[some][:, seen_folds]) for some in (seen_folds, tried))
        for penalty in PENALTIES:
            support, weights, offset = _solve(among, inside[seen_folds], penalty)
            mistakes[gamma, penalty] += int(((across[:, support] @ weights + offset > 0) != inside[tried]).sum())
    return min(mistakes, key=mistakes.__getitem__)


def platt(values: Array, inside: Mask) -> tuple[float, float]:
    """The slope and intercept that turn held-out values into logits."""
    from sklearn.linear_model import LogisticRegression  # slow to import, and segmenting does without it

    # A sure row of each class keeps the fit defined when a small structure wins no superpixel.
    line = LogisticRegression().fit(np.r_[values, -1, 1][:, None], np.r_[inside, False, True])
    return line.coef_.item(), line.intercept_.item()


def _solve(kernel: Array, inside: Mask, penalty: float) -> tuple[Array, Array, float]:
    """Which rows are support vectors, their signed weights, and the offset."""
    from sklearn.svm import SVC

    if inside.all() or not inside.any():
        return np.zeros(0, int), np.zeros(0), 1.0 if inside.any() else -1.0
    machine = SVC(C=penalty, kernel="precomputed", tol=0.01).fit(kernel, inside)
    return machine.support_, machine.dual_coef_[0], machine.intercept_.item()
