"""Whether a window can open. Qt aborts the process when one cannot, so this is asked first."""

import os
import subprocess
import sys
from importlib.util import find_spec

_OPEN_A_WINDOW = "from qtpy.QtWidgets import QApplication; QApplication([])"


def why_no_window() -> str | None:
    if not any(map(find_spec, ["PyQt6", "PySide6", "PyQt5"])):
        return "Qt is not installed (install napari-levelcrf[all])"
    # napari needs OpenGL, which Qt's platforms without a screen lack.
    unseen = os.environ.get("QT_QPA_PLATFORM") in ("offscreen", "minimal")
    if unseen or (sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))):
        return "there is no display"
    trial = subprocess.run(
        [sys.executable, "-P", "-c", _OPEN_A_WINDOW], capture_output=True, text=True, errors="replace"
    )
    if trial.returncode:
        return f"Qt cannot open the display ({' '.join(trial.stderr.split())[:300]})"
    return None
