"""A finished answer, on the grid of its case."""

from dataclasses import dataclass

from levelcrf.structure import Structure
from levelcrf.volume import Mask, Volume


@dataclass(frozen=True, eq=False)
class Segmentation:
    """One label map with no overlaps.

    Attributes
    ----------
    labels
        uint8 on the case's grid: 0, or a structure's `label`.
    structures
        Each has the `tuning` that gave this result.
    warnings
        Plain sentences for the user, such as that the scan is unlike the training scans or the result is empty.
    doubt
        From 0 to 1: how unsure the model is of this outline, for putting a worklist in order.
    """

    labels: Volume
    structures: tuple[Structure, ...]
    warnings: tuple[str, ...] = ()
    doubt: float = 0.0

    @property
    def mask(self) -> Mask:
        """True inside any structure, in the case's axis order. A picture's mask has two axes."""
        inside = self.labels.data > 0
        return inside[0] if len(inside) == 1 else inside
