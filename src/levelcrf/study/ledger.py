"""What a batch wrote in a folder, so that it can resume, and can tell its own masks from a user's."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, ValidationError

from levelcrf.errors import InputError
from levelcrf.io.atomic import atomic
from levelcrf.io.formats import receipt_path

FORMAT = 1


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


def is_foreign(mask: Path) -> bool:
    """Whether there is a file that we did not leave as it is."""
    receipt = receipt_of(mask)
    return mask.exists() and not (receipt and file_hash(mask) in (receipt.mask, receipt.replaced))


@contextmanager
def receipted(mask: Path, recipe: str, warnings: tuple[str, ...] = ()) -> Iterator[Path]:
    """Yield a path to write a mask at. It then gets its receipt, and takes the place of `mask`."""
    aside = receipt_path(mask).parent
    aside.mkdir(parents=True, exist_ok=True)
    # Drafts stay out of the masks' folder, so that what a kill leaves behind is never mistaken for one.
    with TemporaryDirectory(dir=aside) as drafts:
        draft = Path(drafts, mask.name)
        try:
            yield draft
        except InputError as error:
            raise InputError(str(error).replace(str(draft), str(mask))) from error
        replaced = file_hash(mask) if mask.exists() else None
        Receipt(recipe=recipe, mask=file_hash(draft), replaced=replaced, warnings=warnings).save(mask)
        draft.replace(mask)
