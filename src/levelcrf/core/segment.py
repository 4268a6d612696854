"""The named parts of a label map, which may nest or overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from levelcrf.core.stored import Stored
from levelcrf.core.volume import Array, Mask

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#cc79a7", "#d55e00", "#0072b2")

Label = Annotated[int, Field(ge=1, le=254)]


class Segment(Stored):
    """A named set of a label map's values.

    Attributes
    ----------
    values
        The training label values that make it up. None listed means every non-zero value.
    label
        Its value in the label maps that we write.
    shared
        The other values there that belong to it: those of its parts that lie in other segments too.
    """

    name: str
    values: tuple[int, ...] = ()
    label: Label = 1
    shared: tuple[Label, ...] = ()
    colour: str = Field(COLOURS[0], pattern="^#[0-9a-fA-F]{6}$")

    @property
    def labels(self) -> tuple[int, ...]:
        return self.label, *self.shared

    def inside(self, labels: Array) -> Mask:
        """Its voxels in a label map of ours."""
        return np.isin(labels, self.labels, kind="sort")


@dataclass(frozen=True, eq=False)
class Classes:
    """The parts that segments cut each other into, which never overlap. Models learn these, and class 0 is background.

    `labels` has each class's value in a label map, and `members` a row for each class and a column for each segment.
    """

    labels: tuple[int, ...]
    members: Mask

    @classmethod
    def of(cls, segments: Sequence[Segment]) -> Self:
        labels = (0, *dict.fromkeys([*(one.label for one in segments), *(v for one in segments for v in one.shared)]))
        return cls(labels, np.array([[label in segment.labels for segment in segments] for label in labels]))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def overlap(self) -> bool:
        return bool(self.members.sum(axis=1).max() > 1)

    def inside(self, target: Array, index: int) -> Mask:
        """One segment's voxels in a map of classes, in which -1 is unknown."""
        return np.isin(target, np.flatnonzero(self.members[:, index]), kind="sort")


def innermost(segments: Sequence[Segment]) -> dict[int, Segment]:
    """For each value of a label map, the smallest segment that holds it, whose name and colour it takes."""
    return {
        label: segment for segment in sorted(segments, key=lambda one: -len(one.labels)) for label in segment.labels
    }
