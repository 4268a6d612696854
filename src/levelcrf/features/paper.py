"""The paper's features: the channels, their symmetry images, and depth inside the outline."""

from collections.abc import Sequence

import numpy as np

from levelcrf.core.volume import Floats
from levelcrf.preprocessing.scan import Scan


def paper_names(channels: Sequence[str], symmetry: bool) -> list[str]:
    return [*channels, *(f"{name}, less its mirror image" for name in channels if symmetry), "depth"]


def paper_features(scan: Scan, symmetry: bool) -> Floats:
    """Shape (features, z, y, x)."""
    differences = [scan.image - scan.mirrored(scan.image)] if symmetry else []
    return np.concatenate([scan.image, *differences, scan.depth[None]])
