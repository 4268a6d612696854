"""What napari calls to save a layer where it belongs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Image, Labels
from napari_builtins.io import napari_write_labels

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Volume
from levelcrf.gui.common.geometry import case_from_layers, grid_of, origin_of, volume_of
from levelcrf.io.formats.common import PICTURES, format_of
from levelcrf.io.images import write_image
from levelcrf.io.masks import write_mask


@contextmanager
def _explained() -> Iterator[None]:
    """napari takes any `ValueError` from a writer to mean that there is no writer, and would say so."""
    try:
        yield
    except InputError as error:
        raise OSError(str(error)) from error


@_explained()
def write_labels(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Write a Labels layer on the grid of its scan's files. One drawn by hand takes the image that it lies over."""
    layer = Labels(data, **meta)
    viewer = napari.current_viewer()
    origin = origin_of(layer)
    image = _image_under(layer, viewer) if viewer and origin is None and layer.ndim <= 3 else None
    if format_of(Path(path)) in PICTURES and origin is None and (image is None or origin_of(image) is None):
        # napari offers every TIFF and PNG to this writer first, also those that have nothing to do with scans.
        return [str(napari_write_labels(path, data, meta))]
    if image is None:
        labels, source = volume_of(layer), origin.source if origin else None
    else:
        case = case_from_layers([image, layer])
        labels, source = Volume(np.asarray(case.labels), case.grid), case.source
    write_mask(path, labels, source, origin.structures if origin else ())
    return [path]


@_explained()
def write_scan(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Write an Image layer as NIfTI, in the axis order of its scan's files if it has the same voxels."""
    layer = Image(data, **meta)
    volume, origin = volume_of(layer), origin_of(layer)
    if origin and origin.source:
        if Path(path).exists() and any(own.exists() and own.samefile(path) for own in origin.source.inputs):
            raise InputError(f"{path}: this is one of the case's own files, and is not overwritten.")
        if origin.source.grid.upright().matches(volume.grid):
            volume = volume.resample_to(origin.source.grid)
    write_image(path, volume)
    return [path]


def _image_under(labels: Any, viewer: Any) -> Any:
    """The image that napari made the labels from, which it names them after; or else the best guess."""

    def likelihood(image: Any) -> tuple[bool, ...]:
        own = grid_of(image)
        return (
            grid_of(labels, own if origin_of(image) else None).matches(own),
            labels.name.startswith(f"{image.name} - "),
            image.visible,
        )

    images = [layer for layer in reversed(viewer.layers) if isinstance(layer, Image) and layer.ndim <= 3]
    return max(images, key=likelihood, default=None)
