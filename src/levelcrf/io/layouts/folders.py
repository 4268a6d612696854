"""Finding the cases in a folder from the names of its files."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from levelcrf.io.case_files import CaseFiles
from levelcrf.io.formats.common import PICTURES, format_of, listing, stem
from levelcrf.io.layouts.names import (
    LABEL_WORD,
    case_part,
    distinct_channels,
    is_label,
    label_word,
    numbered,
    shared_prefix,
    slice_numbers,
    without_prefix,
)
from levelcrf.io.layouts.pairs import IMAGE_FOLDERS, paired_cases

MAX_DEPTH = 5  # as in archive/site/patient/study/series; it also ends a loop of links
WHOLE_BODY = re.compile(r"brain|body|head|skull|foreground|fov")  # masks of these are seldom what is to be learned


def cases_in(folder: Path, depth: int = 0) -> list[CaseFiles]:
    """Every case in or under a folder. Below the top, a folder with scans in it is taken for one case."""
    if not os.access(folder, os.R_OK):
        return [CaseFiles(folder.name, {}, problem=f"{folder}: you have no permission to open this folder.")]
    entries = listing(folder)
    if images := next((entry for entry in (folder, *entries) if _holds_cases(entry)), None):
        return paired_cases(images)
    if _holds_slices(entries):
        return [_series_case(folder, entries)]
    scans = _scans(entries)
    others = [entry for entry in entries if entry.is_dir() and entry not in scans and depth < MAX_DEPTH]
    others = [other for other in others if not (LABEL_WORD.fullmatch(other.name) and is_label(other))]
    below = [case for other in others for case in cases_in(other, depth + 1)]
    if _one_case(scans) and (depth > 0 or len(below) <= len(scans)):
        return [one_case(folder.name, scans)]
    if below:
        # Plots and screenshots lie about in a data set's folder, and are no cases.
        cases = below + _side_by_side([scan for scan in scans if not is_label(scan) and format_of(scan) != "png"])
        return cases if all(map(_only_pngs, cases)) else [case for case in cases if case.label or not _only_pngs(case)]
    one_owner = len({case_part(scan).lower() for scan in scans if is_label(scan)}) < 2
    named_as_channel = len(scans) == 1 and case_part(scans[0]).lower() in ("", folder.name.lower())
    if scans and ((depth > 0 and one_owner) or named_as_channel):
        return [one_case(folder.name, scans)]
    return _side_by_side(scans)


def one_case(name: str, paths: Sequence[Path]) -> CaseFiles:
    """Tell a case's channels from its labels, and name them."""
    prefix = shared_prefix(paths)

    def own_name(path: Path) -> str:
        short = without_prefix(stem(path), name)
        return min(short, without_prefix(stem(path), prefix) if prefix else short, key=len)

    names = {path: own_name(path).lower() for path in paths}
    labels = [path for path in paths if label_word(path, own_name(path))]
    channels: dict[str, Path] = {}
    problem = ""
    for path in paths:
        if path not in labels and (twin := channels.setdefault(names[path], path)) != path:
            problem = f"{path}: this and {twin.name} are both the channel {names[path]}. Keep one of them."
    # A plain `seg` is the label, and a `brain_mask` beside it is something else. A plain `mask` may be either.
    plain = [path for path in labels if LABEL_WORD.fullmatch(names[path])]
    sure = any(not names[path].startswith("m") for path in plain)
    others = [path for path in labels if path not in plain and not (plain and (sure or WHOLE_BODY.search(names[path])))]
    label, rivals = next(iter(plain + others), None), (*(plain + others)[1:],)
    return CaseFiles(name, channels, label, spared=tuple(labels), problem=problem, rival_labels=rivals, sure=sure)


