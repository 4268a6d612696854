"""`levelcrf demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from levelcrf.cli.display import why_no_window
from levelcrf.samples import SAMPLES, sample, sample_dataset


def demo(
    name: Annotated[str, Argument(metavar="[SAMPLE]", help=f"One of {', '.join(SAMPLES)}.")] = "brain-tumour",
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FOLDER", help="Open no window, and write in a new folder here.")
    ] = None,
) -> None:
    """Train on all but one case of a sample, and play the contour on that one.

    With no display, write the mask and a picture instead.
    """
    from levelcrf.cli.terminal import say

    chosen = sample(name)
    say(f"{chosen.description}. {chosen.terms}")
    if output is not None:
        output.mkdir(parents=True, exist_ok=True)
    elif reason := why_no_window():
        say(f"Writing files instead of opening napari: {reason}.")
    else:
        from levelcrf.gui import launch

        return launch.demo(name)
    _write_demo(name, output)


def _write_demo(name: str, parent: Path | None) -> None:
    from levelcrf.cli.terminal import progress_bar, say, warn
    from levelcrf.core.metrics import dice
    from levelcrf.io.masks import mask_suffix, write_mask
    from levelcrf.solvers.level_set import evolve
    from levelcrf.solvers.timeline import Timeline
    from levelcrf.study.plots import evolution_figure, save_figure
    from levelcrf.training.train import train

    with progress_bar() as progress:
        cases = sample_dataset(name, progress)
        model = train(cases[1:], preset=sample(name).preset, quick=True, progress=progress)
    prediction = model.prepare(cases[0])
    case = prediction.case
    states = Timeline()
    for state in evolve(prediction.energy(), prediction.start()):
        states.append(state)
    result = prediction.segmentation([states[-1].phi])

    # A new folder each time, so that nothing is ever replaced.
    folder = Path(tempfile.mkdtemp(prefix="levelcrf-demo-", dir=parent))
    mask, picture = folder / f"{case.name}{mask_suffix(case.source)}", folder / f"{case.name}-evolution.png"
    write_mask(mask, result.labels, case.source, result.structures, result.warnings)
    save_figure(picture, evolution_figure(prediction, states))
    warn([*case.notes, *result.warnings])
    assert case.labels is not None
    say(f"Dice on {case.name}, which the model had not seen: {dice(result.labels.data > 0, case.labels != 0):.3f}")
    say(f"Mask: {mask}\nPicture: {picture}")
