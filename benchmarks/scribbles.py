"""Scribbles made from whole labels, as people draw them: a thin curve in each structure, and one round them all."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from skimage.morphology import skeletonize

from levelcrf import Case


def scribbled(case: Case, seed: int = 0) -> Case:
    """The case with labels on about 4 % of the voxels of each acquired slice."""
    rng, axis = np.random.default_rng(seed), case.grid.thick_axis or 0
    pixel = min(case.grid.spacing)
    known = np.zeros(case.grid.shape, bool)
    for labels, drawn in zip(np.moveaxis(case.labels, axis, 0), np.moveaxis(known, axis, 0), strict=True):
        for value in np.unique(labels[labels > 0]):
            inside = labels == value
            depth = ndimage.distance_transform_edt(inside)
            # In a thick structure the pen goes round the middle, and in a thin one along it.
            line = np.abs(depth - 0.6 * depth.max()) < 0.6 if depth.max() * pixel > 12 else skeletonize(inside)
            drawn |= _pen(line, rng) & ndimage.binary_erosion(inside)
        middle = np.hypot(*(np.indices(labels.shape).T - np.divide(labels.shape, 2)).T) < 20 / pixel
        away = pixel * ndimage.distance_transform_edt(~(labels > 0 if labels.any() else middle))
        wobble = ndimage.gaussian_filter(rng.normal(size=labels.shape), 20)
        away = away * np.exp(0.3 * wobble / wobble.std())
        for distance in rng.uniform(12, 30), rng.uniform(50, 90):
            drawn |= _pen(np.abs(away - distance) < 0.6 * pixel, rng) & (labels == 0)
    return replace(case, labels=case.labels * known, known=known)


def _pen(line: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Three pixels wide, and with a fifth of the way round left open."""
    if not line.any():
        return line
    down, across = (np.indices(line.shape).T - ndimage.center_of_mass(line)).T
    angle = (np.arctan2(down, across) / (2 * np.pi) + rng.random()) % 1
    return ndimage.binary_dilation(line & (angle < 0.8))
