"""Evidence for single voxels, from which the level set refines the superpixels' blocky outline.

The SVM knows what is vertebra, but only a superpixel at a time and in one slice. Near what it finds, a small network
reads its probabilities and the image all round each voxel, in the slices above and below too.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.special import expit

from levelcrf.features.filters import slope, smooth
from levelcrf.features.probes import directions, jolts, probe
from levelcrf.features.slice_filters import blur
from levelcrf.models.network import Network
from levelcrf.models.reading import CHUNK, STRAIGHT, Query
from levelcrf.volume import Array, Floats, Mask, bounding_box

IMAGE_RADII = (1.5, 3.0, 6.0)  # mm; each ring of probes reads the image blurred by a third of its radius
CHANCE_RADII = (4.0, 9.0)
COLUMN = np.array([-7.0, -4.5, -3, -1.5, 1.5, 3, 4.5, 7])  # mm up and down, where endplates tell marrow from disc
DOUBT = 0.06  # where the SVM's probability, blurred, is less than this, nothing is looked for


class Surroundings:
    """What the network reads. `tones` and the SVM's `odds` have a first axis of channels and of structures."""

    def __init__(self, tones: Floats, odds: Floats, centroids: Array, spacing: Sequence[float]) -> None:
        self.centroids, self.spacing = centroids, spacing
        self.chance = expit(odds).sum(axis=0)
        self.open: Mask = smooth(self.chance, 3.0, spacing) > DOUBT
        self.box = bounding_box(self.open, [int(1.3 * CHANCE_RADII[-1] / step) + 1 for step in spacing])
        tones, odds = tones[:, *self.box], odds[:, *self.box]
        chances = expit(odds)
        calm = smooth(tones[0], 1.0, spacing)
        around = directions(planar=False, dense=True)
        images = [(smooth(tone, radius / 3, spacing), radius * around) for tone in tones for radius in IMAGE_RADII]
        images.append((blur(tones[0], 3.0, spacing), COLUMN[:, None] * [1, 0, 0]))
        guesses = [(smooth(chance, r / 3, spacing), r * around) for chance in chances for r in CHANCE_RADII]
        plain = [*odds.clip(-8, 8), slope(calm, spacing), np.sqrt(smooth((tones[0] - calm) ** 2, 2.0, spacing))]
        maps, offsets = zip(*images, *guesses, strict=True)
        self.maps = np.stack([*maps, *plain], dtype=np.float32)
        self.which = np.r_[np.arange(len(self.maps)), np.repeat(np.arange(len(maps)), [len(some) for some in offsets])]
        self.offsets = np.concatenate([np.zeros((len(self.maps), 3)), *offsets])
        self.image_columns = np.flatnonzero(self.which < len(images))

    def rows(self, points: Array, views: Array = STRAIGHT) -> Floats:
        corner = [part.start for part in self.box]
        down, across = (points[:, 1:] * self.spacing[1:] - self.centroids[points[:, 0]]).T
        probed = probe(self.maps, points - corner, self.which, self.offsets, views, self.spacing)
        return np.concatenate([probed, np.c_[down, np.abs(across)]], axis=1, dtype=np.float32)

    def draw(self, target: Array, count: int, rng: np.random.Generator) -> tuple[Floats, Array]:
        """Training rows and their classes, each seen turned, mirrored, displaced and brightened a little.

        Otherwise the network would know each slab by its grey levels, and learn its labels by heart.
        """
        pool = np.argwhere(self.open & (target >= 0))
        points = pool[np.sort(rng.choice(len(pool), min(count, len(pool)), replace=False))]
        rows = self.rows(points, jolts(rng, 64, len(target) == 1, 12, 0.12, True))
        gain, shift = rng.normal([[1], [0]], [[0.15], [0.05]], (len(rows), 2, 1)).swapaxes(0, 1)
        rows[:, self.image_columns] = rows[:, self.image_columns] * gain + shift
        rows[:, -2:] += rng.normal(0, 4, (len(rows), 2))
        return rows, target[*points.T]

    def refined(self, network: Network) -> Floats:
        """Each structure's log-odds against its likeliest rival."""
        points = np.argwhere(self.open)
        chunks = map(self.rows, np.array_split(points, len(points) // CHUNK + 1))
        return vetoed(Query(self.open.shape, 1, self.open, chunks).answer([network]), self.chance)


def vetoed(nodes: Floats, chance: Floats) -> Floats:
    """Turn down each separate piece that the SVM does not believe in. To the network, a rib looks like any bone."""
    pieces, count = ndimage.label((nodes > 0).any(axis=0))
    found = pieces > 0
    doubted = np.bincount(pieces[found], chance[found] - 0.5, count + 1) < 0
    return np.where(doubted[pieces], -np.abs(nodes), nodes)
