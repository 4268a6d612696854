"""Rigid registration of a case's channels, for when the patient moved between series."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Grid, Volume, bounding_box
from levelcrf.io.formats.common import LPS
from levelcrf.io.images import finite
from levelcrf.preprocessing.normalisation import IntensityLevels

POINTS = 10_000
BINS = 16
TOLERANCE = 1 / 80  # of the body's size: about 2 mm in a head
LEAST_SHARED = 0.05  # nats of mutual information beyond chance
MOST_TURN = 30  # degrees
STILL = np.eye(4)


def register_channels(case: Case) -> Case:
    """The case with each channel moved rigidly onto the reference. Those in line already are left as they are.

    The reference is the first channel that is stored on the case's grid, so a mask lies right on that file. Single
    slices and slabs of a few are too thin to align, and are taken as they are.
    """
    if len(case.channels) < 2 or min(case.grid.shape) < 8:
        return case
    native = case.source.native if case.source else ()
    first, *others = sorted(case.channels, key=lambda name: name not in native)
    volumes = {name: Volume(data, case.grid).upright() for name, data in case.channels.items()}
    samples = _SamplePoints.of(volumes[first])
    channels = dict(case.channels)
    for name in others:
        moving = volumes[name]
        if samples is None or samples.is_registered(moving, STILL):
            continue
        # Series also differ by distortions that no rigid motion mends, so the best that is found is judged coarsely.
        motion = max(STILL, _register(volumes[first], moving, samples), key=partial(samples.shared, moving))
        if not samples.is_registered(moving, motion, nudges=3):
            raise InputError(
                f"{case.name}: the channel {name} could not be aligned with {first}. Check that both show the same "
                "part of the same patient."
            )
        if samples.travel(motion) > samples.tolerance / 4:
            moved = Volume(
                finite(moving.data), replace(moving.grid, affine=np.linalg.solve(motion, moving.grid.affine))
            )
            channels[name] = moved.resample_to(moving.grid).resample_to(case.grid).data
    return replace(case, channels=channels)


@dataclass(frozen=True, eq=False)
class _SamplePoints:
    """Fixed points in and round the reference's body, in millimetres, and the reference's grey level at each."""

    points: Array
    levels: Array
    tolerance: float

    @classmethod
    def of(cls, reference: Volume) -> _SamplePoints | None:
        """None if the reference is blank."""
        steps = np.maximum(np.array(reference.grid.shape) // 40, 1)
        thumbnail = reference.data[:: steps[0], :: steps[1], :: steps[2]].astype(np.float32)
        box = bounding_box(IntensityLevels.of(thumbnail, ct=False).tissue(thumbnail), margin=1)
        low, high = np.array([(part.start, part.stop - 1) for part in box]).T * steps
        indices = np.random.default_rng(0).uniform(low, high, (POINTS, 3))
        indices = indices[np.argsort(indices[:, 0])]  # neighbours in memory are read faster
        points = reference.grid.affine @ np.vstack([indices.T, np.ones(POINTS)])
        levels = _grey_levels(_sample(reference, points))
        size = float(((high - low) * reference.grid.spacing).max())
        return cls(points, levels, max(TOLERANCE * size, 1.5 * min(reference.grid.spacing))) if levels.any() else None

    @property
    def centre(self) -> Array:
        return self.points[:3].mean(axis=1)

    def travel(self, motion: Array) -> float:
        """How far a motion takes the points, as a root mean square in millimetres."""
        return float(np.linalg.norm(motion @ self.points - self.points) / np.sqrt(POINTS))

    def shared(self, moving: Volume, motion: Array) -> float:
        """How much the channel, after `motion`, says about the reference."""
        return _information(self.levels, _grey_levels(_sample(moving, motion @ self.points)))

    def is_registered(self, moving: Volume, motion: Array, nudges: float = 1) -> bool:
        """Whether `motion` does better than chance, and than any small shift or turn from it."""
        levels = _grey_levels(_sample(moving, motion @ self.points))
        if not levels.any():
            return True  # a blank channel has no wrong place
        shared, by_chance = (_information(self.levels, np.roll(levels, turn)) for turn in (0, POINTS // 2))
        nearby = self._small_motions(moving.grid, nudges * self.tolerance)
        return shared > by_chance + LEAST_SHARED and all(self.shared(moving, motion @ more) < shared for more in nearby)

    def _small_motions(self, grid: Grid, length: float) -> Iterator[Array]:
        """Along and about each axis, both ways."""
        radius = self.points[:3].std(axis=1).max() * np.sqrt(2)
        axes = (grid.affine[:3, :3] / grid.spacing).T
        for step in (*axes * length, *axes * -length):
            shift, turn = np.eye(4), np.eye(4)
            shift[:3, 3] = step
            turn[:3, :3] = Rotation.from_rotvec(step / radius).as_matrix()
            turn[:3, 3] = self.centre - turn[:3, :3] @ self.centre
            yield from (shift, turn)


def _information(one: Array, other: Array) -> float:
    """The mutual information of two lists of grey levels, in nats."""
    joint = np.bincount(one * BINS + other, minlength=BINS**2).reshape(BINS, BINS) / len(one)
    apart = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    return float(joint[joint > 0] @ np.log(joint[joint > 0] / apart[joint > 0]))


def _sample(volume: Volume, points: Array) -> Array:
    indices = (np.linalg.inv(volume.grid.affine) @ points)[:3]
    return finite(ndimage.map_coordinates(volume.data, indices, np.float32, order=1, mode="nearest"))


def _grey_levels(values: Array) -> Array:
    low, high = np.percentile(values, [0.5, 99.5])
    return ((values - low) * (BINS / ((high - low) or np.inf))).clip(0, BINS - 1).astype(np.intp)


def _register(fixed: Volume, moving: Volume, samples: _SamplePoints) -> Array:
    """The rigid motion from a place in `fixed` to the same anatomy in `moving`, or none if no likely one is found."""
    from levelcrf.io.formats.itk import one_at_a_time

    with one_at_a_time():
        motion = _search(fixed, moving, samples)
    turn = np.degrees(Rotation.from_matrix(motion[:3, :3]).magnitude())
    return LPS @ motion @ LPS if turn < MOST_TURN else STILL


def _search(fixed: Volume, moving: Volume, samples: _SamplePoints) -> Array:
    """The motion that ITK settles on, in its own coordinates."""
    import SimpleITK as sitk

    from levelcrf.io.formats.itk import to_itk

    def working(volume: Volume) -> sitk.Image:
        grid = volume.grid.with_spacing(np.maximum(volume.grid.spacing, 0.9 * samples.tolerance).tolist())
        data = Volume(finite(volume.data), volume.grid).resample_to(grid).data.astype(np.float32)
        return to_itk(Volume(data.clip(*np.percentile(data, [0.1, 99.9]).tolist()), grid))

    transform = sitk.Euler3DTransform()
    transform.SetCenter((LPS[:3, :3] @ samples.centre).tolist())
    images = working(fixed), working(moving)
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    shrinks = (4, 2, 1)
    shares = [min(1.0, 40_000 * shrink**3 / images[0].GetNumberOfPixels()) for shrink in shrinks]
    method.SetMetricSamplingPercentagePerLevel(shares, seed=1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetShrinkFactorsPerLevel(shrinks)
    method.SetSmoothingSigmasPerLevel([2 * samples.tolerance, samples.tolerance, 0])
    method.SetOptimizerAsRegularStepGradientDescent(
        samples.tolerance, samples.tolerance / 100, 100, gradientMagnitudeTolerance=1e-9
    )
    radius = samples.tolerance / TOLERANCE / 2
    method.SetOptimizerScales([radius**2] * 3 + [1.0] * 3)
    method.SetInitialTransform(transform, inPlace=True)
    method.SetNumberOfWorkUnits(1)  # sums in a fixed order, so that every run gives the same answer
    try:
        method.Execute(*images)
    except RuntimeError:  # the images drifted apart
        return STILL
    motion = np.eye(4)
    motion[:3, :3] = np.reshape(transform.GetMatrix(), (3, 3))
    motion[:3, 3] = transform.TransformPoint((0.0, 0.0, 0.0))
    return motion
