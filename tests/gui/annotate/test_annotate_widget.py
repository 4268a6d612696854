import errno
import os
from functools import partial

import nibabel
import numpy as np
import pytest
from qtpy.QtWidgets import QLineEdit
from scipy import ndimage

from levelcrf import load_dataset, load_model, train
from levelcrf.annotate.project import Project
from levelcrf.core.case import Case
from levelcrf.core.metrics import dice
from levelcrf.core.volume import Grid, Volume
from levelcrf.gui.annotate.controller import DOUBT, RESULT
from levelcrf.gui.annotate.widget import AnnotateWidget
from levelcrf.gui.common import layers
from levelcrf.gui.common.geometry import go_to
from levelcrf.io.images import write_image
from levelcrf.io.layouts.project import Part

GRID = Grid.regular((12, 40, 40), (2, 1, 1))
TRUTH = np.linalg.norm((np.indices(GRID.shape).T - (6, 18, 22)) * (2, 1, 1), axis=-1).T < 8


def scan(seed):
    return (100 + 60 * TRUTH + np.random.default_rng(seed).normal(0, 8, GRID.shape)).astype(np.float32)


@pytest.fixture
def widget(dock, settle, choose_path, tmp_path):
    for seed in range(3):
        write_image(tmp_path / "scans" / "images" / f"s{seed}.nii", Volume(scan(seed), GRID))
    made = dock(AnnotateWidget)
    choose_path(tmp_path / "project")
    made.project_button.click()
    settle(made)
    made.add_button.open(tmp_path / "scans")
    settle(made)
    return made


@pytest.fixture
def stroke(widget, settle):
    def paint(tool="inside", at=(6, 18, 22)):
        widget.controller.tools.use(tool)
        layer = widget.controller.tools.layer
        layer.brush_size = 7
        layer.paint(at, layer.selected_label)
        settle(widget)

    return paint


def shown(widget):
    return layers.find(widget.viewer, RESULT).data


def test_a_stroke_is_answered_saved_and_undone(widget, stroke, settle):
    stroke()
    assert dice(shown(widget), TRUTH) > 0.8
    assert load_dataset(widget.project.folder)[0].known.sum() == np.count_nonzero(widget.controller.tools.strokes)
    assert widget.viewer.layers.selection.active is widget.controller.tools.layer
    widget.controller.tools.layer.undo()
    settle(widget)
    assert not shown(widget).any()
    assert Project(widget.project.folder).state("s0") == ""


def test_a_complete_slice_takes_the_contour_and_leaves_the_doubt_elsewhere(widget, stroke, settle):
    stroke()
    go_to(widget.viewer, GRID, (7, 0, 0))
    contour = shown(widget)[7].copy()
    widget.complete_button.click()
    widget.doubt.click()
    settle(widget)
    assert np.array_equal(widget.controller.tools.strokes[7], np.where(contour, 1, 255))
    doubt = layers.find(widget.viewer, DOUBT).data
    assert not doubt[7].any()
    widget.slice_button.click()
    assert doubt[widget.viewer.dims.current_step[0]].any()
    widget.controller.tools.layer.undo()
    settle(widget)
    assert not widget.controller.tools.strokes[7].any()


def test_work_comes_back_after_closing_straight_after_a_stroke(widget, dock, settle):
    widget.controller.tools.layer.paint((6, 18, 22), 1)
    widget.tasks.close()
    again = dock(AnnotateWidget)
    again.open_project(widget.project.folder)
    settle(again)
    assert again.controller.tools.strokes[6, 18, 22] == 1


def test_the_loop_opens_the_next_scan_already_segmented(widget, stroke, settle, monkeypatch):
    monkeypatch.setattr("levelcrf.annotate.loop.train", partial(train, kind="active-regions"))  # the quickest kind
    stroke()
    widget.loop_button.click()
    settle(widget)
    assert widget.controller.annotation.case.name != "s0"
    assert dice(shown(widget), TRUTH) > 0.8
    assert widget.workspace.model.fingerprint == load_model(widget.project.model_path).fingerprint
    stroke("outside", (6, 18, 28))
    widget.loop_button.click()
    settle(widget)
    assert sorted(state for _, state in widget.table.texts()) == ["", "drawn", "proposed and corrected"]
    (two, score), (one, _) = widget.scores.texts()
    assert (one, two) == ("1", "2")
    assert float(score) > 0.7


def test_an_imported_mask_loses_an_island_to_one_click_and_is_exported(widget, settle, choose_path, tmp_path):
    mask = 7 * TRUTH.astype(np.uint8)
    mask[1:3, 33:37, 3:7] = 7
    write_image(tmp_path / "old.nii", Volume(mask, GRID))
    widget.start_button.from_file(tmp_path / "old.nii")
    settle(widget)
    assert ndimage.label(shown(widget))[1] == 2
    widget.controller.tools.remove_island((1, 34, 4))
    widget.accept_button.click()
    settle(widget)
    assert widget.table.texts()[0] == ["s0", "imported and corrected"]
    choose_path(tmp_path / "out.nii.gz")
    widget.save_button.click()
    settle(widget)
    assert np.array_equal(nibabel.load(tmp_path / "out.nii.gz").get_fdata(), TRUTH)


def test_a_second_structure_gets_a_brush(widget, stroke, answer, settle):
    answer(lambda dialog: dialog.findChild(QLineEdit).setText("<b>rim</b>"))
    widget.structures.add_button.click()
    widget.controller.tools.structure.setCurrentIndex(1)
    stroke()
    assert dice(shown(widget) == 2, TRUTH) > 0.8
    assert Project(widget.project.folder).choices()["structures"] == {"object": (1,), "<b>rim</b>": (2,)}


def test_an_empty_mask_is_accepted_only_when_confirmed(widget, answer, settle):
    answer(lambda dialog: False)
    widget.accept_button.click()
    settle(widget)
    assert widget.project.state("s0") == ""


def test_a_full_disk_is_reported_and_the_strokes_outlive_a_change_of_scan(widget, stroke, notices, qtbot, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("levelcrf.gui.annotate.controller.RETRY_MS", 200)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        stroke()
        assert "No space left" in notices[0]
        layers.show_case(widget.viewer, Case("other", {"image": scan(9)}, GRID))
        assert "Not saved" in widget.warning.text()
    qtbot.waitUntil(lambda: not widget.warning.text(), timeout=60_000)
    assert Project(widget.project.folder).state("s0") == "begun"


def test_a_structure_added_in_another_window_shows_with_the_next_scan(widget, settle):
    other = Project(widget.project.folder)
    other.set_structures([*other.plan.structures, Part(name="rim", colour="#56b4e9")])
    widget.open_case("s1")
    settle(widget)
    assert [name for _, name in widget.structures.table.texts()] == ["object", "rim"]
