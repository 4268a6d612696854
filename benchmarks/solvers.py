"""The level set beside SimpleITK's sparse-field filter, and the graph cut beside plain PyMaxflow.

    python -m benchmarks.solvers DATA [--model FILE]

The energies are a default model's, for a brain scan that it has not seen: on its working grid, and brought to a
240x240x155 volume, a 128x128x20 one and a 512x512 slice. Both level sets start from the head's outline.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import maxflow
import numpy as np
import SimpleITK as sitk

import levelcrf
from levelcrf.core.energy import Energy
from levelcrf.core.metrics import dice
from levelcrf.core.volume import Array, Grid, Mask, Volume
from levelcrf.models.prediction import Prediction
from levelcrf.settings import EvolveSettings
from levelcrf.solvers.graph_cut import graph_cut
from levelcrf.solvers.level_set import converge, evolve
from levelcrf.solvers.scoring import score

CLIP = 4.0  # the filter's time step is set by its largest speed, so unclipped log-odds would slow it several times
CLOSE = 0.005  # the filter has its answer once its Dice with the exact minimum is this near its best
LOOK = 20  # iterations between looks at the filter's progress


def problems(prediction: Prediction) -> Iterator[tuple[str, Energy, Mask]]:
    """The scene's node and edge terms, and its outline, on each grid."""
    energy, full = prediction.energy(), prediction.case.grid.upright()
    extent = np.multiply(full.shape, full.spacing)
    widest = int(Volume(energy.node > 0, prediction.grid).resample_to(full, fill=0).data.sum(axis=(1, 2)).argmax())
    grids = {
        "working grid": prediction.grid,
        "full scan": full,
        "thick slices": full.with_spacing(extent / (20, 128, 128)),
        "one slice": full.crop(np.s_[widest : widest + 1, :, :]).with_spacing(extent / 512),
    }
    for name, grid in grids.items():

        def moved(array: Array, fill: float | None = None, grid: Grid = grid) -> Array:
            return np.ascontiguousarray(Volume(array, prediction.grid).resample_to(grid, fill=fill).data.squeeze())

        node = moved(energy.node, float(energy.node.min()))
        edges = [moved(edge) for edge in energy.edge[-node.ndim :]]
        yield name, Energy(node, edges, grid.spacing[-node.ndim :]), moved(prediction.scan.body, 0) >= 0.5


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    """The best of several runs, or of one if it takes seconds."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 3:
        began = perf_counter()
        result = job()
        times.append(perf_counter() - began)
    return min(times), result


def sparse_field(energy: Energy, phi: Array, iterations: int) -> Array:
    """SimpleITK's level set, negative inside, driven by the node potential and smoothed by the mean edge weight."""
    images = [sitk.GetImageFromArray(array) for array in (phi, energy.node.clip(-CLIP, CLIP))]
    for image in images:
        image.SetSpacing(energy.spacing[::-1])
    result = sitk.ThresholdSegmentationLevelSet(
        *images,
        lowerThreshold=0,
        upperThreshold=2 * CLIP,
        maximumRMSError=0,
        curvatureScaling=float(np.mean([edge[energy.node > 0].mean() for edge in energy.edge])),
        numberOfIterations=iterations,
    )
    return sitk.GetArrayFromImage(result)


def iterations_needed(energy: Energy, phi: Array, best: Mask) -> int:
    """When the filter has its answer. No user could know this, and finding it out is not timed."""
    scores, sizes = [], []
    while len(sizes) < 4 or abs(sizes[-1] - sizes[-4]) > CLOSE * best.sum():
        phi = sparse_field(energy, phi, LOOK)
        scores.append(dice(phi < 0, best))
        sizes.append(int((phi < 0).sum()))
    return LOOK * (1 + int(np.argmax(np.array(scores) >= max(scores) - CLOSE)))


def level_sets(energy: Energy, start: Mask) -> dict[str, str]:
    best, phi = graph_cut(energy).mask, np.float32(0.5) - start
    iterations = iterations_needed(energy, phi, best)
    theirs, result = timed(lambda: sparse_field(energy, phi, iterations))
    their_dice = dice(result < 0, best)
    to_rest, final = timed(lambda: converge(energy, start).mask)
    steps = next((state.step for state in evolve(energy, start) if dice(state.mask, best) >= their_dice), None)
    row = {"SimpleITK": f"{theirs:.3f} s", "its Dice": f"{their_dice:.3f}", "ours, as good": "never", "sooner": "-"}
    if steps is not None:
        ours, _ = timed(lambda: converge(energy, start, EvolveSettings(max_steps=steps)).mask)
        row |= {"ours, as good": f"{ours:.3f} s", "sooner": f"{theirs / ours:.1f}x"}
    return row | {"ours, at rest": f"{to_rest:.3f} s ({theirs / to_rest:.1f}x)", "our Dice": f"{dice(final, best):.3f}"}


def whole_grid_cut(energy: Energy) -> Mask:
    graph = maxflow.GraphFloat(energy.node.size, energy.node.size * energy.node.ndim)
    nodes = graph.add_grid_nodes(energy.node.shape)
    for axis, edge in enumerate(energy.edge):
        forward = np.zeros((3,) * edge.ndim)
        forward[tuple(1 + (other == axis) for other in range(edge.ndim))] = 1
        graph.add_grid_edges(nodes, edge / energy.spacing[axis], forward, symmetric=True)
    graph.add_grid_tedges(nodes, np.maximum(-energy.node, 0), np.maximum(energy.node, 0))
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def cuts(energy: Energy, start: Mask) -> dict[str, str]:
    (theirs, plain), (ours, folded) = timed(lambda: whole_grid_cut(energy)), timed(lambda: graph_cut(energy).mask)
    their_energy, our_energy = (sum(score(energy, mask).values()) for mask in (plain, folded))
    times = {"PyMaxflow": f"{theirs:.3f} s", "ours": f"{ours:.3f} s", "faster": f"{theirs / ours:.1f}x"}
    return times | {"its energy": f"{their_energy:.2f}", "our energy": f"{our_energy:.2f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real scans")
    parser.add_argument("--model", type=Path, help="a default brain-tumour model, to save training one")
    arguments = parser.parse_args()
    folder = arguments.data / "brain-tumour"
    if arguments.model:
        model = levelcrf.load_model(arguments.model)
    else:
        model = levelcrf.train(levelcrf.load_dataset(folder / "train"), preset="brain-tumour", quick=True)
    prediction = model.prepare(levelcrf.load_dataset(folder / "test")[0])
    for title, compare in {"Level set (Dice is with the exact minimum)": level_sets, "Graph cut": cuts}.items():
        print(f"\n{title}\n")
        for number, (name, energy, start) in enumerate(problems(prediction)):
            row = {"grid": f"{name}, {'x'.join(map(str, start.shape[::-1]))}", **compare(energy, start)}
            for cells in [row, ["---"] * len(row), row.values()][2 * bool(number) :]:
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
