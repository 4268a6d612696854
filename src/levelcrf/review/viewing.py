"""How a scan is shown to a clinician, the same in the viewer and in a report: planes, sides and windows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from levelcrf.core.case import Case
    from levelcrf.review.open_case import OpenCase

PLANES = {"Axial": (0, 1, 2), "Coronal": (1, 0, 2), "Sagittal": (2, 0, 1)}
"""The upright axes that run through the screen, up or down it, and across it. Axis 0 runs upwards."""

WINDOWS = {"Brain": (0.0, 80.0), "Soft tissue": (-160.0, 240.0), "Bone": (-500.0, 1300.0)}
"""From black to white, in Hounsfield units."""

BONE_HU = 150
_SIDES = (("L", "R"), ("P", "A"), ("F", "H"))  # the two ends of each axis of RAS+


def sides(case: Case, axis: int) -> tuple[str, str]:
    """The letters for the patient's sides at the start and the end of an axis. A picture does not say: it gets none."""
    if case.source is None or not case.source.placed:
        return "", ""
    direction = case.grid.affine[:3, axis]
    nearest = int(np.abs(direction).argmax())
    low, high = _SIDES[nearest]
    return (low, high) if direction[nearest] > 0 else (high, low)


def usual_window(open_case: OpenCase, channel: str) -> str | None:
    """The window that suits what the model outlines, or None if the channel is not CT."""
    if channel not in open_case.ct:
        return None
    if open_case.model.settings.brain:
        return "Brain"
    inside = open_case.case.channels[channel][open_case.labels.data > 0]
    return "Bone" if inside.size and inside.mean() > BONE_HU else "Soft tissue"
