"""What the names of files say about cases, channels and labels."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from levelcrf.io.formats import stem

SEPARATORS = " _-."
LABEL_WORD = re.compile(r"(?<![a-z])(labels?|seg|segs|segmentations?|masks?|msk|gt|truth)(?![a-z])", re.IGNORECASE)
SCAN_WORD = re.compile(
    r"(?<![a-z0-9])(t[12](?:w|c|ce|n|f|gd|star)?|flair|pd|dwi|adc|swi|stir|mprage|ct|pet|suv|mri?|pre|post|gd|ce"
    r"|ax|axial|sag|cor|arterial|venous|image|img|imaging|volume)(?![a-z0-9])",
    re.IGNORECASE,
)


def is_label(path: Path) -> bool:
    """Whether the name says that it is a mask. Words in the case's own name, as in `seg1/seg1_t2`, do not count."""
    return bool(LABEL_WORD.search(without_prefix(stem(path), path.parent.name)))


def scan_words(path: Path) -> tuple[str, ...]:
    """The words of a name that say which kind of image it is."""
    return tuple(SCAN_WORD.findall(stem(path).lower()))


def case_part(path: Path) -> str:
    """The name less the words for a channel or a mask: `p1_flair`, `p1-seg` and `volume-p1` are all of `p1`."""
    name = stem(path)
    words = [word.start() for pattern in (SCAN_WORD, LABEL_WORD) if (word := pattern.search(name))]
    before = name[: min(words, default=len(name))].strip(SEPARATORS)
    return before or LABEL_WORD.sub("", SCAN_WORD.sub("", name)).strip(SEPARATORS)


def without_prefix(name: str, prefix: str) -> str:
    """`Case1_flair` less `case1` is `flair`. A name that is only the prefix is kept."""
    return re.sub(f"^{re.escape(prefix)}[{re.escape(SEPARATORS)}]+(?=.)", "", name, flags=re.IGNORECASE)


def shared_prefix(paths: Sequence[Path]) -> str:
    """The whole words that all the names start with, up to the first that tells of the kind of image."""
    if len(paths) < 2:
        return ""
    start = stem(paths[0])[: len(os.path.commonprefix([stem(path).lower() for path in paths]))]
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