def _scans(entries: Sequence[Path]) -> list[Path]:
    """The files and the folders of slices, each of which is one image. A screenshot beside a volume is none."""
    scans = [entry for entry in entries if (_is_series(entry) if entry.is_dir() else format_of(entry))]
    snapshots = [scan for scan in scans if scan.is_file() and format_of(scan) == "png" and not is_label(scan)]
    volumes = [scan for scan in scans if scan not in snapshots and not is_label(scan)]
    return [scan for scan in scans if scan not in snapshots] if len(volumes) >= len(snapshots) / 2 > 0 else scans


def _only_pngs(case: CaseFiles) -> bool:
    return {format_of(path) for path in case.channels.values()} == {"png"}


def _holds_cases(folder: Path) -> bool:
    """`images/` holds a case a file. `image/` may be one case's slices."""
    name = folder.name.lower()
    if name not in (*IMAGE_FOLDERS, "image", "img", "imgs") or not folder.is_dir():
        return False
    return name in IMAGE_FOLDERS or not _holds_slices(listing(folder))


def _is_series(folder: Path) -> bool:
    entries = listing(folder) if os.access(folder, os.R_OK) else []
    return _holds_slices(entries) and (is_label(folder) or _series_case(folder, entries).label is None)


def _holds_slices(entries: Sequence[Path]) -> bool:
    """Whether a folder's own files are the slices of a scan, rather than whole scans or channels."""
    files = [entry for entry in entries if entry.is_file()]
    dicom = next((file for file in files if format_of(file) == "dicom"), None)
    if dicom is not None:
        folders = [entry for entry in entries if entry.is_dir()]
        if not all(map(is_label, folders)) and all(is_label(file) for file in files if format_of(file)):
            return False  # a SEG beside the folder of its scan
        # One multi-frame file for each channel, or an exported SEG, makes no series.
        named = [file for file in files if format_of(file) and not is_label(file)] if len(files) < 10 else []
        whole = any(format_of(file) not in ("dicom", *PICTURES) for file in named)
        return not whole and not (len(named) > 1 and distinct_channels(named))
    pictures = [file for file in files if format_of(file) in PICTURES]
    slices = numbered([file for file in pictures if not is_label(file)] or pictures)
    if (
        not slice_numbers(slices)
        or distinct_channels(slices)
        or any(format_of(file) for file in set(files) - set(pictures))
    ):
        return False
    from levelcrf.io.formats.pictures import is_stack

    return not is_stack(slices[0])


def _series_case(folder: Path, entries: Sequence[Path]) -> CaseFiles:
    """A folder of slices as a case, with a mask that may lie among them."""
    labels = [entry for entry in entries if is_label(entry) and (entry.is_dir() or format_of(entry))]
    if len(labels) > 1 and numbered(labels) and all(format_of(label) in (*PICTURES, "dicom") for label in labels):
        return CaseFiles(folder.name, {"image": folder}, folder)
    return CaseFiles(folder.name, {"image": folder}, next(iter(labels), None), rival_labels=(*labels[1:],))


def _one_case(scans: Sequence[Path]) -> bool:
    """Whether the names make these the channels and labels of one case."""
    labels = [scan for scan in scans if is_label(scan)]
    images = [scan for scan in scans if scan not in labels]
    if len(images) < 2:
        return bool(images and labels)
    prefix = shared_prefix(scans).lower()
    return distinct_channels(images) or any(case_part(label).lower() in ("", prefix) for label in labels)


def _side_by_side(scans: Sequence[Path]) -> list[CaseFiles]:
    """Several cases in one folder: `a_flair`, `a_t1`, `a_seg`, `b_flair`, or simply one file each."""
    groups = defaultdict(list)
    for scan in scans:
        groups[case_part(scan).lower()].append(scan)
    cases = []
    for group in groups.values():
        images = [scan for scan in group if not is_label(scan)]
        if len(images) > 1 and distinct_channels(images):
            cases.append(one_case(case_part(images[0]), group))
        elif len(images) == 1:
            cases.append(replace(one_case(stem(images[0]), group), channels={"image": images[0]}))
        else:
            cases += [CaseFiles(stem(image), {"image": image}) for image in images]
    return cases
