"""The paper's shape prior experiment (its Figure 5), with Eq. 10 and with the signed term.

The paper has the level set best in 31 of 37 real muscle scans. Ours are phantoms, which say nothing of real accuracy.
"""

from typing import get_args

from benchmarks.comparison import arguments, compare
from levelcrf.io.dataset import load_dataset
from levelcrf.phantoms.trunk import abdomen
from levelcrf.settings import ShapeForm


def main() -> None:
    args = arguments(__doc__, "paper-shape-prior")
    tasks = {"muscle-phantoms": ([abdomen(seed) for seed in range(100, 137)], "muscle")}
    for task, patient in [("hippocampus", None), ("left-ventricle", "^(.*)-IM")]:
        halves = [load_dataset(args.data / task / half, patient=patient) for half in ("train", "test")]
        tasks[task] = [*halves[0], *halves[1]], "generic"
    for task, (cases, preset) in tasks.items():
        for term in get_args(ShapeForm):
            folder = args.output / f"{task}-{term}"
            compare(f"{task}, {term} term", cases, folder, no_prior=True, preset=preset, shape_term=term)


if __name__ == "__main__":
    main()
