"""What a file's values say that it is: a mask, or CT in Hounsfield units."""

import re

import numpy as np

from levelcrf.core.case import Case
from levelcrf.core.volume import Array

MODALITIES = ("ct", "mr", "pt", "us", "xr", "other")
SAMPLED = 64  # voxels along each axis of a volume
CT_NAME = re.compile(r"(?<![a-z])(ct|cta|ncct|cect)(?![a-z])", re.IGNORECASE)
MR_NAME = re.compile(r"(?<![a-z])(t[12]|flair|mri?|dwi|adc|dce|sub|subtraction|diff|difference|phase)(?![a-z])", re.I)


def looks_like_mask(data: Array) -> bool:
    """Whether the values are labels, or nearly all at two extremes, as probabilities and JPEG masks are."""
    step = max(round((data.size / 2e6) ** 0.5), 1)
    rows = data[::step, ::step] if len(data) > 1 else data
    marked = rows[rows != 0]
    if not marked.size or marked.min() < -1:
        return False
    top = float(marked.max())
    if top <= 1.001 or top == 255:
        between = np.count_nonzero((marked > 0.15 * top) & (marked < 0.85 * top))
        if between < 0.5 * np.count_nonzero(marked >= 0.85 * top) and between < 0.05 * rows.size:
            return True
    if (marked != np.rint(marked)).any() or (count := len(np.unique(marked))) > 255:
        return False
    repeated = np.count_nonzero((rows[..., 1:] == rows[..., :-1]) & (rows[..., 1:] != 0)) / marked.size
    return bool(count <= 4 or repeated > (0.6 if count <= 32 else 0.85))


def is_hounsfield(case: Case, channel: str) -> bool:
    """Whether it is certain: by the header, by the user's word, or by air and soft tissue at their own values."""
    values, said = _sample(case.channels[channel]), case.modalities.get(channel)
    if said:
        return said == "ct" and not _is_offset(values)
    if not _in_ct_range(values):
        return False
    air, sparse = (np.mean((values >= low) & (values < low + 130)) for low in (-1030, -630))
    return bool(air > max(0.01, 3 * sparse) or CT_NAME.search(channel))


def may_be_ct(case: Case, channel: str) -> bool:
    """As `is_hounsfield`, but a crop with no air passes too. That is enough to keep its scale, and not to name it."""
    if is_hounsfield(case, channel):
        return True
    values = _sample(case.channels[channel])
    unsaid = channel not in case.modalities and not MR_NAME.search(channel)
    return unsaid and _in_ct_range(values) and not _is_difference(values)


def modality_of(case: Case, channel: str) -> str:
    """ "ct" only where Hounsfield units are certain, and "" if nothing is known."""
    said = case.modalities.get(channel, "")
    return "ct" if is_hounsfield(case, channel) else "" if said == "ct" else said


def _sample(data: Array) -> Array:
    sample = data[tuple(slice(None, None, max(size // SAMPLED, 1)) for size in data.shape)]
    return sample[np.isfinite(sample)].astype(np.float32)


def _in_ct_range(values: Array) -> bool:
    """Fat or air well below zero, and much soft tissue near it."""
    tissue = values[values > -400]
    if not tissue.size or _is_offset(values):
        return False
    return bool(np.percentile(values, 0.5) < -40 and tissue.max() > 60 and (np.abs(tissue) < 200).mean() > 0.35)


def _is_offset(values: Array) -> bool:
    """A scanner's stored values, before its rescaling: air is near 0 and soft tissue near 1000."""
    soft, bone, fat = (
        np.mean((values > low) & (values < high)) for low, high in [(850, 1200), (300, 650), (-950, -60)]
    )
    return bool(soft > max(0.03, 2 * bone) and fat < 0.005)


def _is_difference(values: Array) -> bool:
    """A difference or a phase is commonest at zero, where no tissue of a CT lies."""
    values = values[values != 0]
    low, middle, high = np.percentile(values, [25, 50, 75])
    spread = max(high - low, 1)
    counts, edges = np.histogram(values, 16, (middle - spread, middle + spread))
    return bool(min(abs(middle), abs(edges[counts.argmax()] + spread / 16)) < 0.15 * spread)
