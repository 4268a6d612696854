"""Structures as users type them: `1,4` for one, or `core=1,4` for each of several."""

from collections.abc import Sequence

from levelcrf.errors import InputError

UNNAMED = "object"


def parse_structures(parts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Each structure's name and label values."""
    structures: dict[str, tuple[int, ...]] = {}
    for part in parts:
        name, _, values = part.rpartition("=")
        name = name.strip() or UNNAMED
        if name in structures:
            raise InputError(f"{part!r}: each structure needs a name of its own, as in core=1,4.")
        try:
            structures[name] = tuple(int(value) for value in values.split(","))
        except ValueError:
            raise InputError(f"{part!r}: label values are whole numbers, as in 1,4 or core=1,4.") from None
    return structures
