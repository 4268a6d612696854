"""A case as a model sees it."""

from dataclasses import dataclass

from levelcrf.volume import Array, Floats, Grid, Mask


@dataclass(frozen=True, eq=False)
class Scan:
    """A case cropped to the body, upright, at the working spacing, with its intensities normalised.

    Attributes
    ----------
    image
        Shape (channels, z, y, x). CT is in hundreds of Hounsfield units; anything else is scaled so that ordinary
        tissue is near 1 and air is 0.
    body
        Inside the outline. Where the body fills the view, this is everything.
    depth
        Distance inside the outline, from 0 to 1.
    """

    names: tuple[str, ...]
    image: Floats
    grid: Grid
    body: Mask
    depth: Floats
    fills_view: bool


@dataclass(frozen=True, eq=False)
class Example:
    """A training scan. `target` is int8: -1 unknown, 0 background, and k for the k-th structure, from 1."""

    scan: Scan
    target: Array
    patient: str
