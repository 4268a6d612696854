"""CT of the trunk at the lumbar spine, in Hounsfield units."""

from functools import reduce

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from levelcrf.core.case import Case
from levelcrf.core.volume import Array, Mask
from levelcrf.phantoms.drawing import Points, blob, centred_points, paint, ripples

AIR, FAT, FLUID, DISC, BONE = -1000, -100, 15, 75, 700
SPINE = 22.0  # mm from the middle of the trunk back to the middle of the vertebral body


def abdomen(seed: int) -> Case:
    """One slice with the skeletal muscle labelled. The organs are as bright as the muscle, and the table is in view."""
    rng = np.random.default_rng([seed, 2])
    spacing = (5.0, 1.6, 1.6)
    z, y, x = centred_points((1, 192, 256), spacing)
    image, muscle, _ = _trunk(rng, (z, y + 8, x))
    return Case.from_arrays(f"synthetic-abdomen-{seed:02}", {"ct": image}, spacing, muscle.astype(np.uint8))


def vertebra(seed: int) -> Case:
    """A volume round the spine, with its vertebrae labelled."""
    rng = np.random.default_rng([seed, 3])
    spacing = (3.5, 1.25, 1.25)
    z, y, x = centred_points((20, 128, 128), spacing)
    image, _, bone = _trunk(rng, (z + rng.uniform(-9, 9), y + 50, x))
    return Case.from_arrays(f"synthetic-spine-{seed:02}", {"ct": image}, spacing, bone.astype(np.uint8))


def _trunk(rng: Generator, points: Points) -> tuple[Array, Mask, Mask]:
    """The image, and where the muscle and the bone are."""
    z, down, across = points
    image = np.full(np.broadcast_shapes(*(axis.shape for axis in points)), AIR, np.float32)
    table = down - 143 + across**2 / 1500
    paint(image, np.minimum(6 - np.abs(table), 172 - np.abs(across)), 250)
    paint(image, np.minimum(4 - np.abs(table), 170 - np.abs(across)), -900)

    size, turn, (drop, shift) = rng.uniform(0.92, 1.04), rng.uniform(-0.05, 0.05), rng.uniform(-5, 5, 2).tolist()
    y = (down - drop + turn * across) / size + 1.5 * ripples(rng, (down, across), 150)
    x = (across - shift - turn * down) / (size * rng.uniform(0.96, 1.04)) + 1.5 * ripples(rng, (down, across), 150)
    fat, tissue = rng.uniform(10, 22), rng.uniform(38, 52)
    wall = blob((y, x), (0, 0), (96, 136), power=2.4)
    skin = wall + fat * (0.85 + 0.3 * (x / 136) ** 2)
    paint(image, skin, FLUID)
    paint(image, skin - 1.6, FAT)

    muscle, bone = _muscle(rng, y, x, wall), _vertebrae(z, y - SPINE, x)
    cavity = np.minimum(-muscle - 0.6, wall - 6)
    _paint_organs(rng, image, (z, y, x), cavity, tissue)
    streaks = 40 * (ripples(rng, (y, x), 11, count=16) - 1.5).clip(0)
    paint(image, muscle, tissue - streaks)
    paint(image, blob((y, x), (SPINE, 0), (18, 24), power=2.4), DISC)
    paint(image, blob((y, x), (SPINE + 26, 0), (9, 11)), FLUID)
    paint(image, bone, BONE * rng.uniform(0.7, 1))
    paint(image, bone - 2, rng.uniform(140, 230) + 22 * ripples(rng, (z, y, x), 7))

    grain = ndimage.gaussian_filter(rng.standard_normal(image.shape, np.float32), (0, 0.6, 0.6))
    image += 24 * grain * (image > AIR + 50)
    canal = blob((y, x), (SPINE + 26, 0), (9, 11)) > 0
    return image.round().astype(np.int16), (muscle > 0) & (bone <= 0) & ~canal, bone > 0


def _muscle(rng: Generator, y: Array, x: Array, wall: Array) -> Array:
    side, bulk = np.abs(x), rng.uniform(0.88, 1.12)
    flank = 13 * np.exp(-(((side - 128) / 42) ** 2))
    rectus = 8 * np.exp(-(((side - 36) / 24) ** 4)) * (y < 0)
    ring = np.minimum(wall, bulk * (4 + flank + rectus) - wall)
    erector = blob((y, side), (71, 34), (24 * bulk, 32), power=2.6)
    quadratus = blob((y + 0.25 * (side - 66), side), (54, 68), (9 * bulk, 24))
    psoas = blob((y, side), (SPINE + 7, 41), (19 * bulk, 14 * bulk))
    return reduce(np.maximum, [ring, erector, quadratus, psoas])


def _vertebrae(z: Array, y: Array, x: Array) -> Array:
    """A stack of vertebrae, with `y` from the middle of their bodies and one centred on z = 0."""
    level, side = (z + 17.5) % 35 - 17.5, np.abs(x)
    waist = 1.5 * np.cos(level * np.pi / 14)
    canal = blob((y, x), (26, 0), (9, 11))
    body = np.minimum(blob((y, x), (0, 0), (18, 24), power=2.4) - waist + 1, 13.5 - np.abs(level))
    pedicles = blob((level, y, side), (3, 23, 15), (9, 14, 4.8))
    laminae = blob((level, y + 0.55 * side, side), (-4, 42, 4), (14, 5.5, 17))
    wings = blob((level, y - 0.25 * side, side), (2, 25, 28), (6.5, 3.8, 17))
    facets = blob((np.abs(level), y, side), (15, 37, 17), (9, 6.5, 5.5))
    spinous = blob((level, y, x), (-5, 54, 0), (11, 18, 4.2))
    return np.minimum(reduce(np.maximum, [body, pedicles, laminae, wings, facets, spinous]), -canal)


def _paint_organs(rng: Generator, image: Array, points: Points, cavity: Array, tissue: float) -> None:
    """Liver, kidneys, vessels and bowel, which press against the muscle from inside."""
    z, y, x = points
    free = np.minimum(cavity, -blob((y, x), (SPINE + 20, 0), (44, 50)))

    def place(field: Array) -> Array:
        nonlocal free
        field = np.minimum(field, free)
        free = np.minimum(free, -field - 1.8)
        paint(image, field, tissue + rng.uniform(-4, 4))
        return field

    place(blob((y, x), (SPINE - 32, 9), (10, 10)))
    place(blob((y, x), (SPINE - 30, -19), (8, 13)))
    for way in (-1, 1):
        depth = rng.uniform(12, 22)
        kidney = blob((z, y - 0.3 * (way * x - 80), way * x), (0, depth, 80), (60, 27, 22))
        place(np.minimum(kidney, -blob((y - 0.6 * (way * x - 72), way * x), (depth - 6, 64), (6, 18))))
        free = np.minimum(free, -kidney - 3)
    place(blob((y, x - 0.25 * np.abs(y + 14)), (-14, -114), (rng.uniform(40, 62), rng.uniform(22, 36))))
    for loop in range(26):
        angle, reach = rng.uniform(-1.75, 1.75), rng.uniform(0.45, 0.9)
        centre, slant = (-88 * reach * np.cos(angle), 124 * reach * np.sin(angle)), rng.uniform(-0.5, 0.5)
        slanted = (y + slant * (x - float(centre[1])), x)
        bowel = place(blob(slanted, centre, rng.uniform(9, 19, 2).tolist()))
        if loop % 5 == 0:
            paint(image, np.minimum(bowel - 3, float(centre[0]) - y), AIR + 100)
