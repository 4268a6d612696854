"""Each feature timed through Python, the command line and the widgets. `benchmarks.speed` runs it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from qtpy.QtWidgets import QApplication

import levelcrf
from benchmarks.speed import command
from levelcrf.gui.launch import open_window
from levelcrf.interactive.corrections import correct
from levelcrf.io.masks import write_mask
from levelcrf.review.export import Export
from levelcrf.review.store import Store
from levelcrf.review.worklist import Worklist

Timing = tuple[str, Callable[[], object]]
MODELS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {"paper": True},
    "active regions": {"kind": "active-regions"},
}
FLAGS = {"default": (), "paper": ("--paper",), "active regions": ("--kind", "active-regions")}


@dataclass(frozen=True)
class Job:
    """Three cases to train and evaluate on, and a fourth for the rest."""

    cases: Path
    scan: Path
    preset: str
    scratch: Path

    def model(self, name: str) -> Path:
        return self.scratch / f"{name}.levelcrf"


def jobs(data: Path, scratch: Path) -> Iterator[tuple[str, Job]]:
    for size, task, preset in (("small", "hippocampus", "generic"), ("large", "brain-tumour", "brain-tumour")):
        for place, entry in enumerate(levelcrf.load_dataset(data / task / "test").entries[:4]):
            folder = scratch / size / ("cases" if place else "scan") / entry.name
            folder.mkdir(parents=True)
            for name, path in {**entry.channels, "label": entry.label}.items():
                (folder / f"{name}.nii.gz").symlink_to(path.resolve())
        yield size, Job(scratch / size / "cases", scratch / size / "scan", preset, scratch / size)


def stroke(case: levelcrf.Case) -> tuple[Any, ...]:
    z, y, x = np.array(case.grid.shape) // 2
    return np.full(6, z), np.full(6, y), x + np.arange(6)


def through_python(job: Job) -> Iterator[Timing]:
    cases, scan = levelcrf.load_dataset(job.cases), levelcrf.load_dataset(job.scan)
    yield "open", lambda: scan[0]
    case = scan[0].upright()
    for name, choices in MODELS.items():
        yield (
            f"train, {name}",
            lambda n=name, c=choices: levelcrf.train(cases, preset=job.preset, **c).save(job.model(n)),
        )
        model = levelcrf.load_model(job.model(name))
        for solver in ("level-set", "graph-cut"):
            yield f"segment, {name}, {solver}", lambda m=model, s=solver: m.segment(case, solver=s)
    model = levelcrf.load_model(job.model("default"))
    prediction, strokes = model.prepare(case), np.zeros(case.grid.shape, np.uint8)
    strokes[stroke(case)] = 1
    yield "correct", lambda: correct(prediction, strokes).solve()
    labels = prediction.solve().labels
    yield "export", lambda: write_mask(job.scratch / "mask.nii.gz", labels, case.source)
    yield "report", Export(Worklist(model, scan.entries, Store()), job.scratch / "python", "model").run
    yield "evaluate", lambda: levelcrf.evaluate(cases, preset=job.preset, paper=True)


def through_commands(job: Job) -> Iterator[Timing]:
    def run(*arguments: object) -> Callable[[], object]:
        return lambda: command(*arguments)

    for name, flags in FLAGS.items():
        yield f"train, {name}", run("train", job.cases, "-o", job.model(name), "--preset", job.preset, *flags)
        for solver in ("level-set", "graph-cut"):
            options = "-o", job.scratch / "masks", "--solver", solver
            yield f"segment, {name}, {solver}", run("segment", job.model(name), job.scan, *options)
    yield "report", run("report", job.model("default"), job.scan, "-o", job.scratch / "command")
    yield "evaluate", run("evaluate", job.cases, "-o", job.scratch / "scores", "--preset", job.preset, "--paper")


def through_widgets(job: Job) -> Iterator[Timing]:
    viewer, panels = open_window("Segment")
    training, segment, review = (panels[name] for name in ("Train", "Segment", "Review"))

    def act(*actions: Callable[[], object]) -> Callable[[], object]:
        def run() -> None:
            for action in actions:
                action()
                calm = 0
                while calm < 5:
                    QApplication.processEvents()
                    time.sleep(0.002)
                    busy = segment.player.playing or any(panel.tasks.busy() for panel in panels.values())
                    calm = 0 if busy else calm + 1

        return run

    yield "open", act(lambda: segment.scans.open(job.scan))
    case = segment.workspace.case
    act(
        lambda: training.cases.add(levelcrf.load_dataset(job.cases).entries), lambda: training.choices.use(job.preset)
    )()
    yield "train, default", act(training.train_button.click)
    for name in reversed(MODELS):
        act(lambda name=name: segment.models.open(job.model(name)))()
        yield f"segment, {name}, level-set", act(segment.playback.play_button.click)
        yield f"segment, {name}, graph-cut", act(segment.results.cut_button.click)
    tools = segment.correcting.tools
    yield "correct", act(lambda: (tools.use("inside"), tools.paint(stroke(case), 1), tools.flush()))
    with patch("levelcrf.gui.common.controls.dialogs.ask_save", return_value=job.scratch / "widget.nii.gz"):
        yield "export", act(segment.results.save_button.click)
    with patch("levelcrf.gui.review.widget.ask_save", return_value=job.scratch / "widget.html"):
        yield "report", act(review.start_button.click, review.report_button.click)
    training.choices.main.controls["paper"].value = True
    yield "evaluate", act(training.evaluate_button.click)
    viewer.close()


def table(data: Path, scratch: Path) -> Iterator[str]:
    """Seconds, and in brackets how many times the Python call's they are."""
    interfaces = {"Python": through_python, "command": through_commands, "widget": through_widgets}
    columns: dict[tuple[str, str], dict[str, float]] = {}
    for size, job in jobs(data, scratch):
        for interface, timings in interfaces.items():
            column = columns[size, interface] = {}
            for feature, action in timings(job):
                began = time.perf_counter()
                action()
                column[feature] = time.perf_counter() - began
    yield "| Feature | " + " | ".join(map(", ".join, columns)) + " |\n" + "|---" * (len(columns) + 1) + "|"
    for feature in columns["small", "Python"]:
        cells = []
        for (size, interface), column in columns.items():
            seconds, plain = column.get(feature), columns[size, "Python"][feature]
            ratio = "" if seconds is None or interface == "Python" else f" ({seconds / plain:.1f})"
            cells.append("" if seconds is None else f"{seconds:.2f}{ratio}")
        yield f"| {feature} | {' | '.join(cells)} |"
