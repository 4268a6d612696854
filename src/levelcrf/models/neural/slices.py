"""A scan as the slices that a U-Net reads, and its logits back on the scan's grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from levelcrf.core.volume import Array, Floats
from levelcrf.models.neural.unet import STRIDE, UNet, device, mixed_precision
from levelcrf.preprocessing.scan import Scan

CHUNK_PIXELS = 400_000  # that go through the network at a time


@dataclass(frozen=True, eq=False)
class SliceStack:
    """`images` has shape (slices, channels, rows, columns). The slices lie across `axis`, and `shape` is the scan's."""

    images: Tensor
    axis: int
    shape: tuple[int, ...]
    reach: int

    @classmethod
    def of(cls, scan: Scan, inputs: Floats, axis: int, pixel: float) -> Self:
        """`inputs` are maps on the scan's grid. Each slice is read with two others, a few pixels to either side."""
        images = torch.from_numpy(np.ascontiguousarray(np.moveaxis(inputs, axis + 1, 0)))
        size = np.delete(np.multiply(scan.grid.shape, scan.spacing) / pixel, axis).round().clip(2).astype(int)
        reach = 0 if scan.grid.planar else max(round(1.5 * pixel / scan.spacing[axis]), 1)
        return cls(F.interpolate(images, size.tolist(), mode="bilinear", antialias=True), axis, scan.grid.shape, reach)

    def slab(self, index: int) -> Tensor:
        near = [index - self.reach, index, index + self.reach] if self.reach else [index]
        return self.images[np.clip(near, 0, len(self.images) - 1).tolist()].flatten(0, 1)

    def positions(self, index: int, points: Tensor) -> Tensor:
        """For a grid of (column, row) in a slice, from -1 to 1: those and the slice's place, at the coarsest level."""
        coarse = points[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE].permute(2, 0, 1)
        return torch.cat([coarse, torch.full_like(coarse[:1], (2 * index + 1) / len(self.images) - 1)])

    @torch.no_grad()
    def scores(self, unet: UNet) -> Array:
        """Each class's log-probability on the scan's grid."""
        count, _, rows, columns = self.images.shape
        padding = (0, -columns % STRIDE, 0, -rows % STRIDE)
        down, across = ((2 * torch.arange(n + -n % STRIDE) + 1) / n - 1 for n in (rows, columns))
        points = torch.stack(torch.meshgrid(across, down, indexing="xy"), dim=-1)
        chunk, found = max(CHUNK_PIXELS // (rows * columns), 1), []
        for first in range(0, count, chunk):
            some = range(first, min(first + chunk, count))
            images = F.pad(torch.stack([self.slab(index) for index in some]), padding, mode="replicate")
            positions = torch.stack([self.positions(index, points) for index in some])
            with mixed_precision():
                scores = unet(images.to(device()), positions.to(device()))[0][..., :rows, :columns]
            size = np.delete(self.shape, self.axis).tolist()
            found.append(F.interpolate(scores, size, mode="bilinear").log_softmax(dim=1).cpu().numpy())
        return np.moveaxis(np.concatenate(found), 0, self.axis + 1)
