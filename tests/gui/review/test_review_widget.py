import re

import highdicom
import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractButton, QLabel

from levelcrf.gui.common.geometry import go_to, slice_in_view
from levelcrf.gui.common.layers import channel_layers, show_case
from levelcrf.gui.review.widget import ReviewWidget
from levelcrf.io.dataset import load_dataset
from levelcrf.io.masks import read_mask
from levelcrf.review.store import usual_folder
from levelcrf.settings import Tuning
from tests.io.twins import dicom, dicom_slices, nifti, reordered
from tests.review import scans

CORNER = (np.zeros(40, int), *np.indices((5, 8)).reshape(2, -1) + 15)  # 0.225 mL on the lowest slice


@pytest.fixture
def start(dock, settle, tmp_path):
    def begin(path=None, model=None):
        panel = dock(ReviewWidget)
        panel.workspace.use_model(model or scans.model(), "balls")
        panel.scans.open(path or scans.folder(tmp_path / "scans"))
        settle(panel)
        panel.start_button.click()
        settle(panel)
        return panel

    return begin


def number(panel, name="Volume"):
    values = {(structure, quantity): value for structure, quantity, value in panel.numbers.table.texts()}
    return float(values["muscle", name].split()[0])


def statuses(panel):
    return [status for _, _, status in panel.cases.table.texts()]


def marks(viewer):
    edges = ("middle_left", "middle_right", "top_center", "bottom_center")
    shown = {
        str(overlay.position): overlay.text for key, overlay in viewer.canvas.overlays.items() if "levelcrf" in key
    }
    return "".join(shown[edge] for edge in edges)


def test_one_button_leads_to_the_finding_in_plain_words(start, viewer):
    panel = start()
    assert number(panel) == pytest.approx(4 / 3 * np.pi * 0.9**3, rel=0.1)
    assert panel.editor.layer.get_value(viewer.dims.point, world=True) == 1
    assert channel_layers(viewer)[0].contrast_limits == [-160, 240]
    panel.view.windows["Bone"].click()
    assert channel_layers(viewer)[0].contrast_limits == [-500, 1300]
    assert viewer.canvas.overlays.scale_bar.visible
    widgets = [*panel.findChildren(QLabel), *panel.findChildren(QAbstractButton)]
    words = " ".join(f"{widget.text()} {widget.toolTip()}" for widget in widgets)
    assert not re.search("β|beta|energy|prior|solver|level set|smoothness|bias", words, re.IGNORECASE)


def test_each_plane_shows_the_right_front_top_ball_where_its_marks_say(window, qtbot, settle, notices, tmp_path):
    panel = ReviewWidget(window)
    window.window.add_dock_widget(panel)
    panel.workspace.model = scans.model()
    panel.scans.open(nifti(tmp_path / "turned.nii", *reordered(scans.voxels(3)[0], scans.RAS)))
    settle(panel)
    panel.start_button.click()
    settle(panel)
    panel.edit_fold.expand()
    assert panel.widget().minimumSizeHint().width() <= 380
    for plane, letters in {"Coronal": "RLHF", "Sagittal": "APHF", "Axial": "RLAP"}.items():
        panel.view.planes[plane].click()
        screen = window.screenshot(flash=False)[..., :3]
        outline = np.argwhere(screen[..., 0].astype(int) - screen[..., 2] > 100)  # the muscle's orange
        assert marks(window) == letters
        assert (outline.mean(axis=0) < np.divide(screen.shape[:2], 2)).all()
    window.scene.camera.orientation2d = ("down", "left")
    assert marks(window) == "LRAP"
    window.dims.transpose()
    assert marks(window) == "APRL"
    window.window.remove_dock_widget(panel)
    assert (marks(window), window.dims.order) == ("", (0, 1, 2))


