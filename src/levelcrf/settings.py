"""Every tunable, declared once with its range and help. Widgets, the command line and saved runs all read these."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from levelcrf.core.errors import InputError

Preset = Literal["generic", "brain-tumour", "muscle", "vertebra"]
Kind = Literal["crf", "active-regions", "superpixels"]
ShapeForm = Literal["signed", "squared"]
Solver = Literal["level-set", "graph-cut", "threshold"]
Start = Literal["outline", "prior"]


class Settings(BaseModel):
    """Values that cannot change once checked."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Build from a user's values. A value of None keeps the default."""
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{first['loc'][0]} = {first['input']!r}: {first['msg']}.") from None

    def changed(self, **values: Any) -> Self:
        """A checked copy. A value of None changes nothing."""
        return self.checked(**dict(self) | {name: value for name, value in values.items() if value is not None})


class Tuning(Settings):
    """The balance of an energy's terms. Changing it needs no training and no features."""

    beta: float = Field(
        0.0, ge=0, le=10, title="Shape weight β", description="Raise it to hold the contour nearer the learned shape."
    )
    smoothness: float = Field(
        1.0,
        ge=0,
        le=10,
        title="Smoothness",
        description="Times the learned cost of boundary. Raise it for a rounder outline and fewer islands.",
    )
    bias: float = Field(
        0.0, ge=-10, le=10, title="Bias", description="Log-odds added everywhere. Raise it to take in more."
    )


class EvolveSettings(Settings):
    """How the level set runs."""

    new_fronts: bool = Field(
        True,
        title="Let new regions appear",
        description="Open islands and holes wherever they lower the energy. Turn it off to follow one lesion.",
    )
    max_steps: int = Field(2000, ge=1, le=100_000, title="Most steps", description="Stop here even if still moving.")


class TrainSettings(Settings):
    """What to learn. `train_settings` fills these in for a kind of task."""

    preset: Preset = Field("generic", title="Task", description="Generic suits any task that is not listed.")
    kind: Kind = Field("crf", title="Kind of model", description="The CRF is the most accurate on most tasks.")
    quick: bool = Field(
        False, title="Quick", description="Train in seconds and with no pretrained network, for less accuracy."
    )
    paper: bool = Field(
        False, title="As in the paper", description="Use the paper's few linear features and its training."
    )
    shape_term: ShapeForm = Field(
        "signed", title="Shape term", description="Signed pulls both ways. Squared is the paper's Eq. 10."
    )
    structures: dict[str, tuple[int, ...]] = Field(
        default_factory=dict,
        title="Structures",
        description="Each structure's name and label values, which may overlap. By default all labels are one.",
    )
    prior: bool = Field(True, title="Learn a shape prior", description="Learn the mean shape, and choose its weight.")
    symmetry: bool = Field(True, title="Compare left and right", description="Use each voxel's mirror image.")
    landmarks: bool = Field(
        True, title="Usual place", description="The structure lies in about the same part of every scan."
    )
    oriented: bool = Field(True, title="Usual way up", description="The structure faces the same way in every scan.")
    brain: bool = Field(
        False,
        title="Brain scans",
        description="Even out the coils' shading. If the training scans have no skull, remove it from new scans.",
    )
    muscle: bool = Field(
        False, title="Skeletal muscle", description="Give the muscle figures on CT, whatever the structures are called."
    )
    stretch: bool = Field(
        False,
        title="Only a stretch is labelled",
        description="Axial slices beyond the labelled ones are unknown, not background.",
    )
    spacing: float | None = Field(
        None,
        gt=0,
        title="Working spacing (mm)",
        description="Scans are brought to this. Lower it for finer outlines and slower work. Chosen if not given.",
    )
    folds: int = Field(
        4, ge=2, le=10, title="Validation folds", description="Training patients are split this many ways."
    )
    effort: float = Field(
        1.0, gt=0, title="Training effort", description="Times the usual samples and steps. Lower it to try things out."
    )
    seed: int = Field(0, ge=0, title="Random seed", description="The same data and seed give the same model.")


# Presets are values: no code asks which is in use.
PRESETS: dict[str, dict[str, Any]] = {
    "generic": {},
    "brain-tumour": {"brain": True, "landmarks": False, "oriented": False},
    "muscle": {"muscle": True},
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


UNNAMED = "object"


def parse_structures(parts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Each structure's name and label values."""
    structures: dict[str, tuple[int, ...]] = {}
    for part in parts:
        name, _, values = part.rpartition("=")
        name = name.strip() or UNNAMED
        if name in structures:
            raise InputError(f"{part!r}: each structure needs a name of its own, as in core=1,4.")
        try:
            structures[name] = tuple(int(value) for value in values.split(",")) if values.strip() != "all" else ()
        except ValueError:
            raise InputError(f"{part!r}: label values are whole numbers, as in 1,4 or core=1,4.") from None
    return structures


def format_structures(structures: Mapping[str, Sequence[int]]) -> str:
    """As they would be typed in one line. The default is no text."""
    parts = [f"{name}={','.join(map(str, values)) or 'all'}" for name, values in structures.items()]
    return "; ".join(parts).removeprefix(f"{UNNAMED}=all")
