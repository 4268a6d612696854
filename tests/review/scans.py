"""Small CT scans with a ball of muscle at the patient's right front and one of fat at the left back."""

from functools import cache

import numpy as np

import levelcrf
from levelcrf.core.case import Case
from levelcrf.core.volume import Grid
from levelcrf.review.store import Store
from levelcrf.review.worklist import Worklist
from tests.io.twins import nifti

SHAPE, STEPS = (48, 44, 14), (1.5, 1.25, 3.0)
RAS = np.diag([*STEPS, 1.0])
MUSCLE, FAT = (14, 8, 3), (-14, -8, -3)  # millimetres to the right, the front and the head


def voxels(seed, radius=9, noise=6):
    """The image and its labels, with axes that run to the right, the front and the head."""
    points = (np.moveaxis(np.indices(SHAPE), 0, -1) - (np.array(SHAPE) - 1) / 2) * STEPS
    labels = (np.linalg.norm(points - MUSCLE, axis=-1) < radius) + 2 * (np.linalg.norm(points - FAT, axis=-1) < 7)
    image = np.choose(labels, [0, 110, -120]) + np.random.default_rng(seed).normal(0, noise, SHAPE)
    return image.astype(np.int16), labels.astype(np.uint8)


def case(seed, name=None, **options):
    image, labels = voxels(seed, **options)
    return Case(name or f"scan-{seed}", {"ct": image}, Grid(SHAPE, RAS), labels)


def folder(path, names="ab"):
    for seed, name in enumerate(names, 10):
        nifti(path / f"{name}.nii.gz", voxels(seed)[0], RAS)
    return path


@cache
def model(planar=False):
    cases = [case(seed).axial_slice(6) if planar else case(seed) for seed in range(2)]
    return levelcrf.train(cases, paper=True, prior=False, structures={"muscle": (1,), "fat": (2,)})


def reopened(scan, trained=None, level=None):
    """The chart that a new run of the program finds, and its worklist."""
    worklist = Worklist(trained or model(), [scan], Store())
    return worklist.open_case(scan, level), worklist
