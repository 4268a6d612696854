"""Reading a stack of maps at fixed offsets round each voxel: the wide view that a convolution would give."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from levelcrf.compiled import compiled
from levelcrf.volume import Array, Floats


def directions(planar: bool, dense: bool) -> Array:
    """Unit vectors spread over the circle or the sphere."""
    if planar:
        angles = np.linspace(0, 2 * np.pi, 8 if dense else 4, endpoint=False)
        return np.c_[0 * angles, np.sin(angles), np.cos(angles)]
    corners = (np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1) / np.sqrt(3)
    return np.concatenate([np.eye(3), -np.eye(3), *([corners] if dense else [])])


def jolts(rng: np.random.Generator, count: int, planar: bool, degrees: float, zoom: float, mirror: bool) -> Array:
    """Random small turns and zooms, shape (count, 3, 3). Probing through one is like seeing another patient."""
    turns = rng.normal(0, np.radians(degrees), (count, 3)) * ([1, 0, 0] if planar else 1)
    matrices = Rotation.from_rotvec(turns).as_matrix() * np.exp(rng.normal(0, zoom, (count, 1, 1)))
    if mirror:
        matrices[::2, :, 2] *= -1
    return matrices


def probe(maps: Floats, points: Array, which: Array, offsets: Array, views: Array, spacing: Sequence[float]) -> Floats:
    """Column f of row i is map `which[f]`, at `offsets[f]` millimetres from point i as view `i % len(views)` sees it.

    `maps` has shape (maps, z, y, x). Beyond the border the nearest voxel is read.
    """
    moves = np.tensordot((views / np.reshape(spacing, (3, 1))).astype(np.float32), offsets.T.astype(np.float32), 1)
    steps = np.rint(moves, out=moves).astype(np.int32)
    return _gather(maps, np.ascontiguousarray(points, np.int64), which.astype(np.int64), steps)


@compiled
def _gather(maps: Floats, points: Array, which: Array, steps: Array) -> Floats:
    rows = np.empty((len(points), len(which)), np.float32)
    _, depth, height, width = maps.shape
    for i in range(len(points)):
        view = i % len(steps)
        for f in range(len(which)):
            z = min(max(points[i, 0] + steps[view, 0, f], 0), depth - 1)
            y = min(max(points[i, 1] + steps[view, 1, f], 0), height - 1)
            x = min(max(points[i, 2] + steps[view, 2, f], 0), width - 1)
            rows[i, f] = maps[which[f], z, y, x]
    return rows
