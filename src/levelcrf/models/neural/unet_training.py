"""Fine-tuning one U-Net on random crops of slices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from levelcrf.augmentation.crops import random_grid, random_intensities
from levelcrf.augmentation.settings import CropAugmentation
from levelcrf.core.parallel import Progress
from levelcrf.core.volume import Array
from levelcrf.models.hyperparameters import UNetHyperparameters
from levelcrf.models.neural.slices import SliceStack
from levelcrf.models.neural.unet import STRIDE, UNet, device, mixed_precision
from levelcrf.preprocessing.scan import Example

MOST_POINTS = 2000


@dataclass(frozen=True, eq=False)
class LabelledStack:
    """`target` has the stack's slices at the scan's own resolution, with 0 for unknown and 1 for background.

    `points` has some of each class's places as (slice, row, column), and `known` the slices that hold any label.
    """

    stack: SliceStack
    target: Tensor
    points: list[Array]
    known: Array

    @classmethod
    def of(cls, stack: SliceStack, example: Example) -> Self:
        target = np.ascontiguousarray(np.moveaxis(example.target, stack.axis, 0))
        at = np.argwhere(target > 0)
        zoom, classes = np.divide([len(target), *stack.images.shape[2:]], target.shape), target[*at.T]
        points = [(at[classes == k] + 0.5) * zoom for k in np.unique(classes)]
        if len(example.emphasis):
            points.append((example.emphasis[:, sorted(range(3), key=lambda axis: axis != stack.axis)] + 0.5) * zoom)
        few = [some[:: len(some) // MOST_POINTS + 1].copy() for some in points]
        return cls(stack, torch.from_numpy(target + np.int8(1)), few, np.flatnonzero((target >= 0).any(axis=(1, 2))))

    def crop(
        self, side: int, classes: int, own: UNetHyperparameters, ranges: CropAugmentation, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The images, their positions, and each class's share of each pixel."""
        shape = np.array(self.stack.images.shape[2:])
        if self.points and rng.random() < own.at_structure:
            index, *centre = rng.choice(self.points[rng.integers(len(self.points))])
        else:
            index, centre = rng.choice(self.known), rng.random(2) * shape
        grid, index = random_grid(np.array(centre), shape, side, ranges, rng), int(index)
        shares = (self.target[index] == torch.arange(1, classes + 1, dtype=torch.int8)[:, None, None]).float()
        return (
            F.grid_sample(self.stack.slab(index)[None], grid[None], padding_mode="border", align_corners=False)[0],
            self.stack.positions(index, grid) + torch.as_tensor(rng.normal(0, ranges.translation, (3, 1, 1))).float(),
            F.grid_sample(shares[None], grid[None], align_corners=False)[0],
        )


def fit_unet(
    first: Sequence[LabelledStack],
    validate: Callable[[UNet], Sequence[LabelledStack]],
    classes: int,
    colour: bool,
    pretrained: Path,
    own: UNetHyperparameters,
    ranges: CropAugmentation,
    rng: np.random.Generator,
    progress: Progress,
) -> UNet:
    """Train on `first`. Part of the way, `validate` is given the network, and returns the scans to finish on.

    It gets a running mean of the weights, which is about as good as a network whose training had ended there.
    """
    stacks, channels = first, first[0].stack.images.shape[1]
    unet = UNet(len(first[0].stack.slab(0)), classes)
    unet.initialise(load_file(pretrained), colour, torch.Generator().manual_seed(int(rng.integers(2**62))))
    unet.to(device())
    decoder = [weights for name, weights in unet.named_parameters() if not name.startswith("encoder")]
    groups: list[dict[str, object]] = [{"params": decoder}, {"params": unet.encoder.parameters(), "lr": own.rate / 2}]
    optimiser = torch.optim.AdamW(groups, own.rate, (0.9, 0.98), weight_decay=own.decay, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (0.05 * own.steps), 1, (own.steps - step) / (0.6 * own.steps))
    )
    mean = AveragedModel(unet, multi_avg_fn=get_ema_multi_avg_fn(0.85), use_buffers=True).eval()
    longest = np.median([max(one.stack.images.shape[2:]) for one in stacks])
    side = int(np.clip(STRIDE * np.ceil(longest / STRIDE), 2 * STRIDE, own.crop))
    count, turn = min(round(own.batch * (own.crop / side) ** 2), 4 * own.batch), round(own.held_out * own.steps)

    for step in range(own.steps):
        if step % 5 == 0:
            progress(step / own.steps, "Fine-tuning the network")
        if 0.8 * turn <= step <= turn and (turn - step) % 5 == 0:
            mean.update_parameters(unet)
        if step == turn:
            assert isinstance(mean.module, UNet)
            stacks = validate(mean.module)
        crops = (stacks[index].crop(side, classes, own, ranges, rng) for index in rng.integers(len(stacks), size=count))
        images, positions, shares = (torch.stack(parts) for parts in zip(*crops, strict=True))
        images, shares = random_intensities(images, channels, ranges.gain, rng).to(device()), shares.to(device())
        with mixed_precision():
            scores, coarse = unet(images, positions.to(device()))
        optimiser.zero_grad()
        (loss(scores, shares) + 0.3 * loss(coarse, F.avg_pool2d(shares, STRIDE // 2))).backward()
        optimiser.step()
        schedule.step()
    return unet.eval()


def loss(scores: Tensor, shares: Tensor) -> Tensor:
    """Cross-entropy, less the batch's soft Dice. An unknown pixel has no share in any class, and counts for nothing."""
    known, logarithms = shares.sum(dim=1, keepdim=True), scores.log_softmax(dim=1)
    found, truth = (logarithms.exp() * known)[:, 1:], shares[:, 1:]
    dice = (2 * (found * truth).sum(dim=(0, 2, 3)) + 1) / ((found + truth).sum(dim=(0, 2, 3)) + 1)
    return -(logarithms * shares).sum() / known.sum().clamp(min=1) - dice.mean()
