"""Figures, drawn with no window and no global state."""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from levelcrf.core.volume import Volume
from levelcrf.io.atomic import atomic
from levelcrf.study.colours import METHOD_COLOURS, TRUTH_COLOUR
from levelcrf.study.scores import Evaluation, best_jaccard

if TYPE_CHECKING:
    from levelcrf.models.prediction import Prediction
    from levelcrf.solvers.timeline import Timeline

_MARKERS = "os^Dv<>P"  # so that methods differ in grey print too
_MOST_NAMES = 40  # more cases than this leave no room for their names


def save_figure(path: Path, figure: Figure) -> None:
    with atomic(path) as draft:
        figure.savefig(draft, dpi=150)


def scores_figure(evaluation: Evaluation, width: float = 8, height: float = 4.2, names: bool = True) -> Figure:
    """Each method's Jaccard on the cases that have the structure, sorted by their best. One panel a structure."""
    structures = evaluation.by_structure()
    figure = Figure((width, height * len(structures)), layout="constrained")
    panels = figure.subplots(len(structures), squeeze=False)[:, 0]
    for axes, (structure, methods) in zip(panels, structures.items(), strict=True):
        best = best_jaccard(methods)
        place = {case: number for number, case in enumerate(sorted(best, key=best.__getitem__), 1)}
        for number, (method, scores) in enumerate(methods.items()):
            points = np.array(sorted((place[score.case], score.jaccard) for score in scores if not score.absent))
            style = {"marker": _MARKERS[number % len(_MARKERS)], "color": METHOD_COLOURS.get(method)}
            axes.plot(*points.reshape(-1, 2).T, label=method, markersize=4.5, linewidth=1, zorder=20 - number, **style)
        axes.set(ylim=(-0.03, 1.03), xlabel="Cases, sorted by their best score", ylabel="Jaccard")
        if names and len(place) <= _MOST_NAMES:
            short = [case if len(case) <= 24 else f"…{case[-23:]}" for case in place]
            axes.set_xticks(list(place.values()), short, rotation=90, fontsize=6, parse_math=False)
        else:
            axes.locator_params("x", integer=True)
        if len(structures) > 1:
            axes.set_title(structure, parse_math=False)
        axes.grid(axis="y", alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    lines, labels = panels[0].get_legend_handles_labels()
    figure.legend(lines, labels, loc="outside upper center", ncols=3, frameon=False, fontsize="small", columnspacing=1)
    return figure


def evolution_figure(prediction: Prediction, states: Timeline) -> Figure:
    """The contour at four moments, on the slice where it ends up largest, with the labels on the last."""
    case = prediction.case.upright()
    final = states[-1].mask
    level = int(final.sum(axis=(1, 2)).argmax())
    index = round(float((prediction.grid.to(case.grid) @ [level, 0, 0, 1])[0]))
    plane = case.axial_slice(min(index, case.grid.shape[0] - 1))
    image = next(iter(plane.channels.values()))[0]
    body = Volume(prediction.scan.body, prediction.grid).resample_to(plane.grid, labels=True, fill=0).data[0]
    low, high = np.nanpercentile(image[body], [2, 99.5])

    # Evenly spaced in how far the contour has come, since it slows as it settles.
    masks = (states[position].mask[level] for position in range(len(states)))
    way = np.cumsum([0, *(np.count_nonzero(before ^ after) for before, after in pairwise(masks))])
    moments = [*np.searchsorted(way, way[-1] * np.array([0, 0.45, 0.85])), len(states) - 1]
    aspect = plane.grid.spacing[1] / plane.grid.spacing[2]
    figure = Figure((12, 0.8 + 3 * aspect * image.shape[0] / image.shape[1]), layout="constrained")
    for axes, moment in zip(figure.subplots(1, 4), moments, strict=True):
        axes.imshow(image, cmap="gray", vmin=low - (high - low) / 5, vmax=high, aspect=aspect, interpolation="bilinear")
        phi = Volume(states[moment].phi, prediction.grid).resample_to(plane.grid, fill=-1).data[0]
        axes.contour(phi, [0], colors=METHOD_COLOURS["level set"], linewidths=1.8)
        axes.set_title(f"Step {states[moment].step}")
        axes.set_axis_off()
    if plane.labels is not None:
        axes.contour(plane.labels[0] != 0, [0.5], colors=TRUTH_COLOUR, linewidths=1, linestyles="dashed")
        axes.set_title(f"Step {states[-1].step}, with the labels dashed")
    figure.suptitle(case.name, parse_math=False)
    return figure