def test_the_numbers_follow_the_brush_and_undo(start, qtbot, settle):
    panel = start()
    before, layer = number(panel), panel.editor.layer
    panel.cases.accept.click()
    layer.data_setitem(CORNER, 1)
    qtbot.waitUntil(lambda: number(panel) == pytest.approx(before + 0.225, abs=0.011), timeout=20_000)
    assert statuses(panel)[0] == "to review, edited"
    layer.undo()
    qtbot.waitUntil(lambda: number(panel) == before, timeout=20_000)
    assert statuses(panel)[0] == "to review"


def test_paint_that_is_no_structure_is_taken_back(start, notices):
    panel = start()
    panel.editor.layer.data_setitem(CORNER, 5)
    assert not panel.controller.settled().review.edited
    assert "Label 5" in notices[-1]


def test_work_survives_closing_at_once_and_another_model_does_not_inherit_it(start, qtbot, settle, answer, tmp_path):
    panel = start()
    first = panel.controller.name
    panel.cases.accept.click()
    panel.cases.next.click()
    settle(panel)
    panel.cases.flag.click()
    qtbot.keyClicks(panel.cases.note, "<b>Look</b>")
    panel.editor.layer.data_setitem(CORNER, 2)
    painted = panel.editor.layer.data.copy()
    panel.tasks.close()

    again = start(tmp_path / "scans")
    assert (statuses(again), again.controller.name) == (["accepted", "flagged, edited"], first)
    again.cases.next.click()
    settle(again)
    assert again.cases.note.text() == "<b>Look</b>"
    assert np.array_equal(again.editor.layer.data, painted)
    second = again.controller.name

    again.workspace.model = scans.model().with_tuning(0, Tuning(bias=0.1))
    assert (statuses(again), again.editor.layer) == ([], None)
    again.start_button.click()
    settle(again)
    again.controller.open(second)
    settle(again)
    assert statuses(again) == ["to review"] * 2
    assert "earlier review" in again.cases.cautions.text()
    answer()
    again.editor.earlier_button.click()
    assert np.array_equal(again.editor.layer.data, painted)
    again.editor.reset_button.click()
    assert not again.controller.review.edited


def test_an_edit_is_kept_when_another_widget_shows_another_scan(start, viewer, settle, tmp_path):
    panel = start()
    entry = next(entry for entry in panel.workspace.entries if entry.name == panel.controller.name)
    panel.editor.layer.data_setitem(CORNER, 1)
    show_case(viewer, scans.case(4))
    settle(panel)
    assert panel.controller.open_case is None
    assert scans.reopened(entry.load())[0].labels.data[CORNER].all()


def test_a_stroke_mends_the_outline_even_if_the_case_is_left_at_once(start, settle, notices):
    panel = start()
    name, before = panel.controller.name, number(panel)
    panel.editor.layer.data_setitem(CORNER, 2)
    panel.editor.tools.remove_island(panel.controller.open_case.focus.tolist())
    panel.cases.accept.click()
    assert "still following" in notices[-1]
    panel.controller.open(name)
    settle(panel)
    assert number(panel) < before / 20
    assert (panel.editor.layer.data[CORNER] == 2).all()
    panel.editor.tools.layer.data_setitem(np.nonzero(panel.editor.tools.strokes), 0)
    settle(panel)
    assert number(panel) == before


def test_keys_step_and_accept(start, qtbot, settle):
    panel = start()
    first = panel.controller.name
    panel.activateWindow()
    qtbot.waitUntil(panel.isActiveWindow)
    qtbot.keyClick(panel, Qt.Key.Key_PageDown)
    settle(panel)
    qtbot.keyClick(panel, Qt.Key.Key_Return, Qt.KeyboardModifier.ControlModifier)
    qtbot.keyClick(panel, Qt.Key.Key_PageUp)
    settle(panel)
    assert (statuses(panel), panel.controller.name) == (["to review", "accepted"], first)


