"""Giving an outline back the detail that was too fine for the working grid."""

import numpy as np

from levelcrf.core.volume import Floats, Grid, Volume, bounding_box
from levelcrf.filters.gaussian import gaussian
from levelcrf.preprocessing.scan import Scan

COARSER = 1.15  # a working grid less coarse than this, against the case's, has lost nothing


def guided_upsample(phi: Floats, scan: Scan, grid: Grid) -> Floats:
    """Φ on a finer grid, moved by under a working voxel to follow the image there.

    This is a guided filter: near the contour, Φ is taken to be locally linear in each channel.
    """
    unit = min(scan.spacing[1:])
    fine = Volume(phi, scan.grid).resample_to(grid, fill=-unit).data
    if not scan.native or not (phi > 0).any() or min(scan.grid.spacing[1:]) < COARSER * min(grid.spacing[1:]):
        return fine
    box = bounding_box(phi > 0, margin=3)
    coarse, near = scan.grid.crop(box), phi[box].clip(-1.5 * unit, 1.5 * unit)
    around = scan.native[0].grid.crop(scan.native[0].grid.region_of(coarse))

    def mean(values: Floats) -> Floats:
        return gaussian(values, 1.5 * unit, scan.spacing)

    near_mean = mean(near)
    images, slopes, fits = [], [], []
    for channel in scan.native:
        image = channel.resample_to(around).data
        image = (image - image.mean()) / (image.std() or 1)
        blunt = Volume(image, around).resample_to(coarse).data
        blunt_mean = mean(blunt)
        covariance = mean(blunt * near) - blunt_mean * near_mean
        slopes.append(covariance / (mean(blunt * blunt) - blunt_mean**2 + 0.05))
        fits.append((slopes[-1] * covariance) ** 2 + 1e-6)
        images.append(Volume(image, around).resample_to(grid).data - Volume(blunt, coarse).resample_to(grid).data)
    shift = np.zeros(grid.shape, np.float32)
    for detail, slope, fit in zip(images, slopes, fits, strict=True):
        shift += detail * Volume(slope * fit / sum(fits), coarse).resample_to(grid, fill=0).data
    return fine + shift.clip(-0.45 * unit, 0.45 * unit)
