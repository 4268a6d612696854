"""The pictures of docs/researchers.md and the README, made by following that guide on the synthetic samples."""

from typing import Any

from stage import IMAGES, settle, shoot, stage, wait

from levelcrf import Volume, train
from levelcrf.gui.common.geometry import slice_in_view
from levelcrf.gui.common.layers import channel_in_view
from levelcrf.gui.launch import start_demo
from levelcrf.interactive.movie import write_gif


def rest(panel: Any) -> None:
    wait(lambda: not panel.player.playing and not panel.tasks.busy(), seconds=1800)
    settle(panel)


def open_only(panel: Any, *titles: str) -> None:
    for title, fold in panel.folds.items():
        (fold.expand if title in titles else fold.collapse)()


def tumour(viewer: Any, panel: Any) -> None:
    start_demo(panel, "brain-tumour")
    rest(panel)
    case = panel.workspace.case
    channel, limits = channel_in_view(viewer, case)
    axial = slice_in_view(viewer, case.grid)
    write_gif(IMAGES / "evolution.gif", panel.player.run, Volume(channel, case.grid), limits, axial)
    panel.results.cut_button.click()
    open_only(panel, "Plots")
    rest(panel)
    shoot(viewer, "plugin")

    panel.comparison.baseline_button.click()
    panel.comparison.disagree.click()
    open_only(panel, "Compare")
    rest(panel)
    shoot(viewer, "segment-compare")
    panel.comparison.disagree.click()


def muscle(viewer: Any, panel: Any) -> None:
    panel.scans.open_sample("muscle")
    rest(panel)
    cases = panel.workspace.entries[1:]
    panel.workspace.use_model(train(cases, preset="muscle", paper=True), "Not saved yet", cases)
    panel.playback.play_button.click()
    rest(panel)
    open_only(panel, "Sweep")
    panel.sweeping.what.setCurrentIndex(1)
    panel.sweeping.run_button.click()
    rest(panel)
    shoot(viewer, "segment-sweep")


if __name__ == "__main__":
    window, widget = stage("Segment")
    tumour(window, widget)
    muscle(window, widget)
    window.close()
