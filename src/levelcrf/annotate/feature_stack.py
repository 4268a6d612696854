"""What a scan looks like at each voxel, computed once so that each stroke needs only a look-up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from levelcrf.core.case import Case
from levelcrf.core.parallel import Progress, quiet
from levelcrf.core.volume import Array, Floats, Grid, Mask
from levelcrf.filters.gaussian import gaussian
from levelcrf.filters.min_max import min_max_filter
from levelcrf.interactive.corrections import longest_side
from levelcrf.models.structure import Structure
from levelcrf.preprocessing.pipeline import preprocess
from levelcrf.preprocessing.plan import PreprocessingPlan
from levelcrf.preprocessing.scan import Scan
from levelcrf.settings import TrainSettings

NATIVE_VOXELS = 4_500_000  # a body up to this size keeps its own spacing
LATTICE_VOXELS = 170_000
SCALES = (0, 1, 2, 4, 8)  # of the blurs, in voxels
PER_CHANNEL = len(SCALES) + 5
BRIGHTNESS = (1, 2)  # of a channel's features: two fine blurs
SURROUNDINGS = (3, 7)  # a wider blur, and its difference from the mirror image
PLACES = 4  # depth, and three coordinates


@dataclass(frozen=True, eq=False)
class FeatureStack:
    """A scan's features, and a coarse lattice of its voxels on which the whole of it can be judged at once.

    Attributes
    ----------
    features
        Shape (z, y, x, features), in half precision.
    steps
        Between the lattice's voxels, along each axis.
    within, lattice_rows
        Which of the lattice's voxels lie in the body, and their features.
    """

    scan: Scan
    features: Array
    steps: Array
    within: Mask
    lattice_rows: Floats

    @classmethod
    def of(cls, case: Case, outlined: bool = True, progress: Progress = quiet) -> FeatureStack:
        """Without `outlined`, the whole view is kept even if it seems to hold a body."""
        progress(0, "Computing the features")
        blank = replace(case, labels=np.zeros(case.grid.shape, np.uint8), known=None)
        plan = PreprocessingPlan.from_cases(
            [blank], [Structure(name="any")], TrainSettings(stretch=True, paper=True), 1
        )  # upright
        whole = case.grid.upright()
        extent = plan.extent if outlined else np.multiply(whole.shape, whole.spacing)
        spacing = whole.spacing if np.prod(np.divide(extent, whole.spacing)) <= NATIVE_VOXELS else plan.spacing
        scan = preprocess(case, plan.model_copy(update={"spacing": spacing, "outlined": outlined and plan.outlined}))
        maps = np.empty((PER_CHANNEL * len(scan.names) + PLACES, *scan.grid.shape), np.float16)
        for number, values in enumerate(_maps(scan)):
            maps[number] = values
            progress(number / len(maps), "Computing the features")
        features = np.ascontiguousarray(np.moveaxis(maps, 0, -1))
        steps = np.ones(3, int)
        while np.prod(np.ceil(scan.grid.shape / steps)) > LATTICE_VOXELS:
            steps[np.where(steps < scan.grid.shape, steps * scan.spacing, np.inf).argmin()] += 1
        every = tuple(slice(None, None, step) for step in steps)
        within = scan.roi[every].copy()
        return cls(scan, features, steps, within, features[every][within].astype(np.float32))

    @property
    def unit(self) -> float:
        """The length of a voxel within a slice."""
        return min(self.scan.spacing[1:])

    @property
    def lattice(self) -> Grid:
        grid = self.scan.grid
        return replace(grid, shape=self.within.shape, affine=grid.affine * [*self.steps, 1])

    def columns(self, kinds: Sequence[int]) -> list[int]:
        """The columns that hold some kinds of feature, for every channel."""
        return [PER_CHANNEL * channel + kind for channel in range(len(self.scan.names)) for kind in kinds]

    def rows(self, points: Array) -> Floats:
        return self.features[*points.T].astype(np.float32)

    def on_lattice(self, points: Array) -> tuple[Array, ...]:
        """The index of each point's nearest lattice voxel."""
        return tuple(np.minimum((points + self.steps // 2) // self.steps, np.array(self.within.shape) - 1).T)

    def marked(self, points: Array) -> Mask:
        """The lattice, true where there are points."""
        marks = np.zeros(self.within.shape, bool)
        marks[self.on_lattice(points)] = True
        return marks


def _maps(scan: Scan) -> Iterator[Array]:
    """Each spans a few units, so that one level of noise suits them all."""
    unit = min(scan.spacing[1:])

    def blur(array: Array, voxels: float) -> Floats:
        return gaussian(array, voxels * unit, scan.spacing)

    for image in np.arcsinh(scan.image):
        blurs = {voxels: blur(image, voxels) for voxels in SCALES}
        yield from blurs.values()
        yield np.sqrt(blur((image - blurs[2]) ** 2, 2))
        yield from (blurs[voxels] - scan.mirrored(blurs[voxels]) for voxels in (2, 4))
        yield from (blur(extreme, 1) for extreme in min_max_filter(blurs[1], 3 * unit, scan.spacing))
    yield 2 * scan.depth
    for index, step in zip(np.indices(scan.grid.shape, sparse=True), scan.spacing, strict=True):
        yield (3.5 * index * step / longest_side(scan)).astype(np.float16)
