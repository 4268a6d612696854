"""How the Segment widget feels in a real viewer: frames a second, the answer to a slider, and the longest stall.

It needs a screen. On a server: xvfb-run -a -s "-screen 0 1366x768x24" python -m benchmarks.viewer DATA
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import QEventLoop, Qt, QTimer
from qtpy.QtWidgets import QOpenGLWidget

from levelcrf import Case, Model, load_dataset, phantoms, train
from levelcrf.gui.common.geometry import go_to
from levelcrf.gui.launch import open_window


def inputs(data: Path) -> Iterator[tuple[Model, Case]]:
    """A model and an unseen scan of each size."""
    brains = load_dataset(data / "brain-tumour" / "train")
    yield train(brains[1:5], preset="brain-tumour", quick=True), brains[0]
    heads = [resized(phantoms.brain_tumour(seed), (20, 128, 128)) for seed in range(5)]
    yield train(heads[1:], preset="brain-tumour", quick=True), heads[0]
    slices = [resized(phantoms.abdomen(seed), (1, 512, 512)) for seed in range(5)]
    yield train(slices[1:], preset="muscle", quick=True, spacing=min(slices[0].grid.spacing)), slices[0]


def resized(case: Case, shape: tuple[int, int, int]) -> Case:
    return case.resample_to(case.grid.with_spacing(np.multiply(case.grid.spacing, case.grid.shape) / shape))


class Stopwatch:
    """Runs the window's own event loop, and notes when the canvas is drawn and when the loop comes round."""

    def __init__(self, panel: Any) -> None:
        self.panel = panel
        self.canvas = max(panel.window().findChildren(QOpenGLWidget), key=lambda widget: widget.width())
        self.draws: list[tuple[float, float]] = []
        self.canvas.frameSwapped.connect(lambda: self.draws.append((time.perf_counter(), panel.player.place)))

    def run(self, action: Callable[[], object], done: Callable[[], object] | None = None) -> float:
        """Do something and wait for all that follows from it. Returns the longest gap in the event loop, in ms."""
        finished = done or (lambda: not self.panel.tasks.busy() and not self.panel.player.playing)
        loop, timer, beats = QEventLoop(), QTimer(), [time.perf_counter()]

        def beat() -> None:
            beats.append(time.perf_counter())
            if len(beats) > 20 and finished():
                loop.quit()

        timer.setTimerType(Qt.TimerType.PreciseTimer)
        timer.timeout.connect(beat)
        self.draws.clear()
        action()
        timer.start(4)
        loop.exec()
        timer.stop()
        return 1000 * float(np.diff(beats).max())

    def idle_rate(self) -> float:
        self.canvas.frameSwapped.connect(self.canvas.update)
        self.run(self.canvas.update, lambda: len(self.draws) > 60)
        self.canvas.frameSwapped.disconnect(self.canvas.update)
        return (len(self.draws) - 1) / (self.draws[-1][0] - self.draws[0][0])

    def playing_rate(self) -> float:
        """Draws a second that show a contour not drawn before."""
        self.run(self.panel.player.replay)
        began = int(np.argmin([place for _, place in self.draws]))
        first = {place: when for when, place in reversed(self.draws[began:]) if place}
        return (len(first) - 1) / float(np.ptp(list(first.values())))

    def answer(self, bias: float) -> float:
        """Milliseconds from a slider's move to the first draw of a contour that has moved under the new value."""
        self.run(lambda: None)
        step, began = self.panel.player.frame.step, time.perf_counter()
        self.run(lambda: setattr(self.panel.tuning_panel.form.controls["bias"], "value", bias))
        return 1000 * (next(when for when, place in self.draws if place > step) - began)


def measure(watch: Stopwatch, model: Model, case: Case) -> dict[str, str]:
    panel = watch.panel
    panel.workspace.model = model
    stalls = {"show a scan with other channels": watch.run(lambda: panel.scans.show_entry(case))}
    shown = panel.workspace.case
    go_to(panel.viewer, shown.grid, np.argwhere(shown.labels).mean(axis=0))
    stalls["first Play"] = watch.run(panel.playback.play_button.click)
    idle, playing = watch.idle_rate(), watch.playing_rate()
    stalls["Play again"] = watch.run(panel.playback.play_button.click)
    bias = panel.controller.tuning.bias
    answers = [watch.answer(bias + change) for change in (1, -1, 0.5, -0.5, 0)]
    stalls["first graph cut"] = watch.run(panel.results.cut_button.click)
    smoothness = panel.tuning_panel.form.controls["smoothness"]
    stalls["a slider, with the cut following"] = watch.run(lambda: setattr(smoothness, "value", 3))
    stalls["scrub"] = watch.run(lambda: panel.playback.timeline.setValue(5))
    stalls["sweep β"] = watch.run(panel.sweeping.run_button.click)
    stalls["show the next scan"] = watch.run(lambda: panel.scans.show_entry(case))
    blank = np.zeros(shown.grid.shape, np.uint8)
    baseline = watch.run(lambda: panel.viewer.add_labels(blank, units=panel.viewer.layers[0].units))
    panel.viewer.layers.pop()
    return {
        "Frames a second, playing": f"{playing:.0f}",
        "Frames a second, idle redraw": f"{idle:.0f}",
        "Slider to contour, median and worst (ms)": f"{statistics.median(answers):.0f}, {max(answers):.0f}",
        **{f"Longest stall: {name} (ms)": f"{stall:.0f}" for name, stall in stalls.items()},
        "Baseline: napari alone adds one layer (ms)": f"{baseline:.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real scans")
    ready = list(inputs(parser.parse_args().data))
    viewer, panels = open_window("Segment")
    watch = Stopwatch(panels["Segment"])
    watch.run(lambda: None)
    columns = {
        "x".join(str(size) for size in case.grid.upright().shape[::-1] if size > 1): measure(watch, model, case)
        for model, case in ready
    }
    viewer.close()
    print(f"| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name in next(iter(columns.values())):
        print(f"| {name} | {' | '.join(column[name] for column in columns.values())} |")


if __name__ == "__main__":
    main()
