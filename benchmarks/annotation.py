"""How far a few slices or strokes go, with no earlier model, and how soon each is answered.

    python -m benchmarks.annotation DATASET [--cases N] [--parts live forest commands]

The data set's labels stand in for the user: see `benchmarks.annotator`.
"""

import argparse
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.annotator import paint_slice, paint_stroke, three_slices
from benchmarks.forest import Features, Forest
from levelcrf import load_dataset
from levelcrf.annotate.preview import ScribbleClassifier
from levelcrf.core.case import Case
from levelcrf.core.metrics import dice
from levelcrf.core.volume import Mask, Volume
from levelcrf.io.images import write_image
from levelcrf.io.masks import read_mask
from levelcrf.models.prediction import BACKGROUND
from levelcrf.models.structure import Structure

STROKES = 10
Figures = Iterator[tuple[str, float]]


def live(case: Case, truth: Mask) -> Figures:
    """The calls that the Annotate widget makes after each stroke, timed from the stroke. Drawing is left out."""
    began = time.perf_counter()
    classifier = ScribbleClassifier(case)
    yield "Seconds to open a scan: live", time.perf_counter() - began
    waits = []

    def answer(strokes: np.ndarray, index: int) -> Mask:
        began = time.perf_counter()
        fitted = classifier.learn(strokes, [Structure(name="object")])
        fitted.slice(0, index)
        shown = time.perf_counter()
        found = fitted.volume().labels > 0
        waits.append((shown - began, time.perf_counter() - began))
        return found

    strokes, found = np.zeros(truth.shape, np.uint8), np.zeros_like(truth)
    for count in range(1, STROKES + 1):
        found = answer(strokes, paint_stroke(strokes, truth, found))
        if count in (3, STROKES):
            yield f"Dice, {count} strokes: live", dice(found, truth)
    strokes[:] = 0
    for index in three_slices(truth):
        paint_slice(strokes, truth, index)
    yield "Dice, three slices: live", dice(answer(strokes, index), truth)
    for part, seconds in zip(("slice", "volume"), np.transpose(waits), strict=True):
        yield f"Seconds to the {part}, median: live", float(np.median(seconds))
        yield f"Seconds to the {part}, slowest: live", float(seconds.max())


def forest(case: Case, truth: Mask) -> Figures:
    """The same annotator on the forest's own errors. With one class painted, the forest calls the whole head that."""
    began = time.perf_counter()
    features = Features.of(case)
    yield "Seconds to open a scan: forest", time.perf_counter() - began
    waits = []

    def answer(strokes: np.ndarray) -> Mask:
        began, painted = time.perf_counter(), features.at(strokes)
        if (painted == BACKGROUND).any():
            found = Forest.fit(features.rows[painted > 0], painted[painted > 0] == 1).segment(case, features)
            waits.append(time.perf_counter() - began)
            return found
        found = np.zeros_like(truth)
        found[features.box] = features.head
        return found

    strokes, found = np.zeros(truth.shape, np.uint8), np.zeros_like(truth)
    for count in range(1, STROKES + 1):
        paint_stroke(strokes, truth, found)
        found = answer(strokes)
        if count in (3, STROKES):
            yield f"Dice, {count} strokes: forest", dice(found, truth)
    strokes[:] = 0
    for index in three_slices(truth):
        paint_slice(strokes, truth, index)
    yield "Dice, three slices: forest", dice(answer(strokes), truth)
    yield "Seconds to the volume, median: forest", float(np.median(waits))


def commands(case: Case, truth: Mask) -> Figures:
    """Plain `train --unlabelled 255` and `segment`, on a label file that holds only the three slices."""
    labels, chosen = np.full(truth.shape, 255, np.uint8), three_slices(truth)
    labels[chosen] = truth[chosen]
    with TemporaryDirectory() as scratch:
        scans, model, masks = (Path(scratch) / name for name in ("scans", "model.levelcrf", "masks"))
        for name, data in {**case.channels, "label": labels}.items():
            write_image(scans / "case" / f"{name}.nii", Volume(data, case.grid))
        for command in (["train", scans, "-o", model, "--unlabelled", "255"], ["segment", model, scans, "-o", masks]):
            subprocess.run([sys.executable, "-m", "levelcrf", *command], check=True, stdout=subprocess.DEVNULL)
        found = read_mask(masks / "case.nii.gz", case.grid) > 0
    yield "Dice, three slices: train and segment", dice(found, truth)


PARTS = {"live": live, "forest": forest, "commands": commands}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--cases", type=int, help="use only the first so many")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options = parser.parse_args()
    figures = defaultdict(list)
    for case in load_dataset(options.dataset)[: options.cases]:
        case = case.upright()
        truth = np.ascontiguousarray(case.labels) != 0
        for part in options.parts:
            for name, value in PARTS[part](case, truth):
                figures[name].append(value)
                print(f"{case.name}: {name} {value:.3f}", file=sys.stderr)
    print("| Measure | Method | Mean over scans | Least | Most |\n|---|---|---|---|---|")
    for name, values in sorted(figures.items()):
        print(f"| {name.replace(': ', ' | ')} | {np.mean(values):.3f} | {min(values):.3f} | {max(values):.3f} |")


if __name__ == "__main__":
    main()
