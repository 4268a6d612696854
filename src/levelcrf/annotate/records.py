"""The two kinds of JSON file in a project folder."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from levelcrf.errors import InputError
from levelcrf.io.atomic import atomic
from levelcrf.label_values import UNNAMED
from levelcrf.settings import Preset
from levelcrf.stored import Stored
from levelcrf.structure import COLOURS

VERSION = 1

Provenance = Literal["drawn", "proposed", "proposed and corrected", "imported", "imported and corrected"]
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Document(Stored):
    """A file of its own, with a format version."""

    version: Literal[1] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            if content["version"] <= VERSION:
                return cls.model_validate(content)
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: this file of the project is damaged.") from error
        raise InputError(f"{path}: this project is from a newer napari-levelcrf. Upgrade to open it.")

    def write(self, path: Path) -> None:
        with atomic(path) as draft:
            draft.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


class Part(Stored):
    """A structure. Its label is its place in the project's list, from 1."""

    name: str = Field(min_length=1)
    colour: str = Field(pattern="^#[0-9a-fA-F]{6}$")


class Round(Stored):
    """One training: how many masks had been accepted, and the mean Dice on held-out patients if there were any."""

    masks: int
    score: float | None


class Plan(Document):
    """What is being outlined, and how training has gone."""

    structures: tuple[Part, ...] = Field((Part(name=UNNAMED, colour=COLOURS[0]),), min_length=1, max_length=100)
    preset: Preset = "generic"
    rounds: tuple[Round, ...] = ()

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({part.name for part in self.structures}) < len(self.structures):
            raise ValueError("two structures have one name")
        return self


class Files(Stored):
    """The user's own files of a scan, which are only ever read. The fields are those of `CaseFiles`."""

    channels: dict[str, Path]
    label: Path | None = None
    spacing: tuple[PositiveFloat, ...] | None = None
    series: str | tuple[str, ...] | None = None
    axis_names: tuple[str, ...] = ()


class Record(Document):
    """One scan, and how far it has come. A file beside it counts only once this says so.

    Attributes
    ----------
    source
        None for a scan that came from layers.
    copies
        Each channel's file in the project, once it has been copied there.
    start
        Where the mask that the strokes correct came from, if there is one.
    accepted, structures
        How the accepted mask was made, and how many structures the project had then.
    """

    name: str
    patient: str
    source: Files | None = None
    copies: dict[str, FileName] = Field(default_factory=dict)
    measured: bool = True
    strokes: bool = False
    start: Provenance | None = None
    accepted: Provenance | None = None
    structures: int = 0
