"""A user's strokes as terms of the energy.

A stroke is a hard constraint where it lies. Round it, it takes over the evidence of the voxels that were wrong for the
same reason: those that a short path reaches through image and evidence like the stroke's own.
"""

import heapq
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage
from skimage.segmentation import flood

from levelcrf.core.errors import InputError
from levelcrf.core.jit import compiled
from levelcrf.core.segment import Classes
from levelcrf.core.volume import Array, Floats, Grid, Mask, Volume, bounding_box
from levelcrf.filters.gaussian import gaussian
from levelcrf.filters.min_max import min_max_filter
from levelcrf.models.prediction import BACKGROUND, Potentials, Prediction
from levelcrf.models.structure import Structure
from levelcrf.preprocessing.scan import Scan

SURE = 6.0  # logits that a stroke lends the voxels next to it
LEAST_REACH = 0.08  # of the scan's longest side: how far a dab spreads through voxels that are just like it
MOST_REACH = 0.3
REACH_PER_LENGTH = 1.5  # a longer stroke speaks of a larger region
UNLIKE_IMAGE = 6.0  # what a millimetre costs on top, for a squared difference of 1 from the stroke's tones
UNLIKE_EVIDENCE = 0.3  # and for each unit of logits by which the model is surer there than under the stroke
RIGHT_ALREADY = 8.0  # and where the model agrees with the stroke, so that a mend does not jump a gap


def correct(prediction: Prediction, strokes: Array) -> Prediction:
    """The prediction with strokes on its case's grid folded in. See `BACKGROUND` for their values.

    Give it the model's own prediction, and all the strokes so far. Beyond their reach the potentials are unchanged.
    """
    strokes = np.reshape(strokes, prediction.case.grid.shape)
    painted = scribbles_on(Volume(strokes, prediction.case.grid), prediction.grid, prediction.structures)
    classes = Classes.of(prediction.structures)
    potentials = [
        apply_scribbles(one, sides_of(painted, classes, k), prediction.scan, structure, longest_side(prediction.scan))
        for k, (one, structure) in enumerate(zip(prediction.potentials, prediction.structures, strict=True))
    ]
    return replace(prediction, potentials=tuple(potentials), strokes=strokes)


def scribbles_on(strokes: Volume, grid: Grid, structures: Sequence[Structure]) -> Array:
    """Strokes on a working grid: -1 unpainted, and else the number of the class. See `Classes`.

    A voxel takes the painted voxel nearest its centre, so that a thin stroke survives on a coarse grid.
    """
    box = bounding_box(strokes.data)
    strokes = Volume(strokes.data[box], strokes.grid.crop(box))
    at = np.nonzero(strokes.data)
    values = strokes.data[at]
    labels = [BACKGROUND, *Classes.of(structures).labels[1:]]
    if (stray := values[~np.isin(values, labels)]).size:
        raise InputError(f"The strokes hold the label {stray[0]}, which belongs to no structure.")
    classes = np.full(BACKGROUND + 1, -1, np.int8)
    classes[labels] = range(len(labels))
    painted = classes[strokes.resample_to(grid, labels=True, fill=0).data]
    matrix = strokes.grid.to(grid).astype(np.float32)
    places = matrix[:3, :3] @ np.array(at, np.float32) + matrix[:3, 3:]
    nearest = np.rint(places).astype(np.intp)
    missed = np.flatnonzero(((nearest >= 0) & (nearest < np.array(grid.shape)[:, None])).all(axis=0))
    missed = missed[painted[*nearest[:, missed]] < 0]
    missed = missed[np.argsort(-np.square(places - nearest)[:, missed].sum(axis=0), kind="stable")]
    painted[*nearest[:, missed]] = classes[values[missed]]
    return painted


def sides_of(painted: Array, classes: Classes, k: int) -> Array:
    """The k-th structure's constraints: 1 inside, -1 outside and 0 where nothing is painted."""
    return 2 * classes.inside(painted, k).view(np.int8) - (painted >= 0)


def longest_side(scan: Scan) -> float:
    """What reaches are measured by, so that they suit a hippocampus as well as a trunk."""
    return float(np.multiply(scan.grid.shape, scan.spacing).max())


