"""Reading a JSON document that states its format version."""

import json
from typing import Any

from levelcrf.core.errors import InputError


class NewerFormat(InputError):
    """A later release wrote the file."""


def parse(text: str | bytes, key: str, newest: int, name: object) -> Any:
    """The document, if the version under `key` is not past `newest`. A damaged one raises another `ValueError`."""
    content = json.loads(text)
    if not isinstance(content, dict) or not isinstance(content.get(key), int):
        raise ValueError("it states no version")
    if content[key] > newest:
        raise NewerFormat(f"{name}: a newer version of napari-levelcrf wrote this. Upgrade to open it.")
    return content
