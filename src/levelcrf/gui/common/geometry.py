"""Between grids and napari's world.

napari's brush needs layers that are not turned, so the world's axes are those of the upright grid, whatever its tilt.
A layer gets a scale and a shift along them, and keeps the true grid in its metadata. Parallel grids thus line up
without knowing of each other. A layer from another reader is placed by its file, or else taken to be upright as
it is shown.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Labels

from levelcrf.core.case import Case, Source
from levelcrf.core.errors import InputError
from levelcrf.core.volume import UPRIGHT, Array, Grid, Volume
from levelcrf.io.formats.common import format_of, stem
from levelcrf.io.images import colour_channels, finite, read_image

if TYPE_CHECKING:
    from levelcrf.models.structure import Structure

KEY = "levelcrf"


@dataclass(frozen=True)
class Origin:
    """What our layers keep in `metadata["levelcrf"]`. `grid` is that of the layer's array."""

    grid: Grid
    source: Source | None = None
    case: str = ""
    channel: str = ""
    notes: tuple[str, ...] = ()
    structures: tuple[Structure, ...] = ()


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
    return np.array(volume_of(layer, grid).resample_to(grid, labels=True, fill=0).data)


def slice_in_view(viewer: Any, grid: Grid) -> int:
    """The axial slice of an upright grid that the viewer's slider is at."""
    return voxel_in_view(viewer, grid)[0]


def voxel_in_view(viewer: Any, grid: Grid) -> list[int]:
    """The voxel of an upright grid that the viewer's sliders are at."""
    voxel = np.subtract((0, *viewer.dims.point)[-3:], placement(grid)["translate"]) / grid.spacing
    return np.rint(voxel).astype(int).clip(0, np.array(grid.shape) - 1).tolist()


def go_to(viewer: Any, grid: Grid, index: Sequence[float]) -> None:
    """Move the viewer's sliders to a voxel of an upright grid."""
    point = np.round(index) * grid.spacing + placement(grid)["translate"]
    viewer.dims.set_point(range(viewer.dims.ndim - 3, viewer.dims.ndim), point.tolist())


def go_to_most(viewer: Any, grid: Grid, labels: Array) -> None:
    """Go to the axial slice that holds the most of some labels."""
    go_to(viewer, grid, [int(np.count_nonzero(labels, axis=(1, 2)).argmax()), *(size // 2 for size in grid.shape[1:])])


def case_from_layers(layers: Sequence[Any]) -> Case:
    """An upright case whose channels are the Image layers, and whose labels are the Labels layer if there is one.

    It reads lazy arrays, so call it in a task.
    """
    images = [layer for layer in layers if isinstance(layer, Image)]
    drawn = [layer for layer in layers if isinstance(layer, Labels)]
    if not images or len(drawn) > 1:
        raise InputError("Choose at least one image layer, and at most one labels layer.")
    own = origin_of(images[0])
    shown = grid_of(images[0])
    first = own or _as_filed(images[0]) or Origin(shown)
    true = shown if own else first.grid
    grid = true.upright()

    def placed(layer: Any) -> Grid:
        seen = grid_of(layer, own.grid if own else None)
        return seen if origin_of(layer) else Grid(seen.shape, true.affine @ seen.to(shown))

    channels: dict[str, Array] = {}
    for layer in images:
        where = placed(layer)
        for name, data in _channels(layer).items():
            channels[layer.name if name in channels else name] = (
                Volume(data.reshape(where.shape), where).resample_to(grid).data
            )
    source = first.source if first.grid.matches(true) else None
    if source is not None:
        others = [origin.source for origin in (first, *map(origin_of, layers)) if origin and origin.source]
        source = replace(source, inputs=tuple({path: None for other in others for path in other.inputs}))
    labels = None
    if drawn:
        labels = np.array(
            Volume(volume_of(drawn[0]).data, placed(drawn[0])).resample_to(grid, labels=True, fill=0).data
        )
    return Case(first.case or images[0].name, channels, grid, labels, source=source, notes=first.notes)


def _channels(layer: Any) -> dict[str, Array]:
    origin = origin_of(layer)
    name = origin.channel if origin and origin.channel else layer.name
    data = finite(np.asarray(_full(layer)))
    return colour_channels(data, name) if layer.rgb else {name: data}


def _as_filed(layer: Any) -> Origin | None:
    """Where another reader's layer truly lies, if its file is one that we read and its voxels are unchanged.

    Readers differ in how they order and flip the axes, and few keep the position, so only the voxels can tell.
    """
    path = Path(layer.source.path or "")
    if layer.rgb or not format_of(path):
        return None
    try:
        image = read_image(path)
    except InputError:
        return None
    if not image.grid.measured or len(image.channels) > 1:
        return None
    (stored,), (data,) = image.channels.values(), _channels(layer).values()
    data = data.reshape((1, *data.shape)[-3:])
    for axes, ways in product(permutations(range(3)), product((1, -1), repeat=3)):
        turned = stored.transpose(axes)[tuple(slice(None, None, way) for way in ways)]
        if turned.shape == data.shape and all(np.allclose(turned[::step], data[::step]) for step in (16, 1)):
            reorder = np.diag([0.0, 0, 0, 1])
            reorder[axes, range(3)] = ways
            reorder[axes, 3] = [size - 1 if way < 0 else 0 for size, way in zip(data.shape, ways, strict=True)]
            source = Source(image.grid, image.format, image.files, image.files, placed=image.placed)
            return Origin(Grid(data.shape, image.grid.affine @ reorder), source, stem(path))
    return None


def _full(layer: Any) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def _axes(grid: Grid) -> Array:
    return grid.affine[:3, :3] / grid.spacing
