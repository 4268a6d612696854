"""`images/` beside `labels/`, and its relatives from the Medical Segmentation Decathlon and nnU-Net."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from levelcrf.core.errors import InputError
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.formats.common import PICTURES, format_of, listing, reading, stem
from levelcrf.io.formats.dicom import list_series
from levelcrf.io.layouts.names import LABEL_WORD, SEPARATORS
from levelcrf.io.receipts import is_prediction

IMAGE_FOLDERS = ("images", "imagestr", "imagests", "imagesval")
CHANNEL_FILE = re.compile(r"(.+)_(0\d{3})")


class _Description(BaseModel):
    """What we need of `dataset.json`."""

    channels: dict[int, str] = Field({}, validation_alias=AliasChoices("channel_names", "modality"))
    ignored: int | None = Field(None, validation_alias=AliasPath("labels", "ignore"))


def paired_cases(images: Path) -> list[CaseFiles]:
    """A case for each name in a folder of images, with the label of that name from the folder beside it."""
    split = images.name.lower().removeprefix("images")
    beside = [entry for entry in listing(images.parent) if entry.is_dir()]
    folders = [entry for entry in beside if LABEL_WORD.fullmatch(entry.name.lower().removesuffix(split))]
    # Other splits have their own labels. Those of this one may also be in `labels_rater2`.
    others = [entry for entry in beside if entry not in folders and LABEL_WORD.search(entry.name)]
    entries = [entry for entry in listing(images) if entry.is_dir() or format_of(entry)]
    if len(entries) > 1 and all(format_of(entry) == "dicom" for entry in entries) and len(list_series(images)) == 1:
        label = folders[0] if folders else None
        return [CaseFiles(images.parent.name, {"image": images}, label, rival_labels=(*folders[1:],))]

    labels = defaultdict(list)
    for entry in (entry for folder in folders + others for entry in listing(folder, outputs=True)):
        if (entry.is_dir() or format_of(entry)) and not is_prediction(entry):
            labels[_pair_key(stem(entry))].append(entry)
    names, ignored = _described(images.parent / "dataset.json")
    cases = []
    for name, channels in _grouped(entries, names, labels):
        found = labels.get(_pair_key(name), [])
        own = [label for folder in folders for label in _best_named(found, folder, name, channels)]
        label = own[0] if own else None
        case = CaseFiles(name, channels, label, unlabelled=ignored, axis_names=names, rival_labels=(*own[1:],))
        cases.append(replace(case, spared=tuple(found), sure=True))
    return cases


def _best_named(labels: Sequence[Path], folder: Path, name: str, channels: dict[str, Path]) -> list[Path]:
    own = [label for label in labels if label.parent == folder]
    own = [label for label in own if stem(label) == name] or own
    return [label for label in own if label.name in (path.name for path in channels.values())] or own


def _grouped(
    entries: Sequence[Path], names: Sequence[str], labels: Collection[str]
) -> list[tuple[str, dict[str, Path]]]:
    """Each case's name and channels. `x_0000` is a channel of `x`, unless the numbers count cases or slices."""
    groups: defaultdict[str, dict[int, Path]] = defaultdict(dict)
    for entry in entries:
        if match := CHANNEL_FILE.fullmatch(stem(entry)):
            groups[match[1]][int(match[2])] = entry
    numbered = sum(map(len, groups.values())) == len(entries) and any(0 in group for group in groups.values())
    if numbered and not any(_pair_key(stem(entry)) in labels for entry in entries):
        several_volumes = len(groups) > 1 and format_of(entries[0]) not in PICTURES
        if names or labels or several_volumes:
            return [
                (case, {names[index] if index < len(names) else str(index): path for index, path in group.items()})
                for case, group in groups.items()
            ]
    return [(stem(entry), {names[0] if len(names) == 1 else "image": entry}) for entry in entries]


def _pair_key(name: str) -> str:
    """What an image's name shares with its mask's: `img07` goes with `label07`, and `a` with `A_mask`."""
    return re.sub(r"(?<![a-z])(images?|img|volume)(?![a-z])", "", LABEL_WORD.sub("", name.lower())).strip(SEPARATORS)


def _described(path: Path) -> tuple[tuple[str, ...], int | None]:
    """From `dataset.json`, if there is one: the channels' names in order, and the label value to ignore."""
    if not path.is_file():
        return (), None
    with reading(path):
        content = json.loads(path.read_bytes())
    try:
        description = _Description.model_validate(content)
    except ValidationError:
        raise InputError(f'{path}: expected entries such as "channel_names": {{"0": "FLAIR"}}.') from None
    if sorted(description.channels) != list(range(len(description.channels))):
        raise InputError(f"{path}: the channels must be numbered from 0 with no gap.")
    names = [name.strip().lower() for _, name in sorted(description.channels.items())]
    # nnU-Net picks the normalisation by this name, so several channels may share one, such as "zscore".
    distinct = tuple(name if names.count(name) == 1 else f"{name}_{index}" for index, name in enumerate(names))
    return distinct, description.ignored
