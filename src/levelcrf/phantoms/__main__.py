"""Write the bundled samples: `python -m levelcrf.phantoms sample_data`."""

import sys
from dataclasses import replace
from pathlib import Path

from levelcrf.core.volume import Volume
from levelcrf.io.images import write_image
from levelcrf.phantoms import abdomen, brain_tumour, vertebra

BUNDLED = {"brain-tumour": (brain_tumour, 6), "muscle": (abdomen, 12), "vertebra": (vertebra, 4)}


def write_samples(folder: Path) -> None:
    for sample, (make, count) in BUNDLED.items():
        for case in map(make, range(1, count + 1)):
            assert case.labels is not None
            for name, data in {**case.channels, "label": case.labels}.items():
                # Other programs expect NIfTI's axes in the order x, y, z.
                grid = replace(case.grid, shape=data.shape[::-1], affine=case.grid.affine[:, [2, 1, 0, 3]])
                write_image(folder / sample / case.name / f"{name}.nii.gz", Volume(data.T, grid))


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))
