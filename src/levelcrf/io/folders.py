"""Finding the cases in a folder from the names of its files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from levelcrf.io.case_files import CaseFiles
from levelcrf.io.decathlon import channel_names
from levelcrf.io.formats import PICTURES, format_of, listing, stem
from levelcrf.io.names import LABEL_WORD, case_part, is_label, numbered, scan_words, shared_prefix, without_prefix

MAX_DEPTH = 5  # as in archive/site/patient/study/series; it also ends a loop of links
IMAGE_FOLDERS = ("images", "imagestr", "imagests", "imagesval")


def cases_in(folder: Path, depth: int = 0) -> list[CaseFiles]:
    """Every case in or under a folder. Below the top, a folder with scans in it is taken for one case."""
    entries = listing(folder)
    if folder.name.lower() in IMAGE_FOLDERS:
        return _paired(folder)
    folders = {entry.name.lower(): entry for entry in entries if entry.is_dir()}
    if images := next((folders[name] for name in IMAGE_FOLDERS if name in folders), None):
        return _paired(images)
    if _holds_slices(folder, entries):
        return [_series_case(folder, entries)]
    scans = _scans(entries)
    others = [entry for entry in folders.values() if entry not in scans and depth < MAX_DEPTH]
    labels = [scan for scan in scans if is_label(scan)]
    if scans and (_one_case(scans) or (depth > 0 and not others and len(set(map(case_part, labels))) < 2)):
        if depth > 0 or len(scans) > 1:
            return [one_case(folder.name, scans)]
    below = [case for other in others for case in cases_in(other, depth + 1)]
    if below:
        scans = [scan for scan in scans if format_of(scan) != "png" and not is_label(scan)]
    return below + _side_by_side(scans)


def one_case(name: str, paths: Sequence[Path]) -> CaseFiles:
    """Tell a case's channels from its labels, and name them."""
    prefix = shared_prefix(paths)

    def own_name(path: Path) -> str:
        short = without_prefix(stem(path), name)
        return min(short, without_prefix(stem(path), prefix) if prefix else short, key=len).lower()

    labels = [path for path in paths if LABEL_WORD.search(own_name(path))]
    channels: dict[str, Path] = {}
    problem = ""
    for path in paths:
        if path not in labels and (twin := channels.setdefault(own_name(path), path)) != path:
            problem = f"{path}: this and {twin.name} are both the channel {own_name(path)}. Keep one of them."
    # A plain `seg` is the label, and a `brain_mask` beside it is something else.
    plain = [path for path in labels if LABEL_WORD.fullmatch(own_name(path))] or labels
    label = plain[0] if plain else None
    return CaseFiles(name, channels, label, spared=tuple(labels), problem=problem, rival_labels=tuple(plain[1:]))


def _scans(entries: Sequence[Path]) -> list[Path]:
    """The files and the folders of slices, each of which is one image. A screenshot beside a volume is none."""
    scans = [entry for entry in entries if (_is_series(entry) if entry.is_dir() else format_of(entry))]
    snapshots = [scan for scan in scans if scan.is_file() and format_of(scan) == "png" and not is_label(scan)]
    volumes = [scan for scan in scans if scan not in snapshots and not is_label(scan)]
    return [scan for scan in scans if scan not in snapshots] if len(volumes) >= len(snapshots) / 2 > 0 else scans


def _is_series(folder: Path) -> bool:
    entries = listing(folder)
    if folder.name.lower() in IMAGE_FOLDERS or not _holds_slices(folder, entries):
        return False
    return is_label(folder) or _series_case(folder, entries).label is None


def _holds_slices(folder: Path, entries: Sequence[Path]) -> bool:
    """Whether the folder's own files are the slices of a scan, rather than whole scans or channels."""
    files = [entry for entry in entries if entry.is_file()]
    dicom = next((file for file in files if format_of(file) == "dicom"), None)
    if dicom is not None:
        # One multi-frame file for each channel, or an exported SEG, makes no series.
        named = [file for file in files if format_of(file) and not is_label(file)] if len(files) < 10 else []
        whole = any(format_of(file) not in ("dicom", *PICTURES) for file in named)
        return not whole and not (len(named) > 1 and _distinct_channels(named))
    pictures = [file for file in files if format_of(file) in PICTURES]
    slices = numbered([file for file in pictures if not is_label(file)] or pictures)
    if len(slices) < 2 or _distinct_channels(slices) or any(format_of(file) for file in set(files) - set(pictures)):
        return False
    from levelcrf.io.pictures import is_stack

    return not is_stack(slices[0])


