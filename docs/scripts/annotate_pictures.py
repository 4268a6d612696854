"""The pictures of docs/annotators.md. It follows that page's steps, and paints with mouse events on the canvas."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from qtpy.QtCore import QPoint, Qt
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from stage import pause, settle, shoot, stage

from levelcrf.gui.common.geometry import slice_in_view
from levelcrf.samples import sample_dataset


def stroke_across(viewer, case, mask) -> None:
    """Drag the mouse a short way through the middle of the mask on the slice in view."""
    canvas = next(one for one in QApplication.allWidgets() if isinstance(one, QOpenGLWidget) and one.isVisible())
    index, camera = slice_in_view(viewer, case.grid), viewer.scene.camera
    middle = viewer.layers["strokes"].data_to_world([index, *np.median(np.argwhere(mask[index]), axis=0)])
    down, across = (np.subtract(middle[1:], camera.center[1:]) * camera.zoom).round().astype(int).tolist()
    points = [canvas.rect().center() + QPoint(across + step, down + step // 3) for step in range(-24, 25, 8)]
    QTest.mousePress(canvas, Qt.MouseButton.LeftButton, pos=points[0])
    for point in points:
        QTest.mouseMove(canvas, point)
        pause(0.03)
    QTest.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=points[-1])


def main(folder: Path) -> None:
    viewer, panel = stage("Annotate")
    panel.open_project(folder / "tumours")
    settle(panel)
    panel.add_button.open_sample("brain-tumour")
    settle(panel)
    case = sample_dataset("brain-tumour")[0].upright()
    stroke_across(viewer, case, case.labels > 0)
    settle(panel)
    shoot(viewer, "annotate-stroke")
    for control in (panel.complete_button, panel.doubt, panel.slice_button):
        control.click()
        settle(panel)
    shoot(viewer, "annotate-uncertainty")
    panel.doubt.click()
    for _ in range(2):
        panel.loop_button.click()
        settle(panel)
    shoot(viewer, "annotate-loop")
    viewer.close()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
