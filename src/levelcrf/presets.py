"""The settings that suit each kind of task. Presets are data: no code asks which one is in use."""

from typing import Any

from levelcrf.settings import TrainSettings

PRESETS: dict[str, dict[str, Any]] = {
    "generic": {},
    "brain-tumour": {"brain": True, "landmarks": False, "oriented": False},
    "muscle": {},
    "vertebra": {"kind": "superpixels", "stretch": True, "spacing": 1.25, "landmarks": False, "prior": False},
}

_BODY_PAPER = {"symmetry": False, "shape_term": "squared"}
PAPER: dict[str, dict[str, Any]] = {
    "generic": _BODY_PAPER,
    "brain-tumour": {"prior": False},
    "muscle": _BODY_PAPER,
    "vertebra": _BODY_PAPER,
}


def train_settings(**choices: Any) -> TrainSettings:
    """The chosen preset's settings, with the user's other choices on top. A choice of None is no choice."""
    asked = TrainSettings.checked(**choices)
    preset = PRESETS[asked.preset] | (PAPER[asked.preset] if asked.paper else {})
    return TrainSettings.checked(**preset).changed(**choices)
