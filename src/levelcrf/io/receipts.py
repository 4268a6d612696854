"""What a batch wrote in a folder, so that it can resume, and can tell its own masks from a user's."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydantic import BaseModel

from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.io.atomic import atomic
from levelcrf.io.formats.common import receipt_path
from levelcrf.io.versioned import NewerFormat, parse

FORMAT = 1
REVIEWED = "review"  # the recipe of an exported review


class ScanIdentity(BaseModel):
    """Which scan a file was made from, as hashes of the paths that it was read from and of each channel's voxels."""

    places: tuple[str, ...]
    voxels: tuple[str, ...]

    @classmethod
    def of(cls, case: Case) -> ScanIdentity:
        paths = (*case.source.files, *case.source.inputs) if case.source else ()
        places = [str(path.resolve()) for path in paths] or [case.name]
        voxels = set()
        for channel in case.channels.values():
            digest = hashlib.sha256()
            for plane in channel.T:
                digest.update(np.ascontiguousarray(plane, "<f4").data)
            voxels.add(digest.hexdigest()[:16])
        return cls(
            places=tuple(sorted({hashlib.sha256(ascii(place).encode()).hexdigest()[:16] for place in places})),
            voxels=tuple(sorted(voxels)),
        )

    def is_same_scan(self, other: ScanIdentity) -> bool:
        """A scan may be changed where it lies, or be moved as it is. Another model may read fewer of its channels."""
        pairs = (self.places, other.places), (self.voxels, other.voxels)
        return any(set(ours) <= set(theirs) or set(theirs) <= set(ours) for ours, theirs in pairs)


class Receipt(BaseModel):
    """One mask's record. It is saved before the mask takes its place, so a kill between the two confuses nothing.

    Attributes
    ----------
    recipe
        A hash of everything that the mask depends on.
    mask, replaced
        The hashes of the mask's file, and of the file that was there before.
    origin
        None for a file of a whole cohort, and in the receipts of release 0.1.0.
    """

    format: int = FORMAT
    recipe: str
    mask: str
    replaced: str | None
    warnings: tuple[str, ...]
    origin: ScanIdentity | None = None

    def save(self, mask: Path) -> None:
        with atomic(receipt_path(mask)) as draft:
            draft.write_text(self.model_dump_json(indent=1), "utf-8")


def receipt_of(mask: Path) -> Receipt | None:
    """A damaged receipt vouches for nothing, so it counts as none."""
    try:
        return Receipt.model_validate(parse(receipt_path(mask).read_bytes(), "format", FORMAT, mask))
    except NewerFormat:
        raise
    except (FileNotFoundError, ValueError):
        return None


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_foreign(mask: Path) -> bool:
    """Whether there is a file that we did not leave as it is."""
    receipt = receipt_of(mask)
    return mask.exists() and not (receipt and file_hash(mask) in (receipt.mask, receipt.replaced))


def is_prediction(path: Path) -> bool:
    """Whether `levelcrf segment` wrote this mask, and nobody has edited it since."""
    receipt = receipt_of(path)
    return bool(receipt and receipt.recipe != REVIEWED and path.is_file() and receipt.mask == file_hash(path))


def is_of_another_scan(path: Path, origin: ScanIdentity) -> bool:
    receipt = receipt_of(path)
    return bool(path.exists() and receipt and receipt.origin and not receipt.origin.is_same_scan(origin))


def copy_if_origin_unknown(path: Path) -> tuple[str, ...]:
    """Before replacing a file whose receipt does not say which scan it is of. It returns a warning if it copies."""
    receipt = receipt_of(path)
    if receipt is None or receipt.origin is not None or not path.exists():
        return ()
    copy = receipt_path(path).with_name(f"earlier-{file_hash(path)[:8]}-{path.name}")
    with atomic(copy) as draft:
        shutil.copyfile(path, draft)
    return (f"{path}: the file that an earlier version left here may be of another scan, so it is kept as {copy}.",)


@contextmanager
def receipted(
    mask: Path, recipe: str, warnings: tuple[str, ...] = (), origin: ScanIdentity | None = None
) -> Iterator[Path]:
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
        Receipt(recipe=recipe, mask=file_hash(draft), replaced=replaced, warnings=warnings, origin=origin).save(mask)
        draft.replace(mask)


@contextmanager
def own_file(path: Path, recipe: str, origin: ScanIdentity | None = None, overwrite: bool = False) -> Iterator[Path]:
    """Yield where to write a file. Our own earlier one is replaced, and never one that someone has added to."""
    try:
        if not overwrite and is_foreign(path):
            raise InputError(f"{path}: someone else made or edited this file, so it is kept. Give another folder.")
        with receipted(path, recipe, origin=origin) as draft:
            yield draft
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error}).") from error
