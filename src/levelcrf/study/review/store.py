"""Where reviews are kept: a folder for each scan's voxels, and in it a file for each case name, grid and model.

A file is named after what it holds for, so a review with another model, or of a scan that has changed, is neither
found nor replaced. Each is JSON under gzip, whose checksum shows any damage.
"""

from __future__ import annotations

import gzip
import hashlib
import os
import threading
import uuid
import zlib
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from platformdirs import user_data_path
from pydantic import BaseModel, ValidationError

from levelcrf.errors import InputError
from levelcrf.io.atomic import atomic
from levelcrf.study.review.record import Review

FORMAT = 1
SUFFIX = ".json.gz"
KEY_LENGTH = 20  # hexadecimal digits


class _Versioned(BaseModel):
    format: int


class _File(_Versioned):
    review: Review


def usual_folder() -> Path:
    """It is not beside the scans, which may be read-only, or shared with people who should not see the notes."""
    return Path(os.environ.get("LEVELCRF_REVIEWS") or user_data_path("levelcrf") / "reviews")


class Store:
    """Reviews on disk. `put` is instant and `flush` does the writing; what could not be written waits for the next."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or usual_folder()
        self._unsaved: dict[Path, Review] = {}
        self._own: set[tuple[Path, datetime]] = set()
        self._holding, self._writing = threading.Lock(), threading.Lock()

    def find(self, case: str, scan: str, model: str) -> list[Review]:
        """A case's reviews, the latest first. There is one, or one for each slice that a model of slices has had."""
        folder, start = self.folder / scan[:KEY_LENGTH], _key(case, scan, model)
        with self._writing:
            found = {path: _read(path) for path in folder.glob(f"{start}*{SUFFIX}")}
            with self._holding:
                found |= {p: one for p, one in self._unsaved.items() if p.parent == folder and p.name.startswith(start)}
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
                self._write(path, review)

    def put(self, review: Review) -> None:
        path = self._path(review)
        with self._holding:
            self._unsaved[path] = review
            self._own.add((path, review.changed_at))

    def flush(self) -> None:
        """Write what has been put. It raises `InputError` if that fails, and forgets nothing."""
        with self._writing:
            with self._holding:
                waiting = list(self._unsaved.items())
            for path, review in waiting:
                self._write(path, review)
                with self._holding:
                    if self._unsaved[path] is review:
                        del self._unsaved[path]

    def _write(self, path: Path, review: Review) -> None:
        there = None
        with suppress(InputError):
            there = _read(path)
        if there == review:
            return
        with atomic(path) as draft:
            draft.write_bytes(gzip.compress(_File(format=FORMAT, review=review).model_dump_json().encode(), mtime=0))
            if path.exists() and (there is None or (path, there.changed_at) not in self._own):
                # Another window has saved this case meanwhile. Its work stays, for `earlier` to offer.
                with atomic(path.with_name(f"other-{uuid.uuid4().hex}{SUFFIX}")) as copy:
                    copy.write_bytes(path.read_bytes())

    def _path(self, review: Review) -> Path:
        level = f"-{review.level}" if review.sliced else ""
        return self.folder / review.scan[:KEY_LENGTH] / f"{_key(review.case, review.scan, review.model)}{level}{SUFFIX}"


def _key(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:KEY_LENGTH]


def _read(path: Path) -> Review:
    try:
        text = gzip.decompress(path.read_bytes())
        if _Versioned.model_validate_json(text).format > FORMAT:
            raise InputError(f"{path}: a newer napari-levelcrf saved this review. Upgrade to open it.")
        return _File.model_validate_json(text).review
    except (gzip.BadGzipFile, EOFError, zlib.error, ValidationError) as error:
        raise InputError(f"{path}: this saved review is damaged. Move it away to begin the case afresh.") from error
    except OSError as error:
        raise InputError(f"{path}: this saved review cannot be opened ({error.strerror}).") from error
