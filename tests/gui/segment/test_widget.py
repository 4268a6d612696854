"""The Segment widget, by its buttons."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
from PIL import Image
from qtpy.QtCore import Qt

from levelcrf import load_model, phantoms
from levelcrf.core.metrics import dice
from levelcrf.gui.common import layers
from levelcrf.gui.common.geometry import go_to
from levelcrf.gui.segment.widget import SegmentWidget


@pytest.fixture
def play(finish):
    def press(panel):
        panel.playback.play_button.click()
        finish(panel)
        return panel.viewer.layers["level set"].data

    return press


def test_clicks_take_the_contour_from_the_outline_to_the_tumour(
    window, tumour_model, tmp_path, choose_path, notices, finish
):
    tumour_model.save(tmp_path / "tumour.levelcrf")
    _, panel = window.window.add_plugin_dock_widget("napari-levelcrf", "Segment")
    choose_path(tmp_path / "tumour.levelcrf")
    panel.models.open_button.click()
    panel.scans.show_entry(case := phantoms.brain_tumour(4))
    finish(panel)
    go_to(window, case.grid, np.argwhere(case.labels).mean(axis=0))

    def line_width():
        red, green, blue, _ = window.screenshot(flash=False).astype(int).T
        return np.ptp(np.nonzero((abs(red - 230) < 9) & (abs(green - 159) < 9) & (blue < 9))[0])

    panel.playback.reset_button.click()
    finish(panel)
    around_the_head = line_width()
    sizes = []
    panel.player.moved.connect(lambda: panel.player.frame and sizes.append(panel.player.frame.states[0].volume))
    panel.playback.speed.setCurrentText("2×")
    panel.playback.play_button.click()
    finish(panel)
    assert 0 < line_width() < 0.7 * around_the_head
    assert len(set(sizes)) > 6
    found = window.layers["level set"].data > 0
    assert np.array_equal(found, tumour_model.segment(case).mask)
    assert dice(found, case.labels > 0) > 0.85

    panel.results.cut_button.click()
    finish(panel)
    (first, own, *_), (second, cut, *_) = panel.results.table.texts()
    assert (first, second, own) == ("level set", "graph cut", f"{dice(found, case.labels > 0):.3f}")
    assert cut == f"{dice(window.layers['graph cut'].data > 0, case.labels > 0):.3f}"

    window.dims.ndisplay = 3
    finish(panel)
    assert len(window.layers["contour (3D)"].data[1]) > 100
    assert not window.layers["level set"].visible
    window.dims.ndisplay = 2
    finish(panel)
    assert window.layers["level set"].visible
    assert "contour (3D)" not in window.layers

    panel.playback.play_button.click()
    window.window.remove_dock_widget(panel)
    assert not any([panel.player.playing, panel.tasks.busy(), panel.results.child.running])
    assert notices == []
    panel.deleteLater()


def test_with_nothing_chosen_a_button_says_what_is_missing(dock, model, notices):
    panel = dock(SegmentWidget)
    panel.playback.play_button.click()
    panel.workspace.model = model
    panel.results.cut_button.click()
    assert notices == ["First train or open a model.", "First open a scan."]


def test_a_slider_moves_a_resting_contour_and_the_cut_follows(panel, play, finish, monkeypatch):
    before = play(panel).sum()
    panel.results.cut_button.click()
    finish(panel)
    monkeypatch.delattr(type(panel.controller.model), "prepare")
    panel.tuning_panel.form.controls["bias"].handle.setValue(150)
    finish(panel)
    assert panel.viewer.layers["level set"].data.sum() > before
    assert np.array_equal(
        panel.viewer.layers["graph cut"].data > 0, panel.controller.prediction.solve("graph-cut").mask
    )
    panel.tuning_panel.trained_button.click()
    assert panel.controller.tuning == panel.controller.model.structures[0].trained
    assert panel.tuning_panel.form.controls["bias"].value == 0


def test_the_timeline_goes_back_and_a_change_there_drops_the_future(panel, play, finish):
    end = play(panel).sum()
    panel.folds["Plots"].expand()
    panel.playback.timeline.setValue(3)
    finish(panel)
    assert panel.viewer.layers["level set"].data.sum() > 2 * end
    assert len(panel.curves.series["Dice"]) == panel.playback.timeline.maximum() + 1 > 8
    assert not panel.curves.grab().isNull()
    panel.tuning_panel.form.controls["smoothness"].value = 2
    finish(panel)
    assert (panel.player.frame.step, panel.playback.timeline.maximum()) == (3, 3)
    panel.playback.step_button.click()
    finish(panel)
    assert panel.playback.status.text() == "Step 4"


def test_a_painted_start_follows_one_lesion_of_two(panel, play, finish, cases, notices):
    case = cases[3]
    twins = np.maximum(case.channels["a"], case.channels["b"])
    layers.show_case(panel.viewer, replace(case, channels={"a": twins, "b": cases[4].channels["b"].clip(0, 110)}))
    panel.switch.form.controls["beta"].value = 0
    assert play(panel)[case.labels == 2].mean() > 0.5
    panel.playback.paint_button.click()
    panel.playback.play_button.click()
    finish(panel)
    assert notices == ["Nothing is painted over the scan in the start layer."]
    panel.viewer.layers["start"].paint(np.argwhere(case.labels == 1).mean(axis=0), 1)
    found = play(panel)
    assert found[case.labels == 1].mean() > 0.7
    assert not found[case.labels == 2].any()


def test_the_prior_can_be_switched_moved_and_replaced(panel, play, finish, cases):
    def centre():
        return np.argwhere(panel.viewer.layers["level set"].data).mean(axis=0)

    play(panel)
    before = centre()
    panel.switch.form.controls["beta"].value = 10
    panel.prior.form.controls["down"].value = 9
    finish(panel)
    assert panel.switch.switch.isChecked()
    assert panel.viewer.layers["shape prior"].visible
    assert centre()[1] - before[1] == pytest.approx(9 / 1.5, abs=1.5)

    panel.prior.source.choose(panel.viewer.add_labels(cases[3].labels == 2, scale=cases[3].grid.spacing))
    finish(panel)
    assert dice(play(panel) > 0, cases[3].labels == 2) > 0.6
    panel.switch.switch.click()
    finish(panel)
    assert dice(play(panel) > 0, cases[3].labels == 1) > 0.8
    assert not panel.viewer.layers["shape prior"].visible


def test_a_probability_layer_stands_in_for_the_nodes(panel, play, finish, cases, notices):
    spacing = cases[3].grid.spacing
    panel.switch.form.controls["beta"].value = 0
    panel.feature_viewer.node.choose(panel.viewer.add_image(cases[3].channels["a"], name="raw", scale=spacing))
    finish(panel)
    assert "raw: probabilities run from 0 to 1" in notices[0]
    assert panel.feature_viewer.node.layer is None
    panel.feature_viewer.node.choose(panel.viewer.add_image((cases[3].labels == 2) * 1.0, scale=spacing))
    finish(panel)
    assert dice(play(panel) > 0, cases[3].labels == 2) > 0.9


def test_each_layer_on_request_appears_and_the_probability_follows_the_bias(panel, play, finish):
    play(panel)
    names = [panel.feature_viewer.choice.itemText(place) for place in range(panel.feature_viewer.choice.count())]
    assert names[3:] == list(panel.controller.model.features(panel.controller.prediction))
    for name in names:
        panel.feature_viewer.choice.setCurrentText(name)
        panel.feature_viewer.show_button.click()
        finish(panel)
        assert panel.viewer.layers.index(name) < panel.viewer.layers.index("contour")
    before = panel.viewer.layers["probability"].data.mean()
    panel.tuning_panel.form.controls["bias"].value = 2
    finish(panel)
    assert panel.viewer.layers["probability"].data.mean() > before
    assert np.array_equal(panel.viewer.layers["Φ"].data, panel.player.frame.phis[0])


def test_pins_and_active_regions_are_compared(panel, play, finish):
    first = play(panel).copy()
    panel.comparison.pin_button.click()
    panel.comparison.disagree.click()
    panel.tuning_panel.form.controls["bias"].value = 3
    finish(panel)
    shown = panel.viewer.layers
    assert np.array_equal(shown["pin 1"].data, first)
    assert np.array_equal(shown["disagreement"].data, first != shown["level set"].data)
    assert shown["disagreement"].data.any()
    panel.comparison.baseline_button.click()
    finish(panel)
    rows = {name: bias for name, _, _, bias, *_ in panel.comparison.table.texts()}
    assert (list(rows), rows["level set"], rows["pin 1"]) == (["level set", "active regions", "pin 1"], "3", "0")
    del shown["pin 1"]
    assert "pin 1" not in panel.controller.results


def test_a_click_in_the_sweep_gives_the_score_that_it_shows(panel, finish, qtbot):
    panel.folds["Sweep"].expand()
    panel.sweeping.what.setCurrentIndex(1)
    panel.sweeping.run_button.click()
    finish(panel)
    chart, swept = panel.sweeping.chart, panel.sweeping.sweep
    assert not chart.grab().isNull()
    qtbot.mouseClick(chart, Qt.MouseButton.LeftButton, pos=chart.cell(1, 4).center().toPoint())
    finish(panel)
    assert (panel.controller.tuning.smoothness, panel.controller.tuning.beta) == (swept.smoothnesses[1], swept.betas[4])
    assert panel.results.scores["level set"].dice == swept.values[1, 4]


def test_a_saved_models_fresh_run_is_its_own_answer(panel, play, finish, choose_path, tmp_path, cases):
    play(panel)
    panel.switch.form.controls["beta"].value = 1.5
    panel.tuning_panel.form.controls["bias"].value = 1
    panel.prior.form.controls["right"].value = 8
    panel.playback.start.box.setCurrentText("Shape prior")
    moved = play(panel).copy()
    choose_path(tmp_path / "tuned")
    panel.keep_button.click()
    finish(panel)
    saved = load_model(tmp_path / "tuned.levelcrf")
    assert (saved.structures[0].tuning.beta, saved.structures[0].tuning.bias) == (1.5, 1)
    assert np.array_equal(panel.viewer.layers["level set"].data > 0, saved.segment(cases[3]).mask)
    assert not np.array_equal(panel.viewer.layers["level set"].data, moved)

    choose_path(tmp_path / "run.gif")
    panel.gif_button.click()
    finish(panel)
    with Image.open(tmp_path / "run.gif") as movie:
        assert movie.n_frames > 5


def test_several_structures_are_steered_one_at_a_time(panel, play, finish, pair_model, cases):
    panel.workspace.model = pair_model
    before = play(panel).copy()
    assert np.array_equal(before, pair_model.segment(cases[3]).labels.data)
    assert not panel.switch.switch.isEnabled()
    panel.switch.structure.activated.emit(1)
    panel.tuning_panel.form.controls["bias"].value = -10
    finish(panel)
    after = panel.viewer.layers["level set"].data
    assert dice(after == 1, before == 1) > 0.98
    assert not (after == 2).any()
    assert "no dark was found" in panel.results.warnings.text()


def test_a_model_of_slices_takes_the_slice_in_view(panel, play, finish, slice_model, cases, choose_path, tmp_path):
    panel.workspace.model = slice_model
    for axial in (5, 3):
        go_to(panel.viewer, cases[3].grid, (axial, 0, 0))
        assert np.array_equal(play(panel)[0] > 0, slice_model.segment(cases[3].axial_slice(axial)).mask)
    choose_path(tmp_path / "slice.nii.gz")
    panel.results.save_button.click()
    finish(panel)
    saved = nibabel.load(tmp_path / "slice.nii.gz")
    heights = nibabel.affines.apply_affine(saved.affine, np.argwhere(saved.get_fdata()))[:, 2]
    assert set(heights) == {3 * 3.0}


def test_a_picture_with_no_spacing_is_measured_in_pixels(panel, play, finish, slice_model, cases):
    panel.workspace.model = slice_model
    for name, channel in cases[3].channels.items():
        panel.viewer.add_image(channel[4], name=name)
    panel.scans.use_layers(panel.viewer.layers[-2:])
    finish(panel)
    assert dice(play(panel)[0] > 0, cases[3].labels[4] == 1) > 0.8
    assert panel.results.table.horizontalHeaderItem(3).text() == "pixels"


def test_strokes_bind_the_contour_and_outlast_a_change_of_model(panel, play, finish, model, qtbot):
    ball = play(panel) > 0
    panel.correcting.tools.remove_island(np.argwhere(ball)[0].tolist())
    qtbot.waitUntil(panel.correcting.use.isChecked)
    finish(panel)
    assert not panel.viewer.layers["level set"].data[ball].any()
    panel.workspace.model = model.model_copy(deep=True)
    assert not play(panel)[ball].any()
    panel.correcting.use.click()
    finish(panel)
    assert np.array_equal(play(panel) > 0, ball)


def test_a_result_that_the_user_has_painted_on_is_never_overwritten(panel, play):
    play(panel)
    edited = panel.viewer.layers["level set"]
    edited.paint((0, 2, 2), 1)
    assert not play(panel)[0, 2, 2]
    assert panel.viewer.layers["level set (edited)"] is edited
    assert edited.data[0, 2, 2] == 1
