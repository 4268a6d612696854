"""A finished answer, on the grid of its case."""

from __future__ import annotations

from collections.abc import Sequence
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

    @classmethod
    def checked(
        cls, case: str, labels: Volume, structures: tuple[Structure, ...], warnings: Sequence[str], doubt: float
    ) -> Segmentation:
        """A result that names each structure that came out empty."""
        empty = [
            f"{case}: no {structure.name} was found; the result is empty."
            for structure in structures
            if not (labels.data == structure.label).any()
        ]
        return cls(labels, structures, (*warnings, *empty), 1.0 if empty else doubt)

    @property
    def mask(self) -> Mask:
        """True inside any structure, in the case's axis order. A picture's mask has two axes."""
        inside = self.labels.data > 0
        return inside[0] if len(inside) == 1 else inside
