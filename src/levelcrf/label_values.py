"""Structures as users type them: `1,4` for one, or `core=1,4` for each of several. `all` is every label."""

from collections.abc import Mapping, Sequence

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
            structures[name] = tuple(int(value) for value in values.split(",")) if values.strip() != "all" else ()
        except ValueError:
            raise InputError(f"{part!r}: label values are whole numbers, as in 1,4 or core=1,4.") from None
    return structures


def format_structures(structures: Mapping[str, Sequence[int]]) -> str:
    """As they would be typed in one line. The default is no text."""
    parts = [f"{name}={','.join(map(str, values)) or 'all'}" for name, values in structures.items()]
    return "; ".join(parts).removeprefix(f"{UNNAMED}=all")
