"""Between grids and napari's world.

napari's brush needs layers that are not turned, so the world's axes are those of the upright grid, whatever its tilt.
A layer gets a scale and a shift along them, and keeps the true grid in its metadata. Parallel grids thus line up
without knowing of each other. A layer from another reader is taken to be upright as it is shown.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from levelcrf.case import Case, Source
from levelcrf.errors import InputError
from levelcrf.volume import UPRIGHT, Array, Grid, Volume

KEY = "levelcrf"


@dataclass(frozen=True)
class Origin:
    """What our layers keep in `metadata["levelcrf"]`. `grid` is that of the layer's array."""

    grid: Grid
    source: Source | None = None
    case: str = ""
    channel: str = ""
    notes: tuple[str, ...] = ()


def origin_of(layer: Any) -> Origin | None:
    return layer.metadata.get(KEY)


def placement(grid: Grid) -> dict[str, Any]:
    """The keyword arguments that put a layer on an upright grid."""
    return {
        "scale": grid.spacing,
        "translate": tuple(np.linalg.solve(_axes(grid), grid.affine[:3, 3]).tolist()),
        "units": ("mm" if grid.measured else "pixel",) * 3,
    }


def grid_of(layer: Any, frame: Grid | None = None) -> Grid:
    """Where a layer's voxels lie. One that is not ours is read as lying over the scan whose grid is `frame`."""
    if layer.ndim not in (2, 3):
        raise InputError(f"{layer.name}: the layer has {layer.ndim} axes. Split it into layers of two or three.")
    corner = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    steps = np.array([layer.data_to_world(step) - corner for step in np.eye(layer.ndim)]).T
    lengths = np.array([(1 * unit).m_as("mm") if is_length(unit) else 1.0 for unit in layer.units])
    affine = np.eye(4)
    affine[3 - layer.ndim : 3, 3 - layer.ndim :] = lengths[:, None] * np.column_stack([steps, corner])
    origin = origin_of(layer)
    frame = origin.grid if origin else frame
    if frame is not None and layer.ndim == 2 and frame.planar:
        affine[0, [0, 3]] = frame.upright().spacing[0], placement(frame.upright())["translate"][0]
    affine[:3] = (UPRIGHT if frame is None else _axes(frame.upright())) @ affine[:3]
    grid = Grid((1, *_full(layer).shape[: layer.ndim])[-3:], affine)
    return replace(grid, measured=any(map(is_length, layer.units)) or not np.allclose(grid.spacing, 1))


def is_length(unit: Any) -> bool:
    return bool(unit.is_compatible_with("mm"))


def volume_of(layer: Any, frame: Grid | None = None) -> Volume:
    """A layer's values and grid. It reads a lazy array, so call it in a task; `frame` is as for `grid_of`."""
    grid = grid_of(layer, frame)
    if getattr(layer, "rgb", False):
        raise InputError(f"{layer.name}: a colour picture cannot be used here.")
    return Volume(np.asarray(_full(layer)).reshape(grid.shape), grid)


def labels_on(layer: Any, grid: Grid) -> Array:
    """A copy of any Labels layer, on the grid of the scan that it lies over."""
    return np.array(volume_of(layer, grid).on(grid, labels=True, fill=0).data)


def slice_in_view(viewer: Any, grid: Grid) -> int:
    """The axial slice of an upright grid that the viewer's slider is at."""
    height = viewer.dims.point[-3] if viewer.dims.ndim >= 3 else 0
    index = round((height - placement(grid)["translate"][0]) / grid.spacing[0])
    return int(np.clip(index, 0, grid.shape[0] - 1))


def go_to(viewer: Any, grid: Grid, index: Sequence[float]) -> None:
    """Move the viewer's sliders to a voxel of an upright grid."""
    point = np.round(index) * grid.spacing + placement(grid)["translate"]
    viewer.dims.set_point(range(viewer.dims.ndim - 3, viewer.dims.ndim), point.tolist())


def case_from_layers(layers: Sequence[Any]) -> Case:
    """An upright case whose channels are the Image layers, and whose labels are the Labels layer if there is one.

    It reads lazy arrays, so call it in a task.
    """
    images = [layer for layer in layers if isinstance(layer, Image)]
    drawn = [layer for layer in layers if isinstance(layer, Labels)]
    if not images or len(drawn) > 1:
        raise InputError("Choose at least one image layer, and at most one labels layer.")
    grid = grid_of(images[0]).upright()
    first = origin_of(images[0]) or Origin(grid)
    channels: dict[str, Array] = {}
    for layer in images:
        for name, volume in _channels(layer, first.grid).items():
            channels[layer.name if name in channels else name] = volume.on(grid).data
    source = first.source if first.grid.matches(grid) else None
    if source is not None:
        others = [origin.source for origin in map(origin_of, layers) if origin and origin.source]
        source = replace(source, inputs=tuple(path for other in others for path in other.inputs))
    labels = labels_on(drawn[0], grid) if drawn else None
    return Case(first.case or images[0].name, channels, grid, labels, source=source, notes=first.notes)


def _channels(layer: Any, frame: Grid) -> dict[str, Volume]:
    origin, grid = origin_of(layer), grid_of(layer, frame)
    name = origin.channel if origin and origin.channel else layer.name
    data = np.asarray(_full(layer))
    if data.dtype.kind == "f" and not np.isfinite(data).all():
        data = np.nan_to_num(data, nan=0, posinf=0, neginf=0)
    if not layer.rgb:
        return {name: Volume(data.reshape(grid.shape), grid)}
    from levelcrf.io.images import colour_channels

    return {key: Volume(part.reshape(grid.shape), grid) for key, part in colour_channels(data, name).items()}


def _full(layer: Any) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def _axes(grid: Grid) -> Array:
    return grid.affine[:3, :3] / grid.spacing
