"""What a batch wrote in a folder, so that it can resume, and can tell its own masks from a user's."""

from __future__ import annotations

import hashlib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from levelcrf.errors import InputError
from levelcrf.io.atomic import atomic

FORMAT = 1
FOLDER = ".levelcrf"


class _Versioned(BaseModel):
    format: int


class Receipt(_Versioned):
    """One mask's record. It is saved before the mask takes its place, so a kill between the two confuses nothing.

    Attributes
    ----------
    recipe
        A hash of everything that the mask depends on.
    mask, replaced
        The hashes of the mask's file, and of the file that was there before.
    """

    format: int = FORMAT
    recipe: str
    mask: str
    replaced: str | None
    warnings: tuple[str, ...]

    def save(self, mask: Path) -> None:
        with atomic(receipt_path(mask)) as draft:
            draft.write_text(self.model_dump_json(indent=1), "utf-8")


def receipt_of(mask: Path) -> Receipt | None:
    """A damaged receipt vouches for nothing, so it counts as none."""
    try:
        text = receipt_path(mask).read_bytes()
        newer = _Versioned.model_validate_json(text).format > FORMAT
        receipt = None if newer else Receipt.model_validate_json(text)
    except (FileNotFoundError, ValidationError):
        return None
    if newer:
        raise InputError(f"{mask}: a newer version of this program wrote it. Upgrade, or give another folder.")
    return receipt


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def receipt_path(mask: Path) -> Path:
    return mask.parent / FOLDER / f"{mask.name}.json"
