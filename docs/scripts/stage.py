"""What the picture scripts share: a real viewer of one size, waiting for its work, and saving small pictures.

Run a script on a screen of 1366x768, such as `xvfb-run -a -s "-screen 0 1366x768x24" python docs/scripts/NAME.py`.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from PIL import Image, ImageQt
from qtpy.QtWidgets import QApplication, QWidget

from levelcrf.gui.launch import open_window

IMAGES = Path(__file__).parents[1] / "images"
SIZE = (1366, 768)


def stage(tab: str) -> tuple[napari.Viewer, Any]:
    """The window that `levelcrf` opens, and its Train, Segment, Review or Annotate widget, in front."""
    viewer, panels = open_window(tab)
    viewer.window.set_geometry(0, 0, *SIZE)
    pause()
    return viewer, panels[tab]


def wait(done: Callable[[], object], seconds: float = 600) -> None:
    """Keep the window alive until `done()`."""
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError("The window never reached the state to be pictured.")
        QApplication.processEvents()
        time.sleep(0.005)


def pause(seconds: float = 0.4) -> None:
    end = time.monotonic() + seconds
    wait(lambda: time.monotonic() > end)


def settle(panel: Any) -> None:
    """Wait for a widget's background work."""
    pause(0.05)
    wait(lambda: not panel.tasks.busy())
    pause()


def shoot(subject: napari.Viewer | QWidget, name: str, folder: Path = IMAGES) -> None:
    """Save the whole window, or one widget, as `name`.png in 256 colours."""
    pause()
    if isinstance(subject, QWidget):
        picture = ImageQt.fromqpixmap(subject.grab())
    else:
        picture = Image.fromarray(subject.screenshot(canvas_only=False, flash=False))
    folder.mkdir(parents=True, exist_ok=True)
    small = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2, dither=Image.Dither.NONE)
    small.save(folder / f"{name}.png", optimize=True)
