"""Opening napari with the plugin docked."""

from __future__ import annotations

import gc
import warnings
from typing import TYPE_CHECKING, Any

import napari
import numpy as np
from qtpy.QtWidgets import QApplication

from levelcrf.gui.common.geometry import go_to_most
from levelcrf.gui.common.layers import TRUTH, find, ready_to_show, show_case
from levelcrf.samples import sample, sample_dataset

if TYPE_CHECKING:
    from levelcrf.core.case import Case, Dataset
    from levelcrf.core.parallel import Progress
    from levelcrf.gui.segment.widget import SegmentWidget
    from levelcrf.models.model import Model

PLUGIN = "napari-levelcrf"
TABS = ("Train", "Segment", "Review", "Annotate")
LEAST_SIZE = (1366, 768)


def open_window(front: str = "Train") -> tuple[napari.Viewer, dict[str, Any]]:
    """A viewer with the four widgets as tabs, and the widgets by name."""
    # Outlined labels are hidden as soon as the view turns 3D, but napari has warned of them by then.
    warnings.filterwarnings("ignore", "Contours are not displayed during 3D rendering")
    viewer = napari.Viewer(title="Level-set CRF")
    docks, panels = {}, {}
    for name in TABS:
        docks[name], panels[name] = viewer.window.add_plugin_dock_widget(PLUGIN, name, tabify=True)
        docks[name].setWindowTitle(name)  # with the plugin's name after each, four tabs would not fit
    if screen := QApplication.primaryScreen():
        room = screen.availableSize()
        size = np.minimum(np.maximum(viewer.window.geometry()[2:], LEAST_SIZE), (room.width(), room.height()))
        viewer.window.resize(*size.tolist())
    QApplication.processEvents()
    docks[front].raise_()
    # napari collects garbage whenever a layer is removed, which is slow unless the libraries' objects are exempt.
    panels[front].tasks.run("load", _load_libraries, lambda _: gc.freeze())
    return viewer, panels


def _load_libraries(_: Progress) -> None:
    """While the user chooses a scan, so that the first action need not wait for them."""
    import levelcrf.io.formats.nifti
    import levelcrf.training.train  # noqa: F401
    from levelcrf.interactive.warm_up import warm_up

    warm_up("numba")


def launch() -> None:
    open_window()
    napari.run()


def demo(sample: str) -> None:
    """Train on all but the first case of a sample, and play the contour on that one."""
    _, panels = open_window("Segment")
    start_demo(panels["Segment"], sample)
    napari.run()


def start_demo(panel: SegmentWidget, name: str) -> None:
    def read(progress: Progress) -> tuple[Dataset, Case]:
        _load_libraries(progress)  # first, as two threads that import in different orders can clash
        cases = sample_dataset(name, progress)
        return cases, ready_to_show(cases[0])

    def show(found: tuple[Dataset, Case]) -> None:
        cases, case = found
        panel.workspace.entries = cases.entries
        show_case(panel.viewer, case)
        find(panel.viewer, TRUTH).visible = False  # it would give the answer away
        go_to_most(panel.viewer, case.grid, np.asarray(case.labels))

        def learn(progress: Progress) -> Model:
            progress(0, f"Training on {len(cases) - 1} other scans")
            from levelcrf.training.train import train

            return train(cases.entries[1:], preset=sample(name).preset, quick=True, progress=progress)

        def play(model: Model) -> None:
            panel.workspace.use_model(model, f"{name} demo", cases.entries[1:])
            panel.player.play()

        panel.tasks.run("demo", learn, play)

    panel.tasks.run("demo", read, show)