def test_a_model_of_slices_measures_the_one_that_is_picked(start, viewer, settle, qtbot):
    panel = start(model=scans.model(planar=True))
    assert (statuses(panel), panel.cases.accept.isEnabled()) == (["pick a slice"] * 2, False)
    go_to(viewer, panel.workspace.case.grid, (9, 0, 0))
    panel.numbers.pick_button.click()
    settle(panel)
    qtbot.keyClicks(panel.numbers.patient_height, "100")
    settle(panel)
    assert slice_in_view(viewer, panel.workspace.case.grid) == 9
    assert number(panel, "Area") == pytest.approx(np.pi * (0.9**2 - 0.45**2), rel=0.1)
    assert number(panel, "Skeletal muscle index") == number(panel, "Area within −29 to 150 HU")


def test_warnings_failures_and_a_failed_save_are_shown(start, settle, notices, tmp_path):
    folder = scans.folder(tmp_path / "scans")
    nifti(folder / "a.nii.gz", scans.voxels(1, radius=0)[0], scans.RAS)
    (folder / "b.nii.gz").write_bytes(b"broken")
    panel = start(folder)
    assert "no muscle was found" in panel.cases.cautions.text()
    usual_folder().rename(away := tmp_path / "away")
    usual_folder().write_text("in the way")
    panel.cases.flag.click()
    settle(panel)
    assert "Your work is not saved" in panel.cases.cautions.text()
    assert "cannot be written" in notices[-1]
    usual_folder().unlink()
    away.rename(usual_folder())
    panel.cases.next.click()
    settle(panel)
    assert "b.nii.gz" in panel.cases.cautions.text()
    panel.tasks.close()
    assert scans.reopened(load_dataset(folder)[0])[0].review.status == "flagged"


def test_a_dicom_series_goes_out_with_its_edits(start, settle, choose_path, tmp_path):
    dicom(tmp_path / "series", dicom_slices(scans.voxels(3)[0], scans.RAS))
    panel = start(tmp_path / "series")
    panel.editor.layer.data_setitem(CORNER, 2)
    panel.cases.accept.click()
    case, labels = panel.workspace.case, panel.editor.layer.data
    for made, name in [(panel.mask_button, "m.dcm"), (panel.mask_button, "m.nrrd"), (panel.report_button, "r.html")]:
        choose_path(tmp_path / name)
        made.click()
    choose_path(tmp_path / "all")
    panel.export_button.click()
    settle(panel)
    for name in ("m.dcm", "m.nrrd", "all/masks/series.nii.gz"):
        assert np.array_equal(read_mask(tmp_path / name, case.grid, case.source), labels)
    assert highdicom.seg.segread(tmp_path / "m.dcm").pixel_array.sum() == np.count_nonzero(labels)
    for name in ("r.html", "all/series.html"):
        assert re.search("edited by hand.*Accepted", (tmp_path / name).read_text("utf-8"), re.DOTALL)


def test_a_height_is_read_aloud_as_it_is_typed(start, settle, qtbot):
    panel = start()
    numbers, heights = panel.numbers, []
    for key in "1.8":
        qtbot.keyClicks(numbers.patient_height, key)
        heights.append(panel.controller.review.height)
    assert (heights, numbers.height_read.text()) == ([None, None, 180], "The height is taken as 180 cm.")
    numbers.patient_height.selectAll()
    qtbot.keyClicks(numbers.patient_height, "69")
    settle(panel)
    assert (panel.controller.review.height, "No height is used" in numbers.height_problem.text()) == (None, True)


def test_a_decision_from_another_window_is_shown_and_kept(start, settle, qtbot, notices):
    panel = start()
    open_case, other = scans.reopened(panel.controller.open_case.given)
    other.record(panel.controller.name, open_case.review.but(status="accepted"))
    other.store.flush()
    qtbot.keyClicks(panel.cases.note, "x")
    settle(panel)
    assert (panel.controller.review.status, panel.controller.review.note) == ("accepted", "x")
    assert "another window" in notices[-1]
