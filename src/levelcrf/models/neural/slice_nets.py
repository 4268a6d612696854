"""The small U-Nets that model files of format 1 hold for single slices. They are read, and no longer trained."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat
from scipy import ndimage
from scipy.special import expit, logit

from levelcrf.core.stored import Stored, StoredArray
from levelcrf.core.volume import Array, Floats
from levelcrf.features.multiscale import against_surroundings
from levelcrf.filters.gaussian import gaussian
from levelcrf.models.neural.base import Neural
from levelcrf.models.neural.mlp import RULED_OUT, one_vs_best_logits
from levelcrf.preprocessing.normalisation import compressed_intensities
from levelcrf.preprocessing.scan import Scan

HALVINGS = 4
SURROUNDINGS = 8  # pixels
SURE = 12.0  # logits; beyond this, single precision cannot tell a probability from 1


class SmallUNet(Stored):
    """The layers are in the order of use. Each has a row for each neighbour's channels, and a last for the bias."""

    layers: tuple[StoredArray, ...]

    def scores(self, image: Floats) -> Floats:
        """Each class's log-probability up to a constant, for an image of shape (channels, rows, columns)."""
        import torch
        from torch.nn import functional as F

        layers = map(torch.from_numpy, self.layers)

        def convolved(values: torch.Tensor, size: int = 3, stride: int = 1) -> torch.Tensor:
            layer = next(layers)
            weights = layer[:-1].reshape(size, size, len(values), -1).permute(3, 2, 0, 1)
            values = F.conv2d(values, weights, layer[-1], stride, size // 2)
            return values.relu() if size > 1 else values

        levels = [convolved(torch.from_numpy(image))]
        for _ in range(HALVINGS):
            levels.append(convolved(convolved(levels[-1], stride=2)))
        values = levels.pop()
        while levels:
            values = convolved(levels.pop() + F.interpolate(convolved(values, size=1)[None], scale_factor=2.0)[0])
        return convolved(values, size=1).numpy()


class SliceNets(Neural):
    """An ensemble, whose probabilities are averaged. `pixel` is the spacing that it sees."""

    kind: Literal["slice-nets"] = "slice-nets"
    pixel: PositiveFloat
    unets: tuple[SmallUNet, ...] = Field(min_length=1)

    def logits(self, scan: Scan) -> Floats:
        shape, steps = np.array(scan.grid.shape[1:]), self.pixel / np.array(scan.spacing[1:])
        size = np.ceil(shape / steps / 2**HALVINGS).astype(int) * 2**HALVINGS
        corner = (shape - 1 - (size - 1) * steps) / 2
        read = partial(ndimage.affine_transform, order=1, mode="nearest")
        image = np.stack([read(values[0], steps, corner, size) for values in self._inputs(scan)])
        members = [one_vs_best_logits(unet.scores(image)) for unet in self.unets]
        mean = logit(expit(np.clip(members, RULED_OUT - 1, SURE)).mean(axis=0))
        fine = np.stack([read(values, 1 / steps, -corner / steps, shape) for values in mean])
        return np.where(scan.roi, fine[:, None], np.float32(RULED_OUT))

    def features(self, scan: Scan) -> dict[str, Callable[[], Array]]:
        return {
            name: partial(np.array, values) for name, values in zip(self.influence, self._inputs(scan), strict=True)
        }

    def _inputs(self, scan: Scan) -> Floats:
        images = compressed_intensities(scan)
        contrasts = against_surroundings(images, SURROUNDINGS * self.pixel, scan.spacing)[1]
        places = scan.place(np.moveaxis(np.indices(scan.grid.shape), 0, -1))
        blurred = gaussian(np.concatenate([images, contrasts]), 0.35 * self.pixel, scan.spacing)
        return np.stack([*blurred, places[..., 1], places[..., 2]], dtype=np.float32)
