"""Matching a scan's channels to a model's by name, and remembering the user's own names for them."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from platformdirs import user_config_path
from pydantic import BaseModel, ConfigDict

from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.io.atomic import atomic
from levelcrf.io.formats.common import reading
from levelcrf.io.versioned import NewerFormat, parse

FORMAT_VERSION = 1
Names = dict[str, list[str]]
"""For each name in a scan, the models' names that the user has given it, the latest first."""

WORKER_CHANNEL_NAMES: ContextVar[Names | None] = ContextVar("channel names", default=None)
"""On a cluster's worker, the user's names, in place of that machine's own."""


class MissingChannel(InputError):
    """The scan has the channels `found`, and they do not answer to all of those `wanted`."""

    def __init__(self, message: str, wanted: Sequence[str], found: Sequence[str]) -> None:
        super().__init__(message)
        self.wanted, self.found = list(wanted), list(found)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.wanted, self.found)


class _Remembered(BaseModel):
    model_config = ConfigDict(extra="forbid")
    format_version: int
    channels: Names


def match_channels(case: Case, wanted: Sequence[str]) -> Case:
    """The case with exactly the channels `wanted`, in that order.

    Letter case and punctuation are ignored. Other names count only if the user has mapped them, except that a
    one-channel model takes a one-channel scan of any name.
    """
    found = list(case.channels)
    chosen = {wanted[0]: found[0]} if len(wanted) == len(found) == 1 else _choose(case.name, wanted, found)
    notes = tuple(
        f"{case.name}: {own} is read as {name}, as you said earlier. To change that, give --channel."
        for name, own in chosen.items()
        if len(found) > 1 and key_of(own) != key_of(name)
    )
    return replace(case.with_channels({name: chosen[name] for name in wanted}), notes=case.notes + notes)


def rename_channels(case: Case, mapping: Mapping[str, str]) -> Case:
    """Give channels the names that the user gave. One that bore such a name, and gets no other, is dropped."""
    new = {key_of(old): name for old, name in mapping.items()}
    chosen = {new[key_of(own)]: own for own in case.channels if key_of(own) in new}
    if len(chosen) < sum(key_of(own) in new for own in case.channels):
        raise InputError(f"{case.name}: --channel gives two of {', '.join(case.channels)} the same name.")
    taken = {*new, *map(key_of, chosen)}
    return case.with_channels(chosen | {own: own for own in case.channels if key_of(own) not in taken})


def remember_channels(mapping: Mapping[str, str]) -> None:
    """Keep, for all later scans, which of a model's channels each name in a scan stands for."""
    known = remembered_channels()
    targets = {key_of(name) for name in mapping.values()}
    for found, wanted in mapping.items():
        # This answer replaces any earlier one for the same model, and leaves those for other models.
        known[key_of(found)] = [key_of(wanted), *(name for name in known.get(key_of(found), []) if name not in targets)]
    # The latest answers go last, where `_choose` prefers them.
    known |= {key: known.pop(key) for key in {key_of(found): None for found in mapping}}
    with atomic(_file()) as draft:
        stored = _Remembered(format_version=FORMAT_VERSION, channels=known)
        draft.write_text(stored.model_dump_json(indent=2), encoding="utf-8")


def _choose(case: str, wanted: Sequence[str], found: Sequence[str]) -> dict[str, str]:
    chosen = {name: own for name in wanted for own in found if key_of(own) == key_of(name)}
    chosen |= {name: name for name in wanted if name in found}
    if len(chosen) < len(wanted):
        spare = {key_of(own): own for own in found if own not in chosen.values()}
        for key, targets in reversed(remembered_channels().items()):
            name = next((name for target in targets for name in wanted if key_of(name) == target), None)
            if key in spare and name is not None:
                chosen.setdefault(name, spare[key])
    if missing := [name for name in wanted if name not in chosen]:
        raise MissingChannel(
            f"{case}: the channel {' and '.join(missing)} is missing. The model needs {', '.join(wanted)}; the scan "
            f"has {', '.join(found)}. If only the names differ, say which is which.",
            wanted,
            found,
        )
    return chosen


def key_of(name: str) -> str:
    """`T1-CE` is `t1ce`. The signs of `T2*` and `T1+C` carry meaning, and stay."""
    return "".join(sign for sign in unicodedata.normalize("NFKC", name).casefold() if sign.isalnum() or sign in "*+")


def _file() -> Path:
    return Path(os.environ.get("LEVELCRF_CONFIG") or user_config_path("levelcrf")) / "channels.json"


def remembered_channels() -> Names:
    """The mappings kept in the user's config folder."""
    if (lent := WORKER_CHANNEL_NAMES.get()) is not None:
        return lent
    path = _file()
    if not path.exists():
        return {}
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
    try:
        stored = _Remembered.model_validate(parse(text, "format_version", FORMAT_VERSION, path))
    except NewerFormat:
        raise
    except ValueError:
        raise InputError(f"{path}: the remembered channel names are damaged. Delete the file to start anew.") from None
    return {key_of(found): [key_of(name) for name in names] for found, names in stored.channels.items()}
