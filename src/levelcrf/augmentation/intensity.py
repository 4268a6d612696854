"""Intensity augmentation: gain, bias field, blur, noise and contrast."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from levelcrf.augmentation.settings import AugmentationSettings
from levelcrf.core.volume import Array, Floats
from levelcrf.filters.gaussian import gaussian
from levelcrf.preprocessing.scan import Example


def random_gain(
    rows: Floats, channel: Array, shifted: Array, gain: float, shift: float, rng: np.random.Generator
) -> None:
    """Give each row's channels another contrast and brightness, in place.

    `channel` has each column's, and `shifted` tells whether the column is a brightness rather than a difference.
    """
    gains, shifts = rng.standard_normal((2, len(rows), channel.max() + 1), np.float32)
    rows *= np.exp(gain * gains).take(channel, axis=1)
    rows += (shift * shifts).take(channel, axis=1) * shifted.astype(np.float32)


def random_bias_field(
    channel: Floats, spacing: tuple[float, ...], augmentation: AugmentationSettings, rng: np.random.Generator
) -> Floats:
    """Under other coils and another grey scale, with the same median and interquartile range."""
    waves = smooth_noise(channel.shape, np.multiply(channel.shape, spacing).max() / 8, np.array(spacing), rng)
    shaded = ((channel - channel.min()) * np.exp(augmentation.bias_field * waves)) ** float(
        np.exp(rng.normal(0, augmentation.gamma))
    )
    some = np.flatnonzero(channel >= min(channel.min() + 1e-3, channel.max()))[::7]  # not the blank round a body
    low, middle, high = np.percentile([channel.ravel()[some], shaded.ravel()[some]], [25, 50, 75], axis=1).tolist()
    return (shaded - middle[1]) * ((high[0] - low[0]) / (high[1] - low[1] + 1e-6)) + middle[0]


def random_lesion_contrast(example: Example, augmentation: AugmentationSettings, rng: np.random.Generator) -> Example:
    """With a lesion that stands out less, or a little more, in each channel. Usual tissue is 0 in a `Scan`."""
    scan, unit = example.scan, min(example.scan.spacing[1:])
    lesion = (1.6 * gaussian(example.target > 0, 1.2 * unit, scan.spacing)).clip(0, 1) * scan.body
    lost = 1 - rng.uniform(*augmentation.lesion_contrast, (len(scan.image), 1, 1, 1)).astype(np.float32)
    return replace(
        example, scan=replace(scan, image=scan.image - lost * lesion * gaussian(scan.image, unit, scan.spacing))
    )


def random_blur_or_noise(channels: Floats, spacing: Sequence[float], rng: np.random.Generator) -> Floats:
    """As from a softer or a sharper reconstruction."""
    if rng.random() < 0.35:
        return gaussian(channels, rng.uniform(0.5, 1.1), spacing)
    noise = smooth_noise(channels.shape, 0.5, np.array(spacing), rng)
    return channels + np.float32(rng.uniform(0, 0.3)) * noise


def random_enhancement(blend: Floats, target: Array, spacing: Sequence[float], rng: np.random.Generator) -> Floats:
    """Bright columns in the soft tissue, as the aorta and the kidneys are with contrast agent."""
    places = np.indices(blend.shape[1:]).T * spacing[1:]
    columns = np.zeros(blend.shape[1:], np.float32)
    for _ in range(4):
        middle, radii = rng.random(2) * places[-1, -1], rng.uniform(8, 20) * rng.uniform(0.8, 1.25, 2)
        columns[(((places - middle) / radii) ** 2).sum(axis=-1).T < 1] = rng.uniform(0.2, 0.9)
    clear = ~ndimage.maximum_filter((target > 0).any(axis=0), 3)
    return gaussian(columns * (clear & (np.abs(gaussian(blend, 1.5, spacing)) < 0.4)), 0.7, spacing)


def smooth_noise(shape: tuple[int, ...], length: float, spacing: Array, rng: np.random.Generator) -> Floats:
    """Smooth noise with a standard deviation of 1."""
    noise = gaussian(rng.standard_normal(shape, np.float32), length, spacing.tolist())
    return noise / max(float(np.sqrt(np.mean(noise**2))), 1e-9)
