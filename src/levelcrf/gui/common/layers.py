"""The layers that the plugin makes.

Each has a *role*, any string such as "segment.result". Putting a role again updates its layer, or makes a new one if
the user has deleted it. They all belong to the scan in use, and go or are filled anew when another is shown.
Layers that the user opened are never removed. Every layer has three axes, and a picture is one slice.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Labels
from napari.utils.colormaps import DirectLabelColormap

from levelcrf.core.case import Case
from levelcrf.core.contrast import contrast_limits
from levelcrf.core.segment import innermost
from levelcrf.core.volume import Array, Grid, Volume
from levelcrf.gui.common.geometry import KEY, Origin, go_to, grid_of, is_length, origin_of, placement
from levelcrf.gui.common.workspace import unwrapped, workspace
from levelcrf.study.colours import TRUTH_COLOUR

if TYPE_CHECKING:
    from levelcrf.models.structure import Structure

TRUTH = "case.labels"
"""The role of the case's own labels. A channel's role is "case.channel." and its name."""
EDITED = "levelcrf.edited"

LayerData = tuple[Array, dict[str, Any], str]


def ready_to_show(case: Case) -> Case:
    """Call in a task, before `show_case`."""
    _compile_labels_layer()
    return case.upright()


@cache
def _compile_labels_layer() -> None:
    """napari compiles code for its first Labels layer."""
    Labels(np.eye(2, dtype=np.uint8), colormap=_label_colours({}))


def show_case(viewer: Any, case: Case, layers: Sequence[Any] = (), *, labels: bool = True) -> Case:
    """Make a case the workspace's scan, draw it in place of the last one, and return it upright.

    If the case was made from open `layers`, they stay and are not drawn again. `labels=False` leaves out its labels.
    """
    viewer, case = unwrapped(viewer), case.upright()
    shared = workspace(viewer)
    images = [layer for layer in layers if isinstance(layer, Image)]
    in_place = bool(images) and _in_place(images[0], case.grid)
    with together(viewer):
        drawn = {} if in_place else _by_role(case, labels)
        alike = list(drawn) == [
            role for role in shared.layers if role.startswith("case.") and find(viewer, role) is not None
        ]
        for role, layer in list(shared.layers.items()):
            again = alike and role in drawn and not layer.metadata.get(EDITED)
            if not again and not any(layer is kept for kept in layers):
                remove(viewer, role)
        for layer in viewer.layers:
            layer.visible &= in_place and (any(layer is kept for kept in layers) or not isinstance(layer, Image))
        for role, (data, style, _) in drawn.items():
            _draw_part(viewer, role, data, case.grid, style)
        if in_place:
            images[0].visible = True
        else:
            go_to(viewer, case.grid, np.array(case.grid.shape) // 2)
            viewer.reset_view()
        shared.case = case
    return case


def _by_role(case: Case, labels: bool) -> dict[str, LayerData]:
    roles = [*(f"case.channel.{name}" for name in reversed(list(case.channels))), *[TRUTH] * labels]
    return dict(zip(roles, case_layers(case), strict=False))


def _draw_part(viewer: Any, role: str, data: Array, grid: Grid, style: dict[str, Any]) -> None:
    """The last scan's layer is used again if it is there, which takes napari a fraction of the time of a new one."""
    layer = find(viewer, role)
    if layer is None and role == TRUTH:
        style["colormap"] = _label_colours({}, TRUTH_COLOUR)
        _watch_edits(_add(viewer, role, Labels, np.array(data), grid, style)).contour = 1
    elif layer is None:
        _add(viewer, role, Image, data, grid, style)
    else:
        layer.affine, layer.data = np.eye(4), np.array(data) if role == TRUTH else data
        layer.metadata[KEY], layer.name = style["metadata"][KEY], style["name"]
        layer.scale, layer.translate, layer.units = style["scale"], style["translate"], style["units"]
        viewer.layers.move(viewer.layers.index(layer), len(viewer.layers))
        if role != TRUTH:
            layer.contrast_limits_range = layer.contrast_limits = style["contrast_limits"]
        layer.visible = style.get("visible", True)


