"""What is kept of one case's review. It holds no image, and nothing from a DICOM header."""

from __future__ import annotations

import math
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AwareDatetime, Field, NonNegativeInt, PositiveInt, model_validator

from levelcrf.core.volume import Array
from levelcrf.review.height import plausible
from levelcrf.settings import Settings

MAX_NOTE = 400  # characters; so many still leave a report on one page
HEIGHTS = (40, 250)  # centimetres that a file may hold; only a `plausible` height is used

Status = Literal["to review", "accepted", "flagged"]


class RunLengthMask(Settings):
    """A label map as runs of equal values, small enough to keep a whole cohort's in memory."""

    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    values: tuple[Annotated[int, Field(ge=0, le=255)], ...]
    lengths: tuple[PositiveInt, ...]

    @model_validator(mode="after")
    def _fills_its_shape(self) -> Self:
        if len(self.values) != len(self.lengths) or sum(self.lengths) != math.prod(self.shape):
            raise ValueError("the runs do not fill the shape")
        return self

    @classmethod
    def of(cls, labels: Array) -> RunLengthMask:
        flat = labels.ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        return cls(shape=labels.shape, values=flat[starts].tolist(), lengths=np.diff(starts, append=flat.size).tolist())

    @classmethod
    def of_strokes(cls, strokes: Array | None) -> RunLengthMask | None:
        return cls.of(strokes) if strokes is not None and strokes.any() else None

    def array(self) -> Array:
        return np.repeat(np.array(self.values, np.uint8), self.lengths).reshape(self.shape)


class Review(Settings):
    """One model's outline of one scan, and what a clinician has made of it.

    Attributes
    ----------
    scan, model
        Hashes of the scan's voxels and grid, and of the model. The review holds for those alone.
    level, sliced
        The axial slice that the user picked, and whether the label maps cover only that.
    proposed, labels
        The model's own outline, and the one that counts.
    strokes, obeyed
        The corrections that have been drawn, and those that `labels` has followed so far.
    """

    case: str
    scan: str
    model: str
    version: str
    structures: dict[int, str]
    level: NonNegativeInt | None = None
    sliced: bool = False
    proposed: RunLengthMask = Field(repr=False)
    labels: RunLengthMask = Field(repr=False)
    strokes: RunLengthMask | None = Field(None, repr=False)
    obeyed: RunLengthMask | None = Field(None, repr=False)
    warnings: tuple[str, ...] = ()
    doubt: float = 0.0
    status: Status = "to review"
    note: str = Field("", max_length=MAX_NOTE)
    height: float | None = Field(None, ge=HEIGHTS[0], le=HEIGHTS[1])
    changed_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def edited(self) -> bool:
        return self.labels != self.proposed

    @property
    def touched(self) -> bool:
        """Whether it holds any of a person's work."""
        return self.edited or self.status != "to review" or bool(self.note or self.strokes or self.height)

    @property
    def usable_height(self) -> float | None:
        return self.height if self.height and plausible(self.height) else None

    @property
    def height_cautions(self) -> list[str]:
        if self.height == self.usable_height:
            return []
        return [f"The saved height, {self.height:g}, may not be in centimetres, so there is no index. Enter it again."]

    def renamed(self, case: str) -> Review:
        old = f"{self.case}: "
        warnings = tuple(f"{case}: {one.removeprefix(old)}" if one.startswith(old) else one for one in self.warnings)
        return self.model_copy(update={"case": case, "warnings": warnings})

    def but(self, **changes: Any) -> Review:
        """A checked copy. Accepting vouches for one outline on one slice, so a change to either takes it back."""
        changes = {name: value for name, value in changes.items() if value != getattr(self, name)}
        if not changes:
            return self
        if self.status == "accepted" and changes.keys() & {"labels", "strokes", "level"}:
            changes.setdefault("status", "to review")
        return self.checked(**dict(self) | changes | {"changed_at": datetime.now(UTC)})
