"""The multi-scale feature bank: what a scan looks like round each voxel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from levelcrf.features.filters import smooth
from levelcrf.features.paper import mirror_columns
from levelcrf.features.probes import directions, probe
from levelcrf.features.scan import Scan
from levelcrf.volume import Array, Floats

# How far the probes reach, in working voxels. Each reads the image blurred by half as much.
RADII = (1, 2, 4, 8, 16)
PLANAR_RADII = (*RADII, 28)
NEAR = 4
SURROUNDINGS = 16
CEILING = 8.0


class Bank:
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
        return smooth(array, voxels * self.unit, self.scan.spacing)

    def add(self, name: str, array: Array, voxels: float = 0, dense: bool = False) -> None:
        """Probe a map at each voxel and, unless `voxels` is 0, all round it at that distance."""
        around = directions(self.scan.grid.planar, dense) * voxels * self.unit if voxels else np.zeros((0, 3))
        self.columns += [len(self.maps)] * (1 + len(around))
        self._offsets += [np.zeros(3), *around]
        self._stack[len(self.names)] = array
        self.names.append(name)

    def rows(self, points: Array, views: Array) -> Floats:
        """One row of features for each point. Column f comes from map `columns[f]`."""
        return probe(self._stack, points, np.array(self.columns), np.array(self._offsets), views, self.scan.spacing)


class Appearance(Bank):
    """Intensity, texture and symmetry at each scale.

    With `landmarks` the structure is expected to sit among the same neighbours in every scan. The probes then reach
    far, and read contrast with the surroundings, which MRI keeps better than brightness.
    """

    def __init__(self, scan: Scan, unit: float, symmetry: bool, landmarks: bool = False) -> None:
        super().__init__(scan, unit, 15 * len(scan.names) + 1)
        self._tinted: list[tuple[int, bool]] = []  # for each map: its channel, and whether it is a brightness
        dense = scan.grid.planar or len(scan.names) == 1
        mirror = mirror_columns(scan)
        for channel, (name, image) in enumerate(zip(scan.names, tones(scan), strict=True)):
            if landmarks and not scan.ct:
                mean, contrast = against_surroundings(image, SURROUNDINGS * unit, scan.spacing)
                self.add(f"{name}, surroundings", mean)
                self.add(name, self.blur(image, 1))
                self._tinted += [(channel, True)] * 2
                image = contrast
            for radius in PLANAR_RADII if scan.grid.planar else RADII:
                blurred = image if radius == 1 else self.blur(image, radius / 2)
                scale = f"{name} at {radius * unit:.3g}"
                self.add(scale, blurred, radius if landmarks or radius <= NEAR else 0, dense)
                self._tinted.append((channel, True))
                if radius in (2, 4):
                    self.add(f"{scale}, texture", np.sqrt(self.blur((image - blurred) ** 2, radius / 2)))
                if symmetry and radius > 1:
                    self.add(f"{scale}, less its mirror image", blurred - blurred.take(mirror, axis=2))
                self._tinted += [(channel, False)] * (len(self.maps) - len(self._tinted))
        self.add("depth", scan.depth)

    def tint(self, rows: Floats, gain: float, shift: float, rng: np.random.Generator) -> None:
        """Give each row's channels a random contrast and brightness, as another scanner might."""
        channel, level = np.array(self._tinted)[self.columns[:-1]].T
        gains, shifts = rng.standard_normal((2, len(rows), len(self.scan.names)), np.float32)
        rows[:, :-1] *= np.exp(gain * gains).take(channel, axis=1)
        rows[:, :-1] += (shift * shifts).take(channel, axis=1) * level.astype(np.float32)

    def ranked(self, rows: Floats) -> Floats:
        """The darkest, brightest and two between of each wide ring of probes, which turning does not change."""
        rings = [np.flatnonzero(np.equal(self.columns, index))[1:] for index in range(len(self.maps))]
        ordered = np.sort(rows[:, [ring for ring in rings if len(ring)][1:]], axis=2)
        kept = np.linspace(0, ordered.shape[2] - 1, 4).round().astype(int)
        return ordered[..., kept].reshape(len(rows), ordered.shape[1] * len(kept))


def against_surroundings(image: Floats, reach: float, spacing: Sequence[float]) -> tuple[Floats, Floats]:
    """The mean round each voxel, and the voxel's difference from it in local standard deviations."""
    mean = smooth(image, reach, spacing)
    return mean, (image - mean) / np.sqrt(smooth((image - mean) ** 2, reach, spacing) + 0.02)


def tones(scan: Scan) -> Array:
    """The channels with their long tails, such as bone and contrast agent, drawn in."""
    return scan.image / (1 + np.abs(scan.image) / CEILING)