def case_layers(case: Case) -> list[LayerData]:
    """An upright case as napari's layer data, bottom layer first. Of the channels only the first is visible."""
    layers: list[LayerData] = []
    for place, (channel, data) in enumerate(case.channels.items()):
        style = {
            "name": case.name if len(case.channels) == 1 else f"{channel} ({case.name})",
            "metadata": {KEY: Origin(case.grid, case.source, case.name, channel, case.notes)},
            "contrast_limits": contrast_limits(data),
            "interpolation2d": "linear",
            "rgb": False,
            "visible": place == 0,
        }
        layers.insert(0, (data, style | placement(case.grid), "image"))
    if case.labels is not None:
        style = {"name": f"labels ({case.name})", "metadata": {KEY: Origin(case.grid, case.source, case.name)}}
        layers.append((case.labels, style | placement(case.grid), "labels"))
    return layers


def find(viewer: Any, role: str) -> Any:
    """A role's layer, or None if it was never made or the user has deleted it."""
    layer = workspace(viewer).layers.get(role)
    return layer if any(layer is other for other in unwrapped(viewer).layers) else None


def channel_layers(viewer: Any) -> list[Any]:
    """The Image layers that show the scan in use: ours, or else the user's own."""
    roles = [role for role in workspace(viewer).layers if role.startswith("case.channel.")]
    ours = [layer for role in reversed(roles) if (layer := find(viewer, role)) is not None]
    return ours or [layer for layer in users_layers(viewer, Image) if layer.visible]


def channel_in_view(viewer: Any, case: Case) -> tuple[Array, tuple[float, float]]:
    """The case's channel that is on top, and its contrast limits; or else its first."""
    for layer in reversed(unwrapped(viewer).layers):
        origin = origin_of(layer)
        name = origin.channel if origin else layer.name
        if isinstance(layer, Image) and layer.visible and name in case.channels:
            return case.channels[name], tuple(layer.contrast_limits)
    first = next(iter(case.channels.values()))
    return first, contrast_limits(first)


def users_layers(viewer: Any, kind: type) -> list[Any]:
    """The layers of one class that the user opened or made."""
    ours = {id(layer) for layer in workspace(viewer).layers.values()}
    return [layer for layer in unwrapped(viewer).layers if isinstance(layer, kind) and id(layer) not in ours]


def remove(viewer: Any, role: str) -> None:
    """Remove a role's layer if it is there. One put with `keep_edits`, and since painted on, is left to the user."""
    layer = find(viewer, role)
    workspace(viewer).layers.pop(role, None)
    if layer is not None and layer.metadata.get(EDITED):
        layer.name += " (edited)"
        layer.visible = False
    elif layer is not None:
        if removing := workspace(viewer).removing:
            removing()
        unwrapped(viewer).layers.remove(layer)


@contextmanager
def together(viewer: Any) -> Iterator[None]:
    """napari collects garbage and builds its scene anew after each removal. Within this it does so once, at the end."""
    shared = workspace(viewer)
    outer = shared.removing
    with ExitStack() as batch:
        shared.removing = outer or cache(lambda: batch.enter_context(unwrapped(viewer).layers.batched_update()))
        try:
            yield
        finally:
            shared.removing = outer


def blank(viewer: Any, role: str) -> None:
    """Empty a role's Labels layer until it is put again. To hide or remove it, napari builds its scene anew."""
    layer = find(viewer, role)
    if layer is not None and layer.metadata.get(EDITED):
        remove(viewer, role)
    elif layer is not None:
        layer.data[...] = 0
        layer.refresh(extent=False)


def was_deleted(viewer: Any, role: str) -> bool:
    """Whether the user has deleted a role's layer since it was last put."""
    return role in workspace(viewer).layers and find(viewer, role) is None


def hand_over(viewer: Any, role: str) -> None:
    """Make a role's layer the user's own, as if they had added it."""
    workspace(viewer).layers.pop(role).events.name()


def lower(viewer: Any, layer: Any) -> None:
    """Put a layer just above the scan and its labels, so that it covers no contour."""
    stack = unwrapped(viewer).layers
    below = [one for one in (*channel_layers(viewer), find(viewer, TRUTH)) if one is not None]
    stack.move(stack.index(layer), max((stack.index(one) + 1 for one in below), default=0))


