"""A U-Net whose encoder is the first three stages of ResNet-18, and where it runs. Importing this imports PyTorch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Self

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn import functional as F

from levelcrf.core.volume import Array

STRIDE = 16  # of the coarsest level, so the sides of an input are multiples of it
ENCODER = (64, 64, 128, 256)  # channels at strides 2, 4, 8 and 16
DECODER = (96, 64, 48, 16)  # and back


class UNet(nn.Module):
    """It reads a slice, and at the coarsest level where each part of that lies in the scan."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.encoder = _Encoder(channels)
        self.bottleneck = _convolution(ENCODER[-1] + 3, DECODER[0], size=1)
        self.context = nn.Sequential(*(_convolution(DECODER[0], DECODER[0], dilation=step) for step in (2, 3)))
        self.reduce = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for coarse, fine in pairwise(DECODER))
        self.skip = nn.ModuleList(nn.Conv2d(*widths, 1) for widths in zip(ENCODER[2::-1], DECODER[1:], strict=True))
        self.decoder = nn.ModuleList(_convolution(width, width) for width in DECODER[1:])
        self.head, self.coarse_head = nn.Conv2d(DECODER[-1], classes, 1), nn.Conv2d(DECODER[1], classes, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def of(cls, weights: Mapping[str, Array]) -> Self:
        """A trained network, ready to run."""
        with torch.device("meta"):  # which draws no random numbers
            unet = cls(weights["encoder.conv1.weight"].shape[1], len(weights["head.bias"]))
        state = {name: torch.from_numpy(values).float() for name, values in weights.items()}
        unet.load_state_dict(state, assign=True)
        return unet.to(device(), memory_format=torch.channels_last).eval()  # type: ignore[call-overload]

    def forward(self, images: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's score at every pixel, and at every eighth for deep supervision."""
        *skips, values = self.encoder(images.contiguous(memory_format=torch.channels_last))
        placed = torch.cat([values, positions.to(values.dtype)], dim=1)
        values = self.bottleneck(placed.contiguous(memory_format=torch.channels_last))
        levels = [values + self.context(values)]
        for reduce, skip, decode in zip(self.reduce, self.skip, self.decoder, strict=True):
            levels.append(decode(F.interpolate(reduce(levels[-1]), scale_factor=2.0) + skip(skips.pop())))
        scores, coarse = (part.float().contiguous() for part in (self.head(levels[-1]), self.coarse_head(levels[1])))
        return F.interpolate(scores, scale_factor=2.0, mode="bilinear"), coarse

    @torch.no_grad()
    def initialise(self, pretrained: Mapping[str, Tensor], colour: bool, generator: torch.Generator) -> None:
        """Unless the input is a picture in colour, its channels share the first layer's filters for grey."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_uniform_(layer.weight, 5**0.5, generator=generator)
                if layer.bias is not None:
                    layer.bias.zero_()
        for head in (self.head, self.coarse_head):
            assert head.bias is not None
            head.bias[0] = 3  # most pixels are background
        state, channels = {name: pretrained[name] for name in self.encoder.state_dict()}, self.encoder.conv1.in_channels
        if not colour:
            state["conv1.weight"] = state["conv1.weight"].sum(dim=1, keepdim=True).repeat(1, channels, 1, 1) / channels
        self.encoder.load_state_dict(state)


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bfloat16() -> bool:
    """Where a processor only imitates it, it is slower than float32."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def mixed_precision() -> torch.autocast:
    return torch.autocast(device().type, torch.bfloat16, enabled=has_bfloat16())


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Limit PyTorch in this thread alone, and leave the user's own setting as it is."""
    torch.get_num_threads()  # a thread's first call would undo the limit
    with threadpool_limits(count, "openmp"):
        yield


def _convolution(inputs: int, outputs: int, size: int = 3, dilation: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, padding=dilation * (size // 2), dilation=dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Encoder(nn.Module):
    """The layers bear the names that they have in the pretrained file."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, ENCODER[0], 7, 2, 3, bias=False), nn.BatchNorm2d(ENCODER[0])
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Residual(inputs, outputs), _Residual(outputs, outputs))
            for inputs, outputs in pairwise(ENCODER)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        half = self.bn1(self.conv1(images)).relu_()
        quarter = self.layer1(F.max_pool2d(half, 3, 2, 1))
        eighth = self.layer2(quarter)
        return [half, quarter, eighth, self.layer3(eighth)]


class _Residual(nn.Module):
    """One that doubles the channels halves the sides."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, values: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(values)).relu_())) + self.downsample(values)).relu_()
