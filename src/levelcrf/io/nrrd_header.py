"""The text at the head of an NRRD file, for the fields that ITK does not pass on."""

from itertools import takewhile
from pathlib import Path


def nrrd_fields(path: Path) -> dict[str, str]:
    """Both the format's own fields and the key-value pairs."""
    with path.open("rb") as file:
        lines = [line.decode(errors="replace") for line in takewhile(bytes.strip, file)]
    pairs = (line.partition(":") for line in lines[1:] if not line.startswith("#"))
    return {key: value.removeprefix("=").strip() for key, _, value in pairs}
