"""Where reviews are kept: a folder for each scan's voxels, and in it a file for each case name, grid and model.

A file is named after what it holds for, so a review with another model, or of a scan that has changed, is neither
found nor replaced. Each is JSON under gzip, whose checksum shows any damage.

A scan that has been renamed gets a copy of its review. A save is merged with what another window has saved meanwhile.
"""

import gzip
import hashlib
import os
import threading
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path
from pydantic import BaseModel

from levelcrf.core.errors import InputError
from levelcrf.io.atomic import atomic, locked
from levelcrf.io.versioned import NewerFormat, parse
from levelcrf.review.merging import merge, untouched, work
from levelcrf.review.record import Review

FORMAT = 1
SUFFIX = ".json.gz"
CLEARED = ".cleared"  # marks a review whose work was all taken back, so that none is copied in from another name
KEY_LENGTH = 20  # hexadecimal digits


class _File(BaseModel):
    format: int
    review: Review


def usual_folder() -> Path:
    """It is not beside the scans, which may be read-only, or shared with people who should not see the notes."""
    return Path(os.environ.get("LEVELCRF_REVIEWS") or user_data_path("levelcrf") / "reviews")


class Store:
    """Reviews on disk. `put` is instant and `flush` does the writing; what could not be written waits for the next."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or usual_folder()
        self._unsaved: dict[Path, Review] = {}
        self._found: dict[Path, Review] = {}  # as each file was last read
        self._bases: dict[Path, Review] = {}  # what this window's next changes start from
        self._merged: dict[str, str] = {}
        self._holding, self._writing = threading.Lock(), threading.Lock()

    def find(self, case: str, scan: str, model: str, listed: Callable[[str], bool] = lambda _: False) -> list[Review]:
        """A case's reviews, the latest first. There is one, or one for each slice that a model of slices has had.

        Where it has no work of its own, that done under another name counts, unless that name is `listed` beside it.
        """
        folder, start = self.folder / scan[:KEY_LENGTH], _key(case, scan, model)
        with self._writing:
            found = {path: _read(path) for path in folder.glob(f"{start}*{SUFFIX}")}
            with self._holding:
                self._found |= found
                self._bases = found | self._bases
                found |= {p: one for p, one in self._unsaved.items() if p.parent == folder and p.name.startswith(start)}
        settled = {path for path, one in found.items() if one.touched or path.with_suffix(CLEARED).exists()}
        own = max((one.changed_at for one in found.values()), default=None) if settled else None
        for other in self._under_other_names(case, scan, model):
            path = self._path(review := other.renamed(case))
            wanted = path not in settled and (other.touched or path not in found)
            if wanted and (own is None or other.changed_at < own) and not listed(other.case):
                found[path] = review
                settled |= {path} if other.touched else set()
        return sorted(found.values(), key=lambda review: review.changed_at, reverse=True)

    def earlier(self, review: Review) -> Review | None:
        """The latest other outline that someone edited or accepted on this scan, as with an older model."""
        own = self._path(review)
        others = []
        for path in own.parent.glob(f"[!.]*{SUFFIX}"):
            with suppress(InputError):  # it is refused when it is opened in its own right
                others += [_read(path)] if path != own else []
        alike = [
            other
            for other in others
            if (other.edited or other.status == "accepted")
            and (other.structures, other.sliced) == (review.structures, review.sliced)
            and (other.level == review.level or not review.sliced)
            and other.labels != review.labels
        ]
        return max(alike, key=lambda other: other.changed_at, default=None)

    def add(self, review: Review) -> None:
        """Write a review at once unless its case has one, so that the model need not outline the case again."""
        path = self._path(review)
        with self._writing:
            if not path.exists():
                with locked(path.parent):
                    if not path.exists():
                        _write(path, review)
                        with self._holding:
                            self._bases[path] = review

    def put(self, review: Review) -> None:
        path = self._path(review)
        with self._holding:
            if path not in self._unsaved and review == self._found.get(path):
                self._bases[path] = review
            self._unsaved[path] = review

    def flush(self) -> None:
        """Write what has been put. It raises `InputError` if that fails, and forgets nothing."""
        with self._writing:
            with self._holding:
                waiting = list(self._unsaved.items())
            for path, review in waiting:
                self._save(path, review)
                with self._holding:
                    self._bases[path] = review
                    if self._unsaved[path] is review:
                        del self._unsaved[path]

    def take_merged(self) -> dict[str, str]:
        """A message for each case whose save met another window's work since this was last asked."""
        with self._holding:
            merged, self._merged = self._merged, {}
        return merged

    def _under_other_names(self, case: str, scan: str, model: str) -> list[Review]:
        """The latest first."""
        others = []
        for path in (self.folder / scan[:KEY_LENGTH]).glob(f"[0-9a-f]*{SUFFIX}"):
            with suppress(InputError):  # it may well be of another model
                others += [] if path.name.startswith(_key(case, scan, model)) else [_read(path)]
        alike = [other for other in others if (other.scan, other.model) == (scan, model)]
        return sorted(alike, key=lambda other: other.changed_at, reverse=True)

    def _save(self, path: Path, ours: Review) -> None:
        with suppress(InputError):
            if _read(path) == ours:  # which needs no folder that can be written
                return
        with locked(path.parent):
            there, base = None, self._bases.get(path) or untouched(ours)
            with suppress(InputError):
                there = _read(path)
            merged = ours if there is None or work(there) == work(base) else merge(base, ours, there)
            lost = _replaced(base, there, merged) if there else []
            if path.exists() and (there is None or lost):  # `earlier` offers the outline
                with atomic(path.with_name(f"other-{uuid.uuid4().hex}{SUFFIX}")) as copy:
                    copy.write_bytes(path.read_bytes())
            if there and there.touched and not merged.touched:
                with atomic(path.with_suffix(CLEARED)) as mark:
                    mark.touch()
            _write(path, merged)
        if lost or work(merged) != work(ours):
            said = f"{ours.case}: another window has saved this case too, and your work was merged with it. Check it."
            with self._holding:
                self._merged[ours.case] = " ".join([said, *lost])

    def _path(self, review: Review) -> Path:
        level = f"-{review.level}" if review.sliced else ""
        return self.folder / review.scan[:KEY_LENGTH] / f"{_key(review.case, review.scan, review.model)}{level}{SUFFIX}"


