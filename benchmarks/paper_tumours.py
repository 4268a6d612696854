"""The paper's brain tumour experiment (its Figure 2): two folds, with the scans brought to 128x128x20."""

import numpy as np

from benchmarks.comparison import arguments, compare
from levelcrf.core.case import Case
from levelcrf.io.dataset import load_dataset

SHAPE = (20, 128, 128)


def coarse(case: Case) -> Case:
    grid = case.grid.upright()
    return case.resample_to(grid.with_spacing((np.multiply(grid.shape, grid.spacing) / SHAPE).tolist()))


def main() -> None:
    args = arguments(__doc__, "paper-tumours")
    cases = load_dataset(args.data / "brain-tumour" / "train") + load_dataset(args.data / "brain-tumour" / "test")
    title = "Brain tumours (the paper has the level set best in 8 of 12)"
    compare(title, map(coarse, cases), args.output, preset="brain-tumour")


if __name__ == "__main__":
    main()