def _series_case(folder: Path, entries: Sequence[Path]) -> CaseFiles:
    """A folder of slices as a case, with a mask that may lie among them."""
    labels = [entry for entry in entries if is_label(entry) and (entry.is_dir() or format_of(entry))]
    label = folder if len(labels) > 1 and numbered(labels) else next(iter(labels), None)
    return CaseFiles(folder.name, {"image": folder}, label)


def _distinct_channels(paths: Sequence[Path]) -> bool:
    """Whether each name tells of another kind of image, as `flair` and `t1` do and `ct_1` and `ct_2` do not."""
    words = [scan_words(path) for path in paths]
    return all(words) and len(set(words)) == len(words)


def _one_case(scans: Sequence[Path]) -> bool:
    """Whether the names make these the channels and labels of one case."""
    labels = [scan for scan in scans if is_label(scan)]
    images = [scan for scan in scans if scan not in labels]
    if len(images) == 1 or not images:
        return bool(images) and (bool(labels) or bool(scan_words(images[0])))
    if _distinct_channels(images):
        return True
    prefix = shared_prefix(scans).lower()
    return any(case_part(label).lower() in ("", prefix) for label in labels)


def _side_by_side(scans: Sequence[Path]) -> list[CaseFiles]:
    """Several cases in one folder: `a_flair`, `a_t1`, `a_seg`, `b_flair`, or simply one file each."""
    groups = defaultdict(list)
    for scan in scans:
        groups[case_part(scan).lower()].append(scan)
    cases = []
    for group in groups.values():
        images = [scan for scan in group if not is_label(scan)]
        if len(images) > 1 and _distinct_channels(images):
            cases.append(one_case(case_part(images[0]), group))
        elif len(images) == 1:
            cases.append(replace(one_case(stem(images[0]), group), channels={"image": images[0]}))
        else:
            cases += [CaseFiles(stem(image), {"image": image}) for image in images]
    return cases


def _paired(images: Path) -> list[CaseFiles]:
    """`images/` beside `labels/`, or `imagesTr/` beside `labelsTr/`: each name is a case."""
    split = images.name.lower().removeprefix("images")
    beside = [entry for entry in listing(images.parent) if entry.is_dir()]
    masks = next((entry for entry in beside if LABEL_WORD.fullmatch(entry.name.lower().removesuffix(split))), None)
    entries = [entry for entry in listing(images) if entry.is_dir() or format_of(entry)]
    if _one_series(entries):
        return [CaseFiles(images.parent.name, {"image": images}, masks)]
    labels = defaultdict(list)
    for entry in listing(masks) if masks else ():
        if entry.is_dir() or format_of(entry):
            labels[_pair_key(stem(entry))].append(entry)
    names = channel_names(images.parent / "dataset.json")
    numbers = [re.fullmatch(r"(.+)_(0\d{3})", stem(entry)) for entry in entries]
    # `x_0000` is a channel of `x`, unless the labels bear the number too, or it plainly counts the cases.
    by_channel = all(numbers) and not any(_pair_key(stem(entry)) in labels for entry in entries)
    by_channel &= bool(names or split or labels) or len({number[1] for number in numbers if number}) > 1
    cases: dict[object, tuple[str, dict[str, Path]]] = {}
    for entry, number in zip(entries, numbers, strict=True):
        if by_channel and number:
            index = int(number[2])
            name = names[index] if index < len(names) else str(index)
            cases.setdefault(number[1], (number[1], {}))[1][name] = entry
        elif entry.is_dir() and not _is_series(entry):
            cases[entry] = entry.name, dict(one_case(entry.name, _scans(listing(entry))).channels)
        else:
            cases[entry] = stem(entry), {names[0] if len(names) == 1 else "image": entry}
    found = []
    for name, channels in cases.values():
        own = labels.get(_pair_key(name), [])
        own = [label for label in own if label.name in (path.name for path in channels.values())] or own
        label = own[0] if own else None
        found.append(CaseFiles(name, channels, label, axis_names=names, rival_labels=tuple(own[1:])))
    return found


def _pair_key(name: str) -> str:
    """What an image's name shares with its mask's: `img07` goes with `label07`, and `a` with `A_mask`."""
    bare = re.sub(r"(?<![a-z])(images?|img|volume)(?![a-z])", "", LABEL_WORD.sub("", name.lower()))
    return bare.strip(" _-.")


def _one_series(entries: Sequence[Path]) -> bool:
    """Whether these are the DICOM slices of one scan, and not a DICOM file for each case."""
    if len(entries) < 2 or any(format_of(entry) != "dicom" for entry in entries):
        return False
    from levelcrf.io.dicom import list_series

    return len(list_series(entries[0].parent)) == 1
