"""Which values a scan's black and white stand for, in the viewer and in a report alike."""

import numpy as np

from levelcrf.core.volume import Array


def contrast_limits(data: Array) -> tuple[float, float]:
    """Limits that leave out the few extreme voxels, judged from a sample."""
    sample = data[tuple(slice(None, None, max(size // 48, 1)) for size in data.shape)].astype(np.float32)
    low, high = np.percentile(np.nan_to_num(sample), [0.1, 99.95]).tolist()
    return low, high if high > low else low + 1
