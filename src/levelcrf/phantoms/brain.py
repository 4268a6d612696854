"""A skull-stripped brain MRI with a glioma, in thick slices."""

import numpy as np
from numpy.random import Generator

from levelcrf.core.case import Case
from levelcrf.core.volume import Array
from levelcrf.phantoms.drawing import Points, blob, centred_points, paint, ripples

SHAPE, SPACING = (20, 144, 120), (6.0, 1.3, 1.3)
NECROSIS, OEDEMA, ENHANCING = 1, 2, 4  # the label values of the BraTS challenge

# Each tissue's brightness in FLAIR and in T1 with contrast.
_TISSUES = {
    "white": (84, 122),
    "grey": (110, 88),
    "fluid": (24, 34),
    "nuclei": (98, 104),
    "caps": (140, 108),
    "oedema": (164, 94),
    "enhancing": (142, 205),
    "necrosis": (118, 52),
}


def brain_tumour(seed: int) -> Case:
    """Channels `flair` and `t1ce`, with labels 1 (necrosis), 2 (oedema) and 4 (enhancing tumour)."""
    rng = np.random.default_rng([seed, 1])
    z, y, x = centred_points(SHAPE, SPACING)
    size, turn = rng.uniform(0.94, 1.03), rng.uniform(-0.05, 0.05)
    points = (z / size, (y + turn * x) / size, (x - turn * y) / size)
    centre = (rng.uniform(-4, 14), rng.uniform(-30, 38), float(rng.choice([-1, 1])) * rng.uniform(27, 33))
    radius = rng.uniform(18, 24)

    depth, fields = _anatomy(rng, points, centre, radius)
    lumps = ripples(rng, points, 38)
    # Oedema runs out along the white matter and spares the cortex.
    oedema = blob(points, centre, (radius, 1.25 * radius, radius)) + 2.8 * lumps
    oedema += 1.1 * ripples(rng, points, 17) - 0.8 * fields["grey"].clip(-3, 3)
    core = (
        blob(points, centre, rng.uniform(0.5 * radius, 0.68 * radius, 3).tolist())
        + lumps
        + 0.7 * ripples(rng, points, 15)
    )
    oedema = np.minimum(np.maximum(oedema, core), depth - 2)
    core = np.minimum(core, oedema)
    fields |= {"oedema": oedema, "enhancing": core, "necrosis": core - 4.2 + 1.1 * ripples(rng, points, 12)}

    mottle = 1 + 0.045 * ripples(rng, points, 17)
    channels = {}
    for column, name in enumerate(["flair", "t1ce"]):
        image = np.full(SHAPE, _TISSUES["white"][column], np.float32)
        for tissue, field in fields.items():
            value = _TISSUES[tissue][column] * rng.uniform(0.95, 1.05)
            paint(image, field, value * mottle if tissue == "oedema" else value, 4 if tissue == "oedema" else 1.8)
        bias = 1 + 0.05 * ripples(rng, points, 260, count=3)
        seen = (image * bias + 4.5 * rng.standard_normal(SHAPE, np.float32)) * rng.uniform(0.8, 1.2)
        channels[name] = np.where(depth > 0, seen.clip(1).round(), 0).astype(np.int16)
    inside = [(fields["necrosis"] > 0) & (core > 0), core > 0, oedema > 0]
    labels = np.select(inside, [NECROSIS, ENHANCING, OEDEMA]).astype(np.uint8)
    return Case.from_arrays(f"synthetic-brain-{seed:02}", channels, SPACING, labels)


def _anatomy(
    rng: Generator, points: Points, tumour: tuple[float, ...], radius: float
) -> tuple[Array, dict[str, Array]]:
    """The depth under the brain's surface, and the healthy tissues in the order that they are painted."""
    z, y, x = points
    egg = (z, y, x * (1 - 0.0014 * y))
    notch = 5 * np.exp(-((x / 5) ** 2)) * (np.abs(y) / 84) ** 2
    depth = blob(egg, (-4, 0, 0), (62, 84, 67), power=2.25) - notch + 0.5 * ripples(rng, points, 45)

    # The tumour pushes its neighbours aside.
    away = [axis - middle for axis, middle in zip(points, tumour, strict=True)]
    push = 0.3 * np.exp(-sum(step**2 for step in away) / (1.4 * radius) ** 2)
    z, y, x = (axis - push * step for axis, step in zip(points, away, strict=True))
    side = np.abs(x)

    # Sulci follow a maze on the surface. Reading it further out makes them run inwards.
    outwards = 1 / (1 - 0.8 * depth.clip(0, 30) / 62)
    winding = [axis * outwards + 2 * ripples(rng, points, 27, count=4) for axis in (z, y, x)]
    maze = ripples(rng, winding, 33, count=14)
    sulci = np.hypot(4.6 * maze, (depth - 17 - 3.5 * ripples(rng, points, 50, count=4)).clip(0))
    fissure = np.hypot(side, blob((z, y), (-4, 0), (30, 44)).clip(0) * 1.5)
    folds = np.minimum.reduce([sulci, fissure - 0.3, depth + 0.4])

    bow = side - 5.5 - 0.0115 * (y + 6) ** 2 * np.where(y > 0, 0.8, 1)
    width = rng.uniform(4.5, 7)
    ventricles = blob((z + 0.004 * y**2, y, bow), (8, 3, 0), (15, 41, width))
    third = blob((z, y, x), (-10, 4, 0), (11, 14, 2.2))
    putamen = blob((z, y, side - 0.25 * y), (-6, -8, 27), (14, 17, 6))
    thalamus = blob((z, y, side), (-7, 13, 11), (12, 14, 9))
    return depth, {
        "grey": 3.6 - folds,
        "nuclei": np.maximum(putamen, thalamus),
        "caps": np.minimum(ventricles + 1.3, np.abs(y) - 26),
        "fluid": np.maximum.reduce([0.75 - folds, ventricles, third]),
    }
