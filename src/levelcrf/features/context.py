"""Features of an earlier guess: its shape round each voxel, and what it says of this scan's own intensities."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from levelcrf.features.bank import RADII, Bank, tones
from levelcrf.features.scan import Scan
from levelcrf.volume import Array, Floats

BINS = 48
ALONG = (-9, -6, -4, -3, -2, -1, 1, 2, 3, 4, 6, 9)


class Context:
    """`chances` has shape (structures, z, y, x)."""

    def __init__(self, scan: Scan, unit: float, chances: Floats) -> None:
        self.scan, self.unit = scan, unit
        self.bank = bank = Bank(scan, unit)
        chance = chances.sum(axis=0)
        for radius in RADII:
            blurred = chance if radius == 1 else bank.blur(chance, radius / 2)
            bank.add("first guess", blurred, radius if radius < 16 else 0, scan.grid.planar)
        for part in chances if len(chances) > 1 else ():
            bank.add("first guess", part)
            bank.add("first guess", bank.blur(part, 2))

        # The main body of the guess tells what the structure looks like in this scan.
        parts, count = ndimage.label(chance >= 0.4 * bank.maps[1].max())
        masses = np.bincount(parts.ravel(), (chance * chance).ravel(), 2)
        masses[0] = 0
        bank.add("share of the guess", (masses / max(masses.max(), 1e-6)).astype(np.float32)[parts])
        main = np.argwhere(parts == masses.argmax())
        weight = chance[*main.T] + 1e-6
        self.centre = np.average(main, axis=0, weights=weight)
        self.radius = np.sqrt(np.average((((main - self.centre) * scan.spacing) ** 2).sum(axis=1), weights=weight)) + unit
        self.images = tones(scan)
        near = bank.blur(chance, 4) + 1e-3
        rest = scan.body * (1 - chance)
        far = bank.blur(rest, 4) + 1e-3
        self.summary = [np.log(self.radius / unit)]
        for name, image in zip(scan.names, self.images, strict=True):
            inside = image[*main.T]
            mean = np.average(inside, weights=weight)
            self.summary += [mean, np.sqrt(np.average((inside - mean) ** 2, weights=weight))]
            bank.add(f"{name}, against the guess nearby", image - (bank.blur(chance * image, 4) + 1e-3 * mean) / near)
            bank.add(f"{name}, against the rest nearby", image - bank.blur(rest * image, 4) / far)
            if GEO:
                from levelcrf.features.barrier import lowest_pass
                core = bank.maps[2] * (parts == masses.argmax())
                seed = core >= 0.85 * core.max()
                soft = bank.blur(image, 0.7)
                level = soft[seed].mean()
                for sign in (1, -1):
                    reached = sign * lowest_pass(sign * soft, seed)
                    bank.add("x", reached - level)
                    bank.add("x", reached - soft)
            if REL:
                raw = scan.image[scan.names.index(name)]
                soft = bank.blur(raw, 1)
                sure = chance[*main.T] ** 4
                vals = soft[*main.T]
                lo, mid, hi = np.percentile(vals, [15, 50, 85])
                level = hi if hi > -lo else lo
                gain = level / (level**2 + 0.3)
                bank.add(f"{name}, relative", np.tanh(raw * gain) * 2, 1 if REL > 1 else 0)
                bank.add(f"{name}, relative", np.tanh(soft * gain) * 2, 2 if REL > 1 else 0)
                bank.add(f"{name}, relative", bank.blur(raw, 2) * gain, 4 if REL > 1 else 0)
                for w in (5, 11):
                    top, bottom = ndimage.maximum_filter(soft, w), ndimage.minimum_filter(np.maximum(soft, -.5), w)
                    bank.add(f"{name}, relative", ((raw - bottom) / (np.abs(top - bottom) + .3)).clip(-1, 2))
            bins = ((image + 3) * (BINS / 6)).clip(0, BINS - 1).astype(np.uint8)
            hits = np.bincount(bins.ravel(), chance.ravel(), BINS)
            every = np.bincount(bins.ravel(), (scan.body * (near > 0.01)).ravel(), BINS)
            share = ndimage.gaussian_filter1d(hits, 0.8) / (ndimage.gaussian_filter1d(every, 0.8) + 1)
            bank.add(f"{name}, likeness to the guess", np.minimum(share, 1).astype(np.float32)[bins])
        self.profiled = np.concatenate([self.images, chance[None]])
        index = np.indices(scan.grid.shape, sparse=True)
        distance = np.sqrt(sum(((i - c) * s).astype(np.float32) ** 2 for i, c, s in zip(index, self.centre, scan.spacing)))
        self.shell = (distance / unit).round().astype(np.intp)
        sizes = np.maximum(np.bincount(self.shell.ravel()), 1)
        self.shell_means = np.array([np.bincount(self.shell.ravel(), m.ravel()) / sizes for m in self.profiled], np.float32)

    def rows(self, points: Array, views: Array) -> Floats:
        away = (points - self.centre) * self.scan.spacing
        distance = np.linalg.norm(away, axis=1, keepdims=True)
        outward = away / np.maximum(distance, 1e-6) * self.unit / self.scan.spacing
        columns = [
            self.bank.rows(points, views),
            np.tanh(away / self.radius / 2) * AWAY,
            np.tanh(distance / self.radius / 2),
            np.log1p(distance / self.unit),
            np.broadcast_to(self.summary, (len(points), len(self.summary))) * SUMMARY,
        ]
        if RADIAL:
            at = points[:, None] + outward[:, None] * np.array(ALONG)[:, None]
            columns += [ndimage.map_coordinates(m, at.transpose(2, 0, 1), order=1 if self.scan.grid.planar else 0, mode="nearest") for m in self.profiled]
            shells = (self.shell[*points.T][:, None] + np.array([0, *ALONG])).clip(0, self.shell_means.shape[1] - 1)
            columns += [means[shells] for means in self.shell_means if SHELL]
        return np.concatenate(columns, axis=1, dtype=np.float32)


RADIAL = True
AWAY = 1
SUMMARY = 0
SHELL = 1
REL = 0
GEO = 0
