"""Evidence for single voxels, from which the level set refines the superpixels' blocky outline.

The SVM knows what is vertebra, but only a superpixel at a time and in one slice. Near what it finds, a small network
reads its probabilities and the image all round each voxel, in the slices above and below too.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.special import expit

from levelcrf.augmentation.intensity import random_gain
from levelcrf.augmentation.spatial import random_affine
from levelcrf.core.volume import Array, Floats, Mask, bounding_box
from levelcrf.features.multiscale import directions, sample_offsets
from levelcrf.filters.gaussian import gaussian, gradient_magnitude
from levelcrf.filters.planar import blur
from levelcrf.models.neural.mlp import MLP
from levelcrf.models.neural.stage_features import CHUNK, IDENTITY, FeatureBatches

IMAGE_RADII = (1.5, 3.0, 6.0)  # mm; each ring of probes reads the image blurred by a third of its radius
PROBABILITY_RADII = (4.0, 9.0)
COLUMN = np.array([-7.0, -4.5, -3, -1.5, 1.5, 3, 4.5, 7])  # mm up and down, where endplates tell marrow from disc
DOUBT = 0.06  # where the SVM's probability, blurred, is less than this, nothing is looked for


class Surroundings:
    """What the network reads. `tones` and the SVM's `logits` have a first axis of channels and of structures."""

    def __init__(self, tones: Floats, logits: Floats, centroids: Array, spacing: Sequence[float]) -> None:
        self.centroids, self.spacing = centroids, spacing
        self.probability = expit(logits).sum(axis=0)
        self.open: Mask = gaussian(self.probability, 3.0, spacing) > DOUBT
        self.box = bounding_box(self.open, [int(1.3 * PROBABILITY_RADII[-1] / step) + 1 for step in spacing])
        tones, logits = tones[:, *self.box], logits[:, *self.box]
        probabilities = expit(logits)
        calm = gaussian(tones[0], 1.0, spacing)
        around = directions(planar=False, dense=True)
        images = [(gaussian(tone, radius / 3, spacing), radius * around) for tone in tones for radius in IMAGE_RADII]
        images.append((blur(tones[0], 3.0, spacing), COLUMN[:, None] * [1, 0, 0]))
        guesses = [
            (gaussian(probability, r / 3, spacing), r * around)
            for probability in probabilities
            for r in PROBABILITY_RADII
        ]
        plain = [
            *logits.clip(-8, 8),
            gradient_magnitude(calm, spacing),
            np.sqrt(gaussian((tones[0] - calm) ** 2, 2.0, spacing)),
        ]
        maps, offsets = zip(*images, *guesses, strict=True)
        self.maps = np.stack([*maps, *plain], dtype=np.float32)
        self.which = np.r_[np.arange(len(self.maps)), np.repeat(np.arange(len(maps)), [len(some) for some in offsets])]
        self.offsets = np.concatenate([np.zeros((len(self.maps), 3)), *offsets])
        self.image_columns = np.flatnonzero(self.which < len(images))

    def rows(self, points: Array, transforms: Array = IDENTITY) -> Floats:
        corner = [part.start for part in self.box]
        down, across = (points[:, 1:] * self.spacing[1:] - self.centroids[points[:, 0]]).T
        probed = sample_offsets(self.maps, points - corner, self.which, self.offsets, transforms, self.spacing)
        return np.concatenate([probed, np.c_[down, np.abs(across)]], axis=1, dtype=np.float32)

    def draw(self, target: Array, count: int, rng: np.random.Generator) -> tuple[Floats, Array]:
        """Training rows and their classes, each seen turned, mirrored, displaced and brightened a little.

        Otherwise the network would know each slab by its grey levels, and learn its labels by heart.
        """
        pool = np.argwhere(self.open & (target >= 0))
        points = pool[np.sort(rng.choice(len(pool), min(count, len(pool)), replace=False))]
        rows = self.rows(points, random_affine(rng, 64, len(target) == 1, 12, 0.12, True))
        image, columns = rows[:, self.image_columns], len(self.image_columns)
        random_gain(image, np.zeros(columns, int), np.ones(columns), 0.15, 0.05, rng)
        rows[:, self.image_columns] = image
        rows[:, -2:] += rng.normal(0, 4, (len(rows), 2))
        return rows, target[*points.T]

    def refined(self, network: MLP) -> Floats:
        """Each structure's logits against its likeliest rival."""
        points = np.argwhere(self.open)
        chunks = map(self.rows, np.array_split(points, len(points) // CHUNK + 1))
        return vetoed(FeatureBatches(self.open.shape, 1, self.open, chunks).predict([network]), self.probability)


def vetoed(nodes: Floats, probability: Floats) -> Floats:
    """Turn down each separate piece that the SVM does not believe in. To the network, a rib looks like any bone."""
    pieces, count = ndimage.label((nodes > 0).any(axis=0))
    found = pieces > 0
    doubted = np.bincount(pieces[found], probability[found] - 0.5, count + 1) < 0
    return np.where(doubted[pieces], -np.abs(nodes), nodes)
