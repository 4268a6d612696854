"""A scripted annotator, which knows the true mask and paints as a person would."""

import numpy as np
from scipy import ndimage

from levelcrf.core.volume import Array, Mask, bounding_box
from levelcrf.models.prediction import BACKGROUND

LENGTH = 15  # voxels
BRUSH = np.ones((3, 3), bool)


def three_slices(truth: Mask) -> list[int]:
    """The axial slices at a quarter, half and three quarters of an upright mask's height."""
    height = bounding_box(truth)[0]
    return [round(height.start + share * (height.stop - 1 - height.start)) for share in (0.25, 0.5, 0.75)]


def paint_slice(strokes: Array, truth: Mask, index: int) -> None:
    strokes[index] = np.where(truth[index], 1, BACKGROUND)


def paint_stroke(strokes: Array, truth: Mask, found: Mask) -> int:
    """Paint one short straight stroke through the deepest point of the largest error, and return its axial slice.

    The stroke stays within the error, and stops before its brush would cross the true outline.
    """
    box = bounding_box(truth | found, 2)
    pieces = []
    for inside in (True, False):
        parts, _ = ndimage.label((truth[box] == inside) & (found[box] != inside))
        sizes = np.bincount(parts.ravel(), minlength=2)[1:]
        pieces.append((sizes.max(), inside, parts == sizes.argmax() + 1))
    _, inside, error = max(pieces, key=lambda piece: piece[0])
    z, *centre = np.unravel_index(ndimage.distance_transform_edt(error).argmax(), error.shape)
    room = error[z] & ndimage.binary_erosion(truth[box][z] == inside, BRUSH)
    line = np.zeros(room.shape, bool)
    line[*max((_run(room, centre, angle) for angle in np.arange(12) * np.pi / 12), key=len).T] = True
    dab = ndimage.binary_dilation(line & room, BRUSH) | line
    strokes[box][z][dab] = 1 if inside else BACKGROUND
    return box[0].start + int(z)


def _run(room: Mask, centre: list[int], angle: float) -> Array:
    """The pixels of a line through the centre, as far each way as there is room."""
    points = [centre]
    for way in (1, -1):
        for step in range(1, LENGTH // 2 + 1):
            point = np.rint(centre + way * step * np.array([np.sin(angle), np.cos(angle)])).astype(int)
            if (point < 0).any() or (point >= room.shape).any() or not room[*point]:
                break
            points.append(point.tolist())
    return np.array(points)
