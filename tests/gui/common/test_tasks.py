import threading

from qtpy.QtWidgets import QMainWindow, QWidget

from levelcrf import InputError
from levelcrf.gui.common.controls.basics import Panel, ProgressRow
from levelcrf.gui.common.tasks import Tasks


def endless(stopped):
    def job(progress):
        try:
            while not stopped.wait(0.002):
                progress(0.5, "<b>half</b>")
        finally:
            stopped.set()

    return job


def test_only_the_latest_job_of_a_key_is_heard_from(dock, settle):
    panel, heard, ran, gate = dock(Panel), [], [], threading.Event()
    for number in range(4):
        panel.tasks.run("key", lambda _, number=number: (gate.wait(), ran.append(number), number)[-1], heard.append)
    gate.set()
    settle(panel)
    assert (ran, heard) == ([0, 3], [3])


def test_a_failure_is_a_plain_notice_and_a_runtime_error_is_not_swallowed(dock, settle, notices):
    def fail(error):
        def job(_):
            raise error

        return job

    panel, failures = dock(Panel), []
    panel.tasks.run("a", fail(InputError("scan.nii: it is empty.")), failures.append)
    panel.tasks.run("b", fail(error := RuntimeError()), failures.append, failed=failures.append)
    settle(panel)
    assert (notices, failures) == (["scan.nii: it is empty."], [error])


def test_the_progress_row_shows_a_job_and_cancels_it(dock, qtbot):
    panel, stopped, heard = dock(Panel), threading.Event(), []
    panel.add(progress := ProgressRow(panel.tasks, "key"))
    panel.tasks.run("key", endless(stopped), heard.append)
    qtbot.waitUntil(lambda: progress.bar.value() == 50)
    assert progress.isVisible()
    progress.cancel.click()
    qtbot.waitUntil(stopped.is_set)
    qtbot.wait(30)
    assert (heard, progress.isVisible()) == ([], False)


def test_work_outlasts_a_hidden_tab_but_not_the_window(qtbot):
    window, stopped = QMainWindow(), threading.Event()
    qtbot.addWidget(window)
    window.setCentralWidget(widget := QWidget())
    window.show()
    tasks = Tasks(widget)
    tasks.run("key", endless(stopped), print)
    widget.hide()
    assert tasks.busy()
    widget.show()
    window.close()
    assert not tasks.busy()
    qtbot.waitUntil(stopped.is_set)
