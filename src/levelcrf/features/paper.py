"""The paper's features: the channels, their symmetry images, and depth inside the outline."""

from collections.abc import Sequence

import numpy as np

from levelcrf.core.volume import Array, Floats
from levelcrf.preprocessing.scan import Scan


def paper_names(channels: Sequence[str], symmetry: bool) -> list[str]:
    return [*channels, *(f"{name}, less its mirror image" for name in channels if symmetry), "depth"]


def paper_features(scan: Scan, symmetry: bool) -> Floats:
    """Shape (features, z, y, x)."""
    differences = [scan.image - scan.image[..., mirror_columns(scan)]] if symmetry else []
    return np.concatenate([scan.image, *differences, scan.depth[None]])


def mirror_columns(scan: Scan) -> Array:
    """For each column, the one as far to the other side of the body's midline."""
    columns = np.arange(scan.grid.shape[2])
    midline = np.average(columns, weights=scan.body.sum(axis=(0, 1)))
    return (round(2 * midline) - columns).clip(0, len(columns) - 1)
