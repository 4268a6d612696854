"""Fixtures for the widgets' tests.

`viewer` is napari's model with no canvas: it is quick, and needs no screen. `window` is the real thing.
"""

import os
import sys
import threading

import pytest

HAS_SCREEN = sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
if not HAS_SCREEN:
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

PATIENCE_MS = 180_000  # the first run compiles the solver


def workers():
    from levelcrf.gui.common.tasks import THREAD_NAME

    return [thread for thread in threading.enumerate() if thread.name == THREAD_NAME]


@pytest.fixture
def viewer(qapp):
    from napari.components import ViewerModel

    return ViewerModel()


@pytest.fixture
def window(request):
    if not HAS_SCREEN:
        pytest.skip("a real viewer needs a screen: run the tests under xvfb-run")
    return request.getfixturevalue("make_napari_viewer")(show=True)


@pytest.fixture
def notices(monkeypatch):
    """The text of each notification. One that comes from a bug, with a traceback, fails the test."""
    from napari.utils.notifications import ErrorNotification, notification_manager

    texts, bugs = [], []

    def record(notification):
        texts.append(notification.message)
        if isinstance(notification, ErrorNotification):
            bugs.append(notification.exception)

    monkeypatch.setattr(notification_manager, "dispatch", record)
    yield texts
    if bugs:
        raise bugs[0]


@pytest.fixture
def dock(viewer, qtbot, notices):
    """`dock(WidgetClass)` builds a `Panel` on `viewer`. Afterwards it is closed, and no worker may be left."""

    def make(kind):
        panel = kind(viewer)
        qtbot.addWidget(panel, before_close_func=lambda panel: panel.tasks.close())
        panel.show()
        return panel

    yield make
    qtbot.waitUntil(lambda: not workers(), timeout=PATIENCE_MS)


@pytest.fixture
def settle(qtbot):
    """`settle(panel)` waits until the panel's tasks, and those that they lead to, are done."""

    def wait(*panels):
        qtbot.wait(1)
        qtbot.waitUntil(lambda: not any(panel.tasks.busy() for panel in panels), timeout=PATIENCE_MS)

    return wait


@pytest.fixture
def choose_path(monkeypatch):
    """`choose_path(path, ...)` is the user's answer to every file dialog from then on."""
    from qtpy.QtWidgets import QFileDialog

    monkeypatch.setattr("levelcrf.gui.common.controls.dialogs.update_open_history", lambda name: None)

    def choose(*paths):
        names = [str(path) for path in paths]
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *args: (names[0], ""))
        monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *args: (names, ""))
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *args: (names[0], ""))
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *args: names[0])

    return choose


@pytest.fixture
def answer(monkeypatch):
    """`answer(fill)`: each dialog of ours is passed to `fill(dialog)`, and accepted unless that returns False."""
    from qtpy.QtWidgets import QDialog

    return lambda fill=lambda dialog: True: monkeypatch.setattr(QDialog, "exec", lambda box: fill(box) is not False)


@pytest.fixture(scope="session")
def tumour_model():
    """Trained once, on three brain phantoms: seeds from 3 up are unseen."""
    from levelcrf import phantoms, train

    return train([phantoms.brain_tumour(seed) for seed in range(3)], preset="brain-tumour", quick=True)
