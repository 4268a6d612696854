"""What the names of files say about cases, channels and labels."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice, takewhile
from pathlib import Path

from levelcrf.core.errors import InputError
from levelcrf.io.formats.common import format_of, stem
from levelcrf.io.values import looks_like_mask

SEPARATORS = " _-."
LABEL_WORD = re.compile(r"(?<![a-z])(labels?|seg|segs|segmentations?|masks?|msk|gt|truth)(?![a-z])", re.IGNORECASE)
SCAN_WORD = re.compile(
    r"(?<![a-z0-9])(t[12](?:w|c|ce|n|f|gd|star)?|flair|pd|dwi|adc|swi|stir|mprage|ct|pet|suv|mri?|pre|post|gd|ce"
    r"|ax|axial|sag|cor|arterial|venous|image|img|imaging|volume)(?![a-z0-9])",
    re.IGNORECASE,
)


def is_label(path: Path) -> bool:
    """Whether the name says that it is a mask. Words in the case's own name, as in `seg1/seg1_t2`, do not count."""
    return bool(label_word(path, without_prefix(stem(path), path.parent.name)))


def label_word(path: Path, name: str) -> re.Match[str] | None:
    """The word that marks a mask, in all or part of a path's name.

    `MSK_001` and `gt-07` may as well be cases of a site or a study, so there the values decide.
    """
    words = list(LABEL_WORD.finditer(name))
    for word in words:
        numbered = len(word[0]) < 4 and re.search(r"\d", name[word.end() :])
        if not (numbered or word[0].isupper()) or (word is words[-1] and not _holds_scan(path)):
            return word
    return None


def _holds_scan(path: Path) -> bool:
    """Whether a file, or one of the first few in a folder, is plainly no mask."""
    files = (file for file in path.rglob("[!.]*") if format_of(file)) if path.is_dir() else [path]
    return any(_is_scan(file, file.stat().st_mtime_ns) for file in islice(files, 4) if file.exists())


@lru_cache(maxsize=2**16)
def _is_scan(file: Path, changed: int) -> bool:
    from levelcrf.io.images import read_stored

    with suppress(InputError):
        channels = read_stored(file).channels.values()
        return any(data.min() < data.max() and not looks_like_mask(data) for data in channels)
    return False


def owner(path: Path) -> str:
    """What comes before the first word for a channel or a mask: `p1` in `p1_flair` and in `p1-seg`."""
    name = stem(path)
    words = [word.start() for word in (SCAN_WORD.search(name), label_word(path, name)) if word]
    return name[: min(words, default=len(name))].strip(SEPARATORS)


def case_part(path: Path) -> str:
    """The owner, or else the name less the words for a channel or a mask: `7` in `volume-7`."""
    return owner(path) or LABEL_WORD.sub("", SCAN_WORD.sub("", stem(path))).strip(SEPARATORS)


def distinct_channels(paths: Sequence[Path]) -> bool:
    """Whether each name tells of another kind of image of one owner: `flair` and `t1`, but not `ct_1` and `ct_2`."""
    kinds = [tuple(SCAN_WORD.findall(stem(path).lower())) for path in paths]
    owners = {re.sub(r"^[\d.]*(d$)?", "", owner(path).lower()) for path in paths}  # less a series number, or "3D"
    return all(kinds) and len(set(kinds)) == len(kinds) and len(owners - {""}) < 2


def without_prefix(name: str, prefix: str) -> str:
    """`Case1_flair` less `case1` is `flair`. A name that is only the prefix is kept."""
    return re.sub(f"^{re.escape(prefix)}[{re.escape(SEPARATORS)}]+(?=.)", "", name, flags=re.IGNORECASE)


def shared_prefix(paths: Sequence[Path]) -> str:
    """The whole words that all the names start with, up to the first that tells of the kind of image."""
    if len(paths) < 2:
        return ""
    letters = zip(*(stem(path) for path in paths), strict=False)
    start = "".join(same[0] for same in takewhile(lambda same: len({sign.lower() for sign in same}) == 1, letters))
    start = start[: max(map(start.rfind, SEPARATORS)) + 1]
    # A word with a case number after it, as in `CT_007_`, is part of the case's name.
    word = next((word for word in SCAN_WORD.finditer(start) if not re.search(r"\d\d", start[word.end() :])), None)
    return start[: word.start() if word else None].rstrip(SEPARATORS)


def numbered(files: Sequence[Path]) -> list[Path]:
    """The largest set of files whose names differ only in their numbers, if that is most of them."""
    patterns = [re.sub(r"\d+", "#", file.name.lower()) for file in files]
    for pattern, count in Counter(patterns).most_common(1):
        if count > len(files) / 2:
            return [file for file, own in zip(files, patterns, strict=True) if own == pattern]
    return []


def slice_numbers(files: Sequence[Path]) -> tuple[int, ...]:
    """The one number that differs from name to name. There is none if several do, as with a case and a slice."""
    numbers = [[int(run) for run in re.findall(r"\d+", stem(file))] for file in files]
    varying = [column for column in zip(*numbers, strict=False) if len(set(column)) > 1]
    return varying[0] if len(varying) == 1 else ()