def apply_scribbles(potentials: Potentials, fixed: Array, scan: Scan, structure: Structure, side: float) -> Potentials:
    """One structure's evidence with constraints, and with the mistakes round them put right."""
    bias = np.float32(structure.tuning.bias)
    wrong = fixed * (potentials.node + bias) < 0
    if not wrong.any():
        return replace(potentials, fixed=fixed)
    box = bounding_box(wrong, np.ceil(MOST_REACH * side / np.array(scan.spacing)).astype(int).tolist())
    sides, logits = np.ascontiguousarray(fixed[box]), potentials.node[box] + bias
    reach = np.zeros(sides.shape, np.float32)
    for sign in np.unique(fixed[wrong]):
        reach += _reach(sign * sides, wrong[box], scan.spacing, side)
    tones = gaussian(np.arcsinh(scan.image[:, *box]), 0.6 * min(scan.spacing[1:]), scan.spacing)
    pull = spread_scribbles(sides, reach, tones, logits.clip(-2 * SURE, 2 * SURE), np.array(scan.spacing, np.float32))
    # Where boundary is dear, the evidence must be firm enough to pay for the new outline.
    cost = np.mean([edge[wrong].mean() for edge in potentials.edge[1:]]) / min(scan.spacing[1:])
    firm = np.float32(max(SURE, 2 * cost * structure.edge_scale * structure.tuning.smoothness))
    near = np.nonzero(pull)
    way, share = np.sign(pull[near]), np.abs(pull[near])
    before = way * logits[near]
    node = potentials.node.copy()
    node[box][near] = way * np.maximum(before, (1 - share) * before.clip(-firm) + share * firm) - bias
    return replace(potentials, node=node, fixed=fixed)


def island(labels: Array, at: Sequence[int]) -> Mask:
    """The connected piece of a result that holds a voxel. It is empty if that voxel is background."""
    piece = np.zeros(labels.shape, bool)
    if labels[*at]:
        box = bounding_box(labels)
        piece[box] = flood(labels[box] > 0, tuple(i - part.start for i, part in zip(at, box, strict=True)))
    return piece


def _reach(sides: Array, wrong: Mask, spacing: Sequence[float], side: float) -> Floats:
    """How far the mistaken voxels of each positive stroke may spread.

    A long stroke spreads further, and one that only grazes a mistake less. One that is hemmed in by paint of the other
    side is an outline, which says itself where the mistake ends.
    """
    reach = np.zeros(wrong.shape, np.float32)
    box = bounding_box(sides > 0, 1)
    painted = sides[box] > 0
    strokes, count = ndimage.label(painted, np.ones((3, 3, 3)))
    lengths = [
        np.linalg.norm([(run.stop - run.start - 1) * step for run, step in zip(stroke, spacing, strict=True)])
        for stroke in ndimage.find_objects(strokes)
    ]
    mistaken, hemmed = painted & wrong[box], painted & (min_max_filter(sides[box], 1, (1, 1, 1))[0] < 0)
    size, mistakes, contact = (np.bincount(strokes[part] - 1, minlength=count) for part in (painted, mistaken, hemmed))
    shares = np.where(contact < np.sqrt(size), mistakes / size, 0)
    reaches = np.minimum(LEAST_REACH * side + REACH_PER_LENGTH * np.array(lengths), MOST_REACH * side)
    reach[box][mistaken] = (shares * reaches)[strokes[mistaken] - 1]
    return reach


@compiled
def spread_scribbles(sides: Array, reach: Floats, tones: Floats, logits: Floats, spacing: Floats) -> Floats:
    """The share of its reach that the best placed stroke has left at each voxel, with that stroke's sign.

    This is Dijkstra's search from all the strokes at once. No path crosses a painted voxel.
    """
    depth, height, width = sides.shape
    pull = np.zeros(sides.shape, np.float32)
    queue = [(np.float32(-1), seed, seed) for seed in np.flatnonzero(reach)]
    while queue:
        left, voxel, seed = heapq.heappop(queue)
        z, y, x = voxel // (height * width), voxel // width % height, voxel % width
        if -left < abs(pull[z, y, x]):
            continue
        sz, sy, sx = seed // (height * width), seed // width % height, seed % width
        way = np.float32(sides[sz, sy, sx])
        pull[z, y, x] = -left * way
        for k in range(max(z - 1, 0), min(z + 2, depth)):
            for j in range(max(y - 1, 0), min(y + 2, height)):
                for i in range(max(x - 1, 0), min(x + 2, width)):
                    if sides[k, j, i] or abs(pull[k, j, i]) >= -left:
                        continue
                    cost = 1 + RIGHT_ALREADY * (way * logits[k, j, i] > 0)
                    cost += UNLIKE_EVIDENCE * max(way * (logits[sz, sy, sx] - logits[k, j, i]), 0)
                    for c in range(len(tones)):
                        cost += UNLIKE_IMAGE * (tones[c, k, j, i] - tones[c, sz, sy, sx]) ** 2
                    step = np.sqrt(
                        ((k - z) * spacing[0]) ** 2 + ((j - y) * spacing[1]) ** 2 + ((i - x) * spacing[2]) ** 2
                    )
                    rest = np.float32(-left - step * cost / reach[sz, sy, sx])
                    if rest > abs(pull[k, j, i]):
                        pull[k, j, i] = rest * way
                        heapq.heappush(queue, (-rest, (k * height + j) * width + i, seed))
    return pull
