"""Preprocessing, step by step: reorient, register, strip the skull, crop, resample and normalise."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.core.volume import Grid, Volume
from levelcrf.io.channels import match_channels
from levelcrf.preprocessing.body_mask import depth_inside
from levelcrf.preprocessing.plan import PreprocessingPlan, Thumbnail, stretched
from levelcrf.preprocessing.registration import register_channels
from levelcrf.preprocessing.scan import Scan
from levelcrf.preprocessing.skull_strip import brain_mask, has_skull

MAX_VOXELS = 40_000_000
HEAD_OVER_BRAIN = np.array([1.1, 1.2, 1.2])


def preprocess(case: Case, plan: PreprocessingPlan) -> Scan:
    """The case as a model sees it."""
    case = plan.reoriented(match_channels(replace(case, labels=None, known=None), plan.channels))
    given = case.grid
    case = _in_model_units(case, plan)
    if plan.aligned:
        case = register_channels(case)
    if plan.stripped and has_skull(case):
        case = _in_model_units(replace(_strip_skull(case), grid=given), plan)

    thumbnail = Thumbnail.of(case, plan.ct)
    outline = thumbnail.body if plan.outlined else None
    box = case.grid if outline is None else thumbnail.box(case.grid)
    grid = _working_grid(case.name, box, plan.spacing)
    body = np.ones(grid.shape, bool) if outline is None else outline.resample_to(grid).data > 0.3

    def placed(part: Grid) -> Grid:
        return replace(part, affine=given.affine @ part.to(case.grid))

    image, native, scales = [], [], []
    for levels, channel in zip(thumbnail.levels, case.resample_to(box).channels.values(), strict=True):
        cleaned = levels.cleaned(channel)
        resampled = Volume(cleaned, box).resample_to(grid).data
        zero, unit = levels.scale(resampled, body)
        image.append((resampled - zero) / unit)
        native.append(Volume(cleaned, placed(box)))
        scales.append((zero, unit))
    return Scan(
        names=plan.channels,
        image=np.stack(image),
        grid=placed(grid),
        spacing=grid.spacing,
        body=body,
        depth=depth_inside(body, grid.spacing),
        fills_view=outline is None,
        ct=all(plan.ct),
        native=tuple(native),
        scales=tuple(scales),
        lateral=2 if plan.axes is None else int(np.abs(plan.axes)[:, 0].argmax()),
    )


def _in_model_units(case: Case, plan: PreprocessingPlan) -> Case:
    """Sized by its body, where only one of the case and the model knows its millimetres."""
    if case.grid.measured == plan.measured:
        return case
    box = Thumbnail.of(case, plan.ct).box(case.grid) if plan.outlined else case.grid
    ratio = np.divide(plan.extent, np.multiply(box.shape, box.spacing))
    in_plane = np.sqrt(ratio[1] * ratio[2])
    return replace(case, grid=stretched(case.grid, np.array([1 if plan.planar else ratio[0], in_plane, in_plane])))


def _strip_skull(case: Case) -> Case:
    scale = np.ones(3) if case.grid.measured else HEAD_OVER_BRAIN  # the size was guessed from the skin
    brain = brain_mask(replace(case, grid=stretched(case.grid, scale)))
    return replace(
        case, channels={name: np.where(brain, data, np.float32("nan")) for name, data in case.channels.items()}
    )


def _working_grid(name: str, box: Grid, spacing: Sequence[float]) -> Grid:
    grid = box.with_spacing(spacing)
    if np.prod(grid.shape, dtype=float) > MAX_VOXELS:
        size = " x ".join(f"{length:.0f}" for length in np.multiply(box.shape, box.spacing))
        raise InputError(
            f"{name}: the scan spans {size}, which is over {MAX_VOXELS:,} voxels at this model's spacing. "
            "Check its spacing, or crop it."
        )
    return grid
