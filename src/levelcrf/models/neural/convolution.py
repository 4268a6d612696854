"""Rectified 3x3 convolutions of images of shape (count, height, width, channels), as products that fit the cache.

A layer is a matrix with a row for each of the nine neighbours' channels, and a last row for the bias.
"""

import numpy as np
from numba.extending import register_jitable

from levelcrf.core.jit import compiled
from levelcrf.core.volume import Floats

BLOCK = 60_000  # numbers that are multiplied at a time


@compiled
def convolve(images: Floats, layer: Floats, stride: int) -> Floats:
    """The result at every `stride`-th pixel. Beyond the border the images are 0."""
    count, height, width, units = len(images), images.shape[1] // stride, images.shape[2] // stride, layer.shape[1]
    results = np.empty((count * height * width, units), np.float32)
    patches = _room(images, stride)
    for first in range(0, len(results), len(patches)):
        block = results[first : first + len(patches)]
        _exchange(images, stride, first, patches[: len(block)], False)
        np.dot(patches[: len(block)], layer, block)
        values = block.reshape(-1)
        for i in range(len(values)):
            values[i] = max(values[i], np.float32(0))
    return results.reshape(count, height, width, units)


@compiled
def convolve_back(
    images: Floats, layer: Floats, stride: int, results: Floats, errors: Floats, further: bool
) -> tuple[Floats, Floats]:
    """From the loss's slope along the results, its slopes along the weights and, if `further`, along the images."""
    slope, earlier = np.zeros_like(layer), np.zeros_like(images)
    rows, patches = (errors.reshape(-1) * (results.reshape(-1) > 0)).reshape(-1, layer.shape[1]), _room(images, stride)
    for first in range(0, len(rows), len(patches)):
        block = rows[first : first + len(patches)]
        _exchange(images, stride, first, patches[: len(block)], False)
        slope += np.dot(patches[: len(block)].T, block)
        if further:
            _exchange(earlier, stride, first, np.dot(block, layer.T), True)
    return slope, earlier


@register_jitable
def _room(images: Floats, stride: int) -> Floats:
    """For the patches of a block of whole lines. The last column stays 1, for the bias."""
    count, height, width, channels = images.shape
    lines = min(BLOCK * stride // (9 * channels * width) + 1, count * height // stride)
    return np.ones((lines * width // stride, 9 * channels + 1), np.float32)


@register_jitable
def _exchange(images: Floats, stride: int, first: int, patches: Floats, back: bool) -> None:
    """Copy the neighbours of each result, from the `first` on, into `patches`. With `back`, add those to the images."""
    _, height, width, channels = images.shape
    flat, held, across = images.reshape(-1), patches.reshape(-1), width // stride
    for line in range(len(patches) // across):
        middle = (first // across + line) * stride  # counted through all the images
        for dy in range(3):
            inside = 0 <= middle % height + dy - 1 < height
            for x in range(across):
                # Unsigned indices let the copies be vectorised.
                at = np.uint64(((middle + dy - 1) * width + x * stride - 1) * channels)
                to = np.uint64((line * across + x) * patches.shape[1] + 3 * dy * channels)
                low = np.uint64(channels * (x == 0) * inside)
                high = np.uint64(channels * (3 - (x * stride == width - 1)) * inside)
                if back:
                    for k in range(low, high):
                        flat[at + k] += held[to + k]
                    continue
                if high - low < 3 * channels:
                    held[to : to + np.uint64(3 * channels)] = 0
                for k in range(low, high):
                    held[to + k] = flat[at + k]
