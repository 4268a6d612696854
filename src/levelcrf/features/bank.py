"""The multi-scale feature bank: what a scan looks like round each voxel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from levelcrf.features.filters import slope, smooth
from levelcrf.features.paper import mirror_columns
from levelcrf.features.probes import directions, probe
from levelcrf.features.scan import Scan
from levelcrf.volume import Array, Floats

RADII = (1, 2, 4, 8, 16)  # of the probes, in working voxels; each reads the image blurred by half as much


FAR = 16
POS = 1
RANK = 0
LOCAL = 0
SOFT = 1

class Bank:
    """Named maps on the working grid, and where each is probed."""

    def __init__(self, scan: Scan, unit: float) -> None:
        self.scan, self.unit = scan, unit
        self.names: list[str] = []
        self.maps: list[Floats] = []
        self.which: list[int] = []
        self.offsets: list[Array] = []
        self._stack: Floats | None = None

    def blur(self, array: Array, voxels: float) -> Floats:
        return smooth(array, voxels * self.unit, self.scan.spacing)

    def add(self, name: str, array: Array, voxels: float = 0, dense: bool = False) -> None:
        """Probe a map at each voxel and, unless `voxels` is 0, all round it at that distance."""
        around = directions(self.scan.grid.planar, dense) * voxels * self.unit if voxels else np.zeros((0, 3))
        self.which += [len(self.maps)] * (1 + len(around))
        self.offsets += [np.zeros(3), *around]
        self.names.append(name)
        self.maps.append(np.broadcast_to(array, self.scan.grid.shape))

    def rows(self, points: Array, views: Array) -> Floats:
        """One row of features for each point."""
        if self._stack is None:
            self._stack = np.stack(self.maps, dtype=np.float32)
            self.maps = list(self._stack)
        return probe(self._stack, points, np.array(self.which), np.array(self.offsets), views, self.scan.spacing)

    def ranked(self, rows):
        which = np.array(self.which)
        rings = [rows[:, which == m][:, 1:] for m in range(len(self.maps)) if (which == m).sum() > 1][1:]
        out = [np.sort(r, axis=1)[:, np.linspace(0, r.shape[1] - 1, 4).round().astype(int)] for r in rings]
        if RANK > 1:
            for f in (np.minimum, np.maximum):
                acc = f.accumulate(np.stack(rings), axis=0)[2:]
                out += [np.sort(r, axis=1)[:, np.linspace(0, r.shape[1] - 1, 4).round().astype(int)] for r in acc]
        return np.concatenate(out, axis=1)


def tones(scan: Scan) -> Floats:
    """The channels with their long tails, such as bone and contrast agent, drawn in."""
    return np.arcsinh(scan.image / SOFT) * SOFT


def appearance(scan: Scan, unit: float, symmetry: bool) -> Bank:
    """Intensity, texture and symmetry at each scale. `unit` is the model's finest spacing."""
    bank = Bank(scan, unit)
    dense = scan.grid.planar or len(scan.names) == 1
    mirror = mirror_columns(scan)
    for name, image in zip(scan.names, tones(scan), strict=True):
        if LOCAL:
            mean = bank.blur(image, LOCAL)
            image = (image - mean) / np.sqrt(bank.blur((image - mean) ** 2, LOCAL) + 0.02)
            bank.add("mean", mean)
        for radius in RADII:
            blurred = image if radius == 1 else bank.blur(image, radius / 2)
            scale = f"{name} at {radius * unit:.3g}"
            bank.add(scale, blurred, radius if radius <= FAR else 0, dense)
            if radius in (2, 4):
                bank.add(f"{scale}, texture", np.sqrt(bank.blur((image - blurred) ** 2, radius / 2)))
            if symmetry and radius > 1:
                bank.add(f"{scale}, less its mirror image", blurred - blurred[..., mirror])
    bank.add("depth", scan.depth)
    return bank


def position(scan: Scan, points: Array) -> Floats:
    """Where each point lies in the body's box, from -1 to 1."""
    return ((2 * points + 1) / scan.grid.shape - 1).astype(np.float32) * POS
