"""Large-margin nearest neighbours (Weinberger and Saul): a distance under which classes keep to themselves."""

import numpy as np

from levelcrf.core.volume import Array, Floats
from levelcrf.models.vertebra.svm import squared_distances

RANK = 16
NEIGHBOURS = 3
STEPS = 20  # stopping early is what keeps 196 x RANK numbers from fitting the noise


def learn_metric(rows: Floats, labels: Array) -> Floats:
    """A matrix with a row for each feature. The distance between two rows is that between their products with it."""
    from scipy.optimize import minimize  # slow to import

    same = labels[:, None] == labels
    distances = np.where(same, squared_distances(rows, rows), np.inf)
    np.fill_diagonal(distances, np.inf)
    nearest = distances.argsort(axis=1)[:, :NEIGHBOURS]
    # A row with too few of its kind stands in for the missing ones, at no distance.
    targets = np.where(np.take_along_axis(distances, nearest, 1) < np.inf, nearest, np.arange(len(rows))[:, None])
    start = 3 * np.linalg.eigh(np.cov(rows.T, bias=True))[1][:, -RANK:]
    best = minimize(loss, start.ravel(), (rows, targets, ~same), "L-BFGS-B", jac=True, options={"maxiter": STEPS})
    return best.x.reshape(start.shape).astype(np.float32)


def loss(matrix: Array, rows: Array, targets: Array, differ: Array) -> tuple[float, Array]:
    """The pull of each row's targets, plus the hinge on each row of another class that is not a unit farther off.

    Returns the mean over the rows, and its gradient.
    """
    placed = rows @ matrix.reshape(rows.shape[1], -1).astype(rows.dtype)
    distances = squared_distances(placed, placed)
    own = np.take_along_axis(distances, targets, 1)
    row, impostor = np.nonzero(differ & (distances < own.max(axis=1, keepdims=True) + 1))
    hinges = np.maximum(1 + own[row] - distances[row, impostor][:, None], 0)
    # How often each squared distance enters the loss, which gives the gradient as a graph Laplacian.
    uses = np.zeros_like(distances)
    uses[row, impostor] = -np.count_nonzero(hinges, axis=1)
    for target, hinge in zip(targets.T, hinges.T, strict=True):
        uses[np.arange(len(rows)), target] += 1 + np.bincount(row[hinge > 0], minlength=len(rows))
    forces = (uses.sum(axis=0) + uses.sum(axis=1))[:, None] * placed - uses @ placed - uses.T @ placed
    return float(own.sum() + hinges.sum()) / len(rows), (2 * rows.T @ forces).ravel().astype(float) / len(rows)
