"""How much the image changes on the way from a seed to each voxel."""

import numba
import numpy as np

from levelcrf.volume import Floats, Mask


def lowest_pass(image: Floats, seed: Mask) -> Floats:
    """For each voxel, the darkest value on the brightest path to it from the seed: a grey reconstruction."""
    level = np.where(seed, image, image.min()).astype(np.float32, order="C")
    _flood(level, np.ascontiguousarray(image, np.float32))
    return level


@numba.njit(nogil=True, cache=True)
def _flood(level: Floats, image: Floats) -> None:
    depth, height, width = level.shape
    for sweep in range(4):
        way = 1 if sweep % 2 == 0 else -1
        for z in range(depth) if way > 0 else range(depth - 1, -1, -1):
            for y in range(height) if way > 0 else range(height - 1, -1, -1):
                for x in range(width) if way > 0 else range(width - 1, -1, -1):
                    best = level[z, y, x]
                    if 0 <= z - way < depth:
                        best = max(best, level[z - way, y, x])
                    if 0 <= y - way < height:
                        best = max(best, level[z, y - way, x])
                    if 0 <= x - way < width:
                        best = max(best, level[z, y, x - way])
                    level[z, y, x] = min(best, image[z, y, x])
