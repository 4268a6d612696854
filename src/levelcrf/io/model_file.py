"""The `.levelcrf` file: a zip of `model.json`, numbered `.npy` arrays, and a checksum of them all."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import PrivateAttr

from levelcrf.core.errors import InputError
from levelcrf.core.stored import Stored
from levelcrf.core.volume import Array
from levelcrf.io.atomic import atomic
from levelcrf.io.versioned import parse

VERSION = 2
MAX_BYTES = 512 << 20


class Saved(Stored):
    """What a file holds. It keeps the fingerprint that it was saved under, however later releases would write it."""

    _opened: tuple[str, str] = PrivateAttr(("", ""))  # the digest of its contents as opened, and its fingerprint

    @property
    def fingerprint(self) -> str:
        """The same for equal models, and only for them. Reviews and receipts are kept under it."""
        digest = _digest(_members(self).values())
        return self._opened[1] if digest == self._opened[0] else digest


S = TypeVar("S", bound=Saved)


def write(path: Path, model: Saved) -> None:
    with atomic(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        members = _members(model, fingerprint=model.fingerprint)
        for name, content in (members | {"sha256": _digest(members.values()).encode()}).items():
            # A bare ZipInfo carries no date, so equal models make equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def read(path: Path, kind: type[S]) -> S:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path}: it unpacks to over {MAX_BYTES >> 20} MiB, which no model does.")
            content = parse(text := archive.read("model.json"), "version", VERSION, path)
            arrays = [archive.read(f"{number}.npy") for number in range(content["arrays"])]
            if (checksum := archive.read("sha256").decode()) != _digest([text, *arrays]):
                raise InputError(f"{path}: the model is damaged: it has been changed since it was saved.")
        model = kind.model_validate(content["model"], context=[_array(array) for array in arrays])
        # In version 1 the checksum is the fingerprint.
        model._opened = model.fingerprint, str(content.get("fingerprint", checksum))
        return model
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: the model cannot be opened ({error.strerror}).") from error
    except Exception as error:  # zipfile, zlib, json, numpy and pydantic each have their own words for damage
        raise InputError(f"{path}: this is not a model file, or it is damaged.") from error


def _members(model: Stored, **about: str) -> dict[str, bytes]:
    arrays: list[Array] = []
    fields = model.model_dump(mode="json", by_alias=True, context=arrays)
    members = {"model.json": json.dumps({"version": VERSION, "arrays": len(arrays), "model": fields, **about}).encode()}
    for number, array in enumerate(arrays):
        np.save(buffer := io.BytesIO(), np.ascontiguousarray(array), allow_pickle=False)
        members[f"{number}.npy"] = buffer.getvalue()
    return members


def _digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()


def _array(content: bytes) -> Array:
    """Unlike `np.load`, this allocates no more than the bytes that are there, whatever the header claims."""
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape).copy()
