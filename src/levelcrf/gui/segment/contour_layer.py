"""Drawing a contour: as a smooth line over a slice, or as a surface in 3D."""

from typing import Any

import numpy as np
from napari.layers import Image, Surface
from napari.utils.color import ColorValue
from napari.utils.colormaps import Colormap

from levelcrf.core.volume import Array, Grid
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Panel
from levelcrf.interactive.contour import FAR, REACH, Contour

HALF_WIDTH = 3.0  # screen pixels, with the dark edge that sets the line off from bright tissue

Mesh = tuple[Array, Array]


class ContourSlices:
    """Stands in for an array of distances to the contour. It is `share` of the way there from `before`."""

    dtype = np.dtype(np.float32)
    ndim = 3

    def __init__(self, contour: Contour, grid: Grid) -> None:
        self.contour, self.before, self.share, self.grid = contour, contour, 1.0, grid
        self.shape, self.size = grid.shape, int(np.prod(grid.shape))

    def __getitem__(self, key: Any) -> Array:
        parts = (*(key if isinstance(key, tuple) else (key,)), *[slice(None)] * 3)[:3]
        box = tuple(part if isinstance(part, slice) else slice(part, part + 1 or None) for part in parts)
        plane = self.grid.crop(box)
        # On a switch to 3D napari asks for everything, just before the line gives way to the surface.
        wanted = min(plane.shape) == 1
        values = self.contour.resample_to(plane) if wanted else np.broadcast_to(np.float32(-FAR), plane.shape)
        if wanted and self.share < 1:
            values = _between(
                self.before.resample_to(plane), values, self.share, REACH * min(self.contour.phi.grid.spacing[1:])
            )
        return values[tuple(slice(None) if isinstance(part, slice) else 0 for part in parts)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.stack([self[level] for level in range(self.shape[0])], dtype=dtype)


class ContourLayer:
    """The layer of one contour. The line is an Image that is opaque only near zero, which is quick to draw."""

    def __init__(self, panel: Panel, role: str, width: float = 1.0) -> None:
        self._half = width * HALF_WIDTH
        self._viewer, self._line, self._surface = panel.viewer, role, f"{role}.surface"

    @property
    def layer(self) -> Any:
        """The line or the surface, whichever the view calls for."""
        return layers.find(self._viewer, self._surface if self._viewer.dims.ndisplay == 3 else self._line)

    def draw(
        self, contour: Contour, case: Grid, name: str, colour: str, mesh: Mesh | None = None, share: float = 1
    ) -> None:
        """Show a contour on the case's upright grid. In 3D that takes its `mesh`."""
        layer, phi = self.layer, contour.phi
        if self._viewer.dims.ndisplay == 3:
            if mesh is not None and layer is None:
                style = {"colormap": Colormap([colour, colour]), "shading": "smooth", "blending": "opaque"}
                layers.put_layer(self._viewer, self._surface, Surface, mesh, phi.grid, f"{name} (3D)", **style)
            elif mesh is not None:
                layer.data = mesh
        elif layer is None or layer.data.contour.phi.grid is not phi.grid:
            grid = case.crop(case.region_of(phi.grid))
            style = {"colormap": _line_colours(colour), "interpolation2d": "linear", "contrast_limits": (-1, 1)}
            layers.put_layer(
                self._viewer, self._line, Image, ContourSlices(contour, grid), grid, name, rgb=False, **style
            )
            self.follow_zoom()
        else:
            layer.data.before, layer.data.contour = layer.data.contour, contour
            self.glide(share)

    def glide(self, share: float) -> None:
        """Show the line part of the way from the contour that was drawn before."""
        if (layer := layers.find(self._viewer, self._line)) is not None:
            layer.data.share = share
            layer.refresh(thumbnail=False, highlight=False, extent=False)

    def follow_zoom(self) -> None:
        """Keep the line's width on the screen."""
        if (layer := layers.find(self._viewer, self._line)) is not None:
            half = self._half / self._viewer.scene.camera.zoom
            layer.contrast_limits = (-half, half)

    def follow_view(self) -> None:
        """Drop the form that the view no longer calls for."""
        layers.remove(self._viewer, self._line if self._viewer.dims.ndisplay == 3 else self._surface)

    def hide(self) -> None:
        if self.layer is not None:
            self.layer.visible = False

    def clear(self) -> None:
        layers.remove(self._viewer, self._line)
        layers.remove(self._viewer, self._surface)


def _between(before: Array, after: Array, share: float, reach: float) -> Array:
    """Beyond `reach` the values are no distances, and would outweigh those that are."""
    mixed = (1 - share) * before.clip(-reach, reach) + share * after.clip(-reach, reach)
    return np.where(np.abs(mixed) < 0.95 * reach, mixed, FAR * mixed)


def _line_colours(colour: str) -> Colormap:
    clear, edge, line = (0, 0, 0, 0), (0, 0, 0, 0.45), ColorValue(colour)
    return Colormap(
        [clear, edge, line, line, edge, clear], controls=[0, 0.17, 0.33, 0.67, 0.83, 1], name=f"line {colour}"
    )
