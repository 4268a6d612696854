"""The paper's Figure 1: recovering a binary picture from Gaussian noise, and the terms that each model does it with.

The start is the whole picture, which has no contour in it, so without new fronts the level sets stay where they begin.
"""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from benchmarks.comparison import arguments, compare
from levelcrf.core.case import Case
from levelcrf.core.metrics import jaccard
from levelcrf.core.volume import Volume
from levelcrf.phantoms.drawing import centred_points, ripples
from levelcrf.study.evaluation import ACTIVE_REGIONS, GRAPH_CUT, LEVEL_SET
from levelcrf.study.plots import save_figure
from levelcrf.training.train import train

SIZE = 96
GREY, NOISE = 4.0, 0.5  # the background's level and the noise's deviation, where the figure is 1 brighter
CHOICES = {"prior": False, "symmetry": False}


def noisy(seed: int) -> Case:
    rng = np.random.default_rng(seed)
    figure = ripples(rng, centred_points((SIZE, SIZE), (1, 1)), SIZE / 2) > 0.3
    image = GREY + figure + rng.normal(0, NOISE, figure.shape)
    return Case.from_arrays(f"picture-{seed}", {"image": image.astype(np.float32)}, labels=figure.astype(np.uint8))


def terms_figure(training: Sequence[Case], case: Case) -> Figure:
    """A row for each model: the picture, its data term, its edge weight and its result."""
    assert case.labels is not None
    figure = Figure((10, 8), layout="constrained")
    for panels, method in zip(figure.subplots(3, 4), (ACTIVE_REGIONS, GRAPH_CUT, LEVEL_SET), strict=True):
        prediction = train(training, paper=True, kind=method.kind, **CHOICES).prepare(case)
        energy, found = prediction.energy(), method.solve(prediction).labels.data > 0
        pictures = {
            method.name: case.channels["image"],
            "data term": Volume(energy.node, prediction.grid).resample_to(case.grid).data,
            "edge weight": Volume(np.minimum(*energy.edge[1:]), prediction.grid).resample_to(case.grid).data,
            f"Jaccard {jaccard(found, case.labels > 0):.3f}": found,
        }
        for axes, (title, picture) in zip(panels, pictures.items(), strict=True):
            axes.imshow(picture[0], cmap="gray", vmin=0 if title == "edge weight" else None)
            axes.set_title(title)
            axes.set_axis_off()
    return figure


def main() -> None:
    args = arguments(__doc__, "paper-denoising", data=False)
    cases = [noisy(seed) for seed in range(10)]
    save_figure(args.output / "terms.png", terms_figure(cases[1:], cases[0]))
    compare("Denoising", cases, args.output, **CHOICES)


if __name__ == "__main__":
    main()