def put_image(viewer: Any, role: str, volume: Volume, name: str, **style: Any) -> Any:
    """Add or update an Image layer, on any grid parallel to the case's. `style` applies when the layer is made."""
    return _put(viewer, role, Image, volume.upright(), name, {"rgb": False} | style)


def put_labels(
    viewer: Any,
    role: str,
    volume: Volume,
    name: str,
    colours: Mapping[int, str] | None = None,
    *,
    contour: int = 0,
    keep_edits: bool = False,
    **style: Any,
) -> Any:
    """Add or update a Labels layer, on any grid parallel to the case's. The layer paints on the array it is given.

    `colours` gives each value's colour; see `colours_of`. With `keep_edits`, a layer that the user has painted on
    is never overwritten or removed: it becomes theirs, and a new one is made.
    """
    old = find(viewer, role)
    if old is not None and old.metadata.get(EDITED):
        remove(viewer, role)
    if colours is not None:
        style["colormap"] = _label_colours(colours)
    data = volume.data.view(np.uint8) if volume.data.dtype == bool else volume.data
    layer = _put(viewer, role, Labels, Volume(data, volume.grid).upright(), name, style)
    if layer is not old:
        layer.contour = contour
        if keep_edits:
            _watch_edits(layer)
    elif colours is not None:
        layer.colormap = style["colormap"]
    return layer


def name_structures(layer: Any, structures: Sequence[Structure]) -> None:
    """Say what a layer's values stand for, so that napari's own Save names them in formats that can."""
    layer.metadata[KEY] = replace(layer.metadata[KEY], structures=tuple(structures))


def colours_of(structures: Sequence[Structure]) -> dict[int, str]:
    return {label: structure.colour for label, structure in innermost(structures).items()}


def put_layer(viewer: Any, role: str, kind: type, data: Any, grid: Grid, name: str, **style: Any) -> Any:
    """Make a role's layer anew, of any class, with coordinates that are indices of an upright grid."""
    remove(viewer, role)
    case = workspace(viewer).case
    origin = Origin(grid, case.source, case.name) if case else Origin(grid)
    return _add(viewer, role, kind, data, grid, {"name": name, "metadata": {KEY: origin}} | style)


def _put(viewer: Any, role: str, kind: type, volume: Volume, name: str, style: dict[str, Any]) -> Any:
    layer = find(viewer, role)
    origin = origin_of(layer) if isinstance(layer, kind) else None
    if origin is None or not origin.grid.matches(volume.grid):
        return put_layer(viewer, role, kind, volume.data, volume.grid, name, **style)
    layer.data, layer.name = volume.data, name
    return layer


def _add(viewer: Any, role: str, kind: type, data: Any, grid: Grid, style: dict[str, Any]) -> Any:
    viewer, style = unwrapped(viewer), style | placement(grid)
    # Other readers put millimetres in the scale and leave the unit as pixels, and napari cannot mix the two.
    if any(layer.visible and not is_length(layer.units[-1]) for layer in viewer.layers):
        del style["units"]
    layer = workspace(viewer).layers[role] = kind(data, **style)
    busy = viewer.layers.selection.active
    mode = busy.mode if isinstance(busy, Labels) else "pan_zoom"
    viewer.add_layer(layer)
    if mode != "pan_zoom":  # a layer that arrives in the background must not take the brush from the user
        viewer.layers.selection.active = busy
        busy.mode = mode
    return layer


def _label_colours(colours: Mapping[int, str], others: str = "white") -> DirectLabelColormap:
    table: dict[Any, str] = {0: "transparent", **colours}
    table[None] = others
    return DirectLabelColormap(color_dict=table)


def _watch_edits(layer: Any) -> Any:
    metadata = layer.metadata
    layer.events.paint.connect(lambda _: metadata.update({EDITED: True}))
    return layer


def _in_place(layer: Any, grid: Grid) -> bool:
    """Whether an image lies where our layers on `grid` would. One that is turned, or placed by its file, may not."""
    origin = origin_of(layer)
    world = origin.grid if origin else Grid.regular((1, 1, 1))
    turn = grid.to(world)[:3, :3]
    straight = np.allclose(turn, np.diag(np.abs(turn.diagonal())), atol=1e-4)
    return straight and (origin is not None or grid_of(layer).upright().matches(grid))
