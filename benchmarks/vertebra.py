"""What each step of the superpixel CRF adds on real spines, beside the default voxel CRF."""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from scipy import ndimage

from levelcrf import load_dataset, train
from levelcrf.core.case import Case
from levelcrf.core.metrics import dice
from levelcrf.core.volume import Mask, bounding_box
from levelcrf.models.model import Model
from levelcrf.preprocessing.labels import target_of

T = TypeVar("T")

CROP_MARGIN = 4.0  # mm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real scans")
    parser.add_argument("--kinds", nargs="+", default=["superpixels", "crf"], choices=["superpixels", "crf"])
    arguments = parser.parse_args()
    spines = [case.upright() for case in load_dataset(arguments.data / "vertebra-ct")]
    abdomen = load_dataset(arguments.data / "abdomen-dicom")[0].upright()

    scores: dict[str, dict[str, float]] = {}
    seconds: dict[str, dict[str, float]] = {}
    for kind in arguments.kinds:
        for case in spines:
            model = train([other for other in spines if other is not case], preset="vertebra", kind=kind)
            scores.setdefault(case.name, {}).update(steps(model, case))
            crops = mean([steps(model, crop) for crop in tight_crops(case)])
            scores.setdefault(f"{case.name}, mean of tight crops", {}).update(crops)
        model, training = timed(train, spines, preset="vertebra", kind=kind)
        scores.setdefault("abdomen (its mask includes ribs)", {}).update(steps(model, abdomen))
        seconds.setdefault("training on both spines", {})[kind] = training
        depth = abdomen.grid.shape[0]
        seconds.setdefault("the abdomen, for each 512x512 slice", {})[kind] = timed(model.segment, abdomen)[1] / depth
        if kind == "superpixels":
            seconds["one 512x512 slice by itself"] = {kind: timed(model.segment, abdomen.axial_slice(depth // 2))[1]}
    scores["**mean of the whole spines**"] = mean([scores[case.name] for case in spines])

    print(
        "3D Dice over the labelled stretch. Each spine is scored by a model of the other, the abdomen by one of both."
    )
    print_table("Scan", scores)
    print_table("Seconds", seconds)
    print(f"{len(spines)} scans are thin evidence. At each end the stretch also cuts a vertebra that has no label.")


def steps(model: Model, case: Case) -> dict[str, float]:
    """The Dice after each step. With no smoothness, the cut is the SVM's own verdict."""
    target, prediction = target_of(case, model.structures, stretch=True), model.prepare(case)

    def score(found: Mask) -> float:
        return dice(found & (target >= 0), target > 0)

    if model.settings.kind != "superpixels":
        return {"voxel CRF": score(prediction.solve().mask)}
    untuned = prediction.structures[0].tuning.changed(bias=0)
    return {
        "SVM": score(prediction.tuned(0, untuned.changed(smoothness=0)).solve("graph-cut").mask),
        "+ CRF": score(prediction.solve("graph-cut").mask),
        "+ level set": score(prediction.solve().mask),
    }


def tight_crops(case: Case) -> list[Case]:
    """A box round each vertebra but those at the ends. The parts of its neighbours in the box count as vertebra."""
    margin = np.ceil(CROP_MARGIN / np.array(case.grid.spacing)).astype(int).tolist()
    values = [value for value, box in enumerate(ndimage.find_objects(case.labels), 1) if box][1:-1]
    return [case.resample_to(case.grid.crop(bounding_box(case.labels == value, margin))) for value in values]


def mean(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def timed(job: Callable[..., T], *arguments: object, **choices: object) -> tuple[T, float]:
    start = time.perf_counter()
    return job(*arguments, **choices), time.perf_counter() - start


def print_table(heading: str, rows: dict[str, dict[str, float]]) -> None:
    columns = list(next(iter(rows.values())))
    lines = [[heading, *columns], ["---"] * (len(columns) + 1)]
    lines += [
        [name, *(f"{row[column]:.3f}" if column in row else "" for column in columns)] for name, row in rows.items()
    ]
    print("", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")


if __name__ == "__main__":
    main()
