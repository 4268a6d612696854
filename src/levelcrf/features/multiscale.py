"""Multi-scale features: blurred maps, each read at fixed offsets round a voxel for a wide view."""

from collections.abc import Sequence

import numpy as np

from levelcrf.core.jit import compiled
from levelcrf.core.volume import Array, Floats
from levelcrf.filters.gaussian import gaussian
from levelcrf.preprocessing.normalisation import compressed_intensities
from levelcrf.preprocessing.scan import Scan

# How far the probes reach, in working voxels. Each reads the image blurred by half as much.
RADII = (1, 2, 4, 8, 16)
PLANAR_RADII = (*RADII, 28)
NEAR = 4
SURROUNDINGS = 16


def directions(planar: bool, dense: bool) -> Array:
    """Unit vectors spread over the circle or the sphere."""
    if planar:
        angles = np.linspace(0, 2 * np.pi, 8 if dense else 4, endpoint=False)
        return np.c_[0 * angles, np.sin(angles), np.cos(angles)]
    corners = (np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1) / np.sqrt(3)
    return np.concatenate([np.eye(3), -np.eye(3), *([corners] if dense else [])])


def sample_offsets(
    maps: Floats, points: Array, which: Array, offsets: Array, transforms: Array, spacing: Sequence[float]
) -> Floats:
    """Column f of row i is map `which[f]`, at `offsets[f]` millimetres from point i under transform `i`, in turn.

    `maps` has shape (maps, z, y, x). Beyond the border the nearest voxel is read.
    """
    moves = np.tensordot((transforms / np.reshape(spacing, (3, 1))).astype(np.float32), offsets.T.astype(np.float32), 1)
    steps = np.rint(moves, out=moves).astype(np.int32)
    return _gather(maps, np.ascontiguousarray(points, np.int64), which.astype(np.int64), steps)


@compiled
def _gather(maps: Floats, points: Array, which: Array, steps: Array) -> Floats:
    rows = np.empty((len(points), len(which)), np.float32)
    _, depth, height, width = maps.shape
    for i in range(len(points)):
        transform = i % len(steps)
        for f in range(len(which)):
            z = min(max(points[i, 0] + steps[transform, 0, f], 0), depth - 1)
            y = min(max(points[i, 1] + steps[transform, 1, f], 0), height - 1)
            x = min(max(points[i, 2] + steps[transform, 2, f], 0), width - 1)
            rows[i, f] = maps[which[f], z, y, x]
    return rows


class FeatureBank:
    """Named maps on the working grid, and where each is probed. `unit` is the model's finest spacing.

    There is room for `most` maps.
    """

    def __init__(self, scan: Scan, unit: float, most: int) -> None:
        self.scan, self.unit = scan, unit
        self.names: list[str] = []
        self._stack = np.empty((most, *scan.grid.shape), np.float32)  # pages that stay unused cost nothing
        self.columns: list[int] = []
        self._offsets: list[Array] = []

    @property
    def maps(self) -> Floats:
        return self._stack[: len(self.names)]

    def blur(self, array: Array, voxels: float) -> Floats:
        return gaussian(array, voxels * self.unit, self.scan.spacing)

    def add(self, name: str, array: Array, voxels: float = 0, dense: bool = False) -> None:
        """Probe a map at each voxel and, unless `voxels` is 0, all round it at that distance."""
        around = directions(self.scan.grid.planar, dense) * voxels * self.unit if voxels else np.zeros((0, 3))
        self.columns += [len(self.maps)] * (1 + len(around))
        self._offsets += [np.zeros(3), *around]
        self._stack[len(self.names)] = array
        self.names.append(name)

    def rows(self, points: Array, transforms: Array) -> Floats:
        """One row of features for each point. Column f comes from map `columns[f]`."""
        return sample_offsets(
            self._stack, points, np.array(self.columns), np.array(self._offsets), transforms, self.scan.spacing
        )


class MultiscaleFeatures(FeatureBank):
    """Intensity, texture and symmetry at each scale.

    With `landmarks` the structure is expected to sit among the same neighbours in every scan. The probes then reach
    far, and read contrast with the surroundings, which MRI keeps better than brightness.
    """

    def __init__(self, scan: Scan, unit: float, symmetry: bool, landmarks: bool = False) -> None:
        super().__init__(scan, unit, 15 * len(scan.names) + 1)
        self._channels: list[tuple[int, bool]] = []  # for each map: its channel, and whether it is a brightness
        dense = scan.grid.planar or len(scan.names) == 1
        for channel, (name, image) in enumerate(zip(scan.names, compressed_intensities(scan), strict=True)):
            if landmarks and not scan.ct:
                mean, contrast = against_surroundings(image, SURROUNDINGS * unit, scan.spacing)
                self.add(f"{name}, surroundings", mean)
                self.add(name, self.blur(image, 1))
                self._channels += [(channel, True)] * 2
                image = contrast
            for radius in PLANAR_RADII if scan.grid.planar else RADII:
                blurred = image if radius == 1 else self.blur(image, radius / 2)
                scale = f"{name} at {radius * unit:.3g}"
                self.add(scale, blurred, radius if landmarks or radius <= NEAR else 0, dense)
                self._channels.append((channel, True))
                if radius in (2, 4):
                    self.add(f"{scale}, texture", np.sqrt(self.blur((image - blurred) ** 2, radius / 2)))
                if symmetry and radius > 1:
                    self.add(f"{scale}, less its mirror image", blurred - scan.mirrored(blurred))
                self._channels += [(channel, False)] * (len(self.maps) - len(self._channels))
        self.add("depth", scan.depth)

    @property
    def column_channels(self) -> Array:
        """For each column but the last, which is depth: its channel, and whether it is a brightness."""
        return np.array(self._channels)[self.columns[:-1]].T

    def ranked(self, rows: Floats) -> Floats:
        """The darkest, brightest and two between of each wide ring of probes, which turning does not change."""
        rings = [np.flatnonzero(np.equal(self.columns, index))[1:] for index in range(len(self.maps))]
        ordered = np.sort(rows[:, [ring for ring in rings if len(ring)][1:]], axis=2)
        kept = np.linspace(0, ordered.shape[2] - 1, 4).round().astype(int)
        return ordered[..., kept].reshape(len(rows), ordered.shape[1] * len(kept))


def against_surroundings(image: Floats, reach: float, spacing: Sequence[float]) -> tuple[Floats, Floats]:
    """The mean round each voxel, and the voxel's difference from it in local standard deviations."""
    mean = gaussian(image, reach, spacing)
    return mean, (image - mean) / np.sqrt(gaussian((image - mean) ** 2, reach, spacing) + 0.02)