def _replaced(base: Review, theirs: Review, merged: Review) -> list[str]:
    """A sentence for each piece of another window's work that the merged review lacks."""
    said = []
    if theirs.labels not in (base.labels, merged.labels) or theirs.strokes not in (base.strokes, merged.strokes):
        said.append("Its outline is kept: see Edit the outline.")
    if theirs.status not in (base.status, merged.status):
        said.append(f"It had marked the case as {theirs.status}.")
    if theirs.note != base.note and theirs.note.removesuffix(base.note).rstrip(" /") not in merged.note:
        said.append(f"Its note was: {theirs.note}")
    if theirs.height and theirs.height not in (base.height, merged.height):
        said.append(f"Its height was {theirs.height:g} cm.")
    return said


def _write(path: Path, review: Review) -> None:
    with atomic(path) as draft:
        draft.write_bytes(gzip.compress(_File(format=FORMAT, review=review).model_dump_json().encode(), mtime=0))


def _key(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:KEY_LENGTH]


def _read(path: Path) -> Review:
    try:
        return _File.model_validate(parse(gzip.decompress(path.read_bytes()), "format", FORMAT, path)).review
    except NewerFormat:
        raise
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
        raise InputError(f"{path}: this saved review is damaged. Move it away to begin the case afresh.") from error
    except OSError as error:
        raise InputError(f"{path}: this saved review cannot be opened ({error.strerror}).") from error
