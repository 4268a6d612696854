"""The `dataset.json` of the Medical Segmentation Decathlon and of nnU-Net."""

import json
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from levelcrf.errors import InputError
from levelcrf.io.formats import reading


class _Description(BaseModel):
    channels: dict[int, str] = Field({}, validation_alias=AliasChoices("channel_names", "modality"))


def channel_names(path: Path) -> tuple[str, ...]:
    """The channels' names in order, or none if there is no such file."""
    if not path.is_file():
        return ()
    with reading(path):
        content = json.loads(path.read_bytes())
    try:
        channels = _Description.model_validate(content).channels
    except ValidationError:
        raise InputError(f'{path}: the channels must be named as in "channel_names": {{"0": "FLAIR"}}.') from None
    if sorted(channels) != list(range(len(channels))):
        raise InputError(f"{path}: the channels must be numbered from 0 with no gap.")
    names = [channels[index].strip().lower() for index in range(len(channels))]
    # nnU-Net picks the normalisation by this name, so several channels may share one, such as "zscore".
    return tuple(name if names.count(name) == 1 else f"{name}_{index}" for index, name in enumerate(names))
