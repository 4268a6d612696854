import shutil
from dataclasses import replace

import numpy as np
import pytest
from qtpy.QtCore import Qt

import levelcrf
from levelcrf import phantoms
from levelcrf.annotate.project import Project
from levelcrf.gui.train.widget import TrainWidget
from levelcrf.io.layouts.project import Part
from levelcrf.samples import sample_folder


@pytest.fixture
def scans(tmp_path):
    for name, case in zip(["p1-a", "p1-b", "p2-a"], sorted(sample_folder("muscle").iterdir()), strict=False):
        shutil.copytree(case, tmp_path / "scans" / name)
    return tmp_path / "scans"


@pytest.fixture
def widget(dock):
    """With the paper's quick model chosen."""
    made = dock(TrainWidget)
    made.choices.use("muscle")
    made.choices.main.controls["paper"].value = True
    made.choices.expert.controls["prior"].value = False
    made.choices.expert.controls["spacing"].value = 4
    return made


def problems(widget):
    return [line[2] for line in widget.cases.table.texts()]


def click(qtbot, table, row, column):
    qtbot.mouseClick(
        table.viewport(), Qt.MouseButton.LeftButton, pos=table.visualItemRect(table.item(row, column)).center()
    )


def test_problems_are_named_beside_their_cases_and_training_goes_on_without_them(widget, scans, settle):
    (scans / "p1-a/label.nii.gz").unlink()
    (scans / "p1-b/ct.nii.gz").write_bytes(b"not a scan")
    widget.cases.add_button.open(scans)
    settle(widget)
    assert problems(widget) == ["No labels", "Unreadable", ""]
    widget.cases.table.selectRow(1)
    assert "ct.nii.gz" in widget.cases.problem.text()
    assert "Left out for a problem: 2" in widget.cases.count.text()
    widget.train_button.click()
    settle(widget)
    assert widget.workspace.model.training_cases == 1
    assert "no expected score" in widget.expected.text()


def test_the_saved_model_is_the_one_that_python_trains(widget, scans, settle, choose_path, tmp_path):
    widget.cases.add_button.open(scans)
    settle(widget)
    widget.cases.table.item(1, 1).setText("p1-a")
    widget.choices.structures.setText("muscle=1")
    widget.train_button.click()
    settle(widget)
    choose_path(tmp_path / "m.levelcrf")
    widget.save_button.click()
    settle(widget)

    cases = levelcrf.load_dataset(scans, patient=r"p\d")
    choices = {"preset": "muscle", "paper": True, "prior": False, "spacing": 4, "structures": {"muscle": (1,)}}
    expected = levelcrf.train(cases, **choices)
    assert levelcrf.load_model(tmp_path / "m.levelcrf").fingerprint == expected.fingerprint
    assert f"{expected.structures[0].score:.2f}" in widget.expected.text()
    shown = {name: edge for name, _, edge in widget.weights.table.texts() if edge}
    assert shown == {name: f"{v:.3g}" if v else "off" for name, v in expected.weights()[0].edge.items()}


def test_evaluation_keeps_patients_together_and_saves(widget, scans, settle, choose_path, tmp_path, qtbot):
    widget.cases.add_button.open(scans)
    settle(widget)
    qtbot.keyClicks(widget.choices.patients, "^(.*)-")
    qtbot.keyClick(widget.choices.patients, Qt.Key.Key_Return)
    widget.evaluate_button.click()
    settle(widget)
    assert [line[0] for line in widget.results.table.texts()] == ["level set", "graph cut", "active regions"]
    assert {(s.case, s.fold) for s in widget.results.evaluation.scores} == {("p1-a", 1), ("p1-b", 1), ("p2-a", 2)}
    assert not widget.results.plot.pixmap().isNull()
    choose_path(tmp_path)
    widget.results.save_button.click()
    settle(widget)
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 1 + 9


def test_a_click_opens_a_case_and_remove_takes_it_off(widget, scans, settle, qtbot):
    for _ in range(2):
        widget.cases.add_button.open(scans)
        settle(widget)
    click(qtbot, widget.cases.table, 1, 0)
    settle(widget)
    assert widget.workspace.case.name == "p1-b"
    widget.cases.remove_button.click()
    assert [line[0] for line in widget.cases.table.texts()] == ["p1-a", "p2-a"]


def test_open_layers_train_with_an_unlabelled_value(widget, viewer, settle):
    case = phantoms.abdomen(0)
    painted = case.labels[0].copy()
    painted[:, 128:] = 255
    widget.cases.add_layers([viewer.add_image(case.channels["ct"][0]), viewer.add_labels(painted)])
    settle(widget)
    widget.choices.unlabelled.setValue(255)
    widget.train_button.click()
    settle(widget)
    trained_on = widget.workspace.training[0].load()
    np.testing.assert_array_equal(trained_on.known[0], painted != 255)
    assert trained_on.labels.max() == 1


def test_problems_follow_the_structures_and_a_missing_channel_is_named(widget, settle, notices):
    brain = phantoms.brain_tumour(0)
    widget.cases.add([brain, replace(brain, name="half", channels={"flair": brain.channels["flair"]})])
    settle(widget)
    widget.choices.structures.setText("core=1,4; cyst=9")
    widget.choices.structures.editingFinished.emit()
    assert problems(widget) == ["Label missing", "Channels differ"]
    widget.cases.table.selectRow(0)
    assert "no cyst" in widget.cases.problem.text()
    for typed, said in [("core=one", "whole numbers"), ("a=1; b=1", "twice")]:
        widget.choices.structures.setText(typed)
        widget.choices.structures.editingFinished.emit()
        assert said in notices[-1]


def test_a_click_on_differing_channels_asks_which_is_which(widget, settle, answer, qtbot):
    brain = phantoms.brain_tumour(0)
    renamed = replace(brain, name="other", channels=dict(zip("ab", brain.channels.values(), strict=True)))
    widget.cases.add([brain, renamed])
    settle(widget)
    answer()
    assert problems(widget) == ["", "Channels differ"]
    click(qtbot, widget.cases.table, 1, 2)
    settle(widget)
    assert problems(widget) == ["", ""]


def test_cancelling_leaves_no_model(widget, scans, settle):
    widget.cases.add_button.open(scans)
    settle(widget)
    widget.train_button.click()
    assert not widget.train_button.isEnabled()
    widget.progress.cancel.click()
    settle(widget)
    assert widget.workspace.model is None
    assert widget.train_button.isEnabled()


def test_an_annotation_project_brings_its_structures(widget, settle, tmp_path):
    case, project = phantoms.abdomen(0), Project.for_work(tmp_path)
    project.set_structures([Part(name=name, colour="#000000") for name in ("muscle", "fat")])
    project.add([case])
    project.accept(case, case.labels, "drawn")
    widget.cases.add_button.open(tmp_path)
    settle(widget)
    assert widget.choices.settings().structures == {"muscle": (1,), "fat": (2,)}


def test_a_projects_structures_do_not_stay_for_the_next_data_set(widget, settle, scans, tmp_path):
    case, project = phantoms.abdomen(0), Project.for_work(tmp_path / "project")
    project.set_structures([Part(name="muscle", colour="#000000")])
    project.add([case])
    project.accept(case, case.labels, "drawn")
    widget.cases.add_button.open(project.folder)
    settle(widget)
    assert widget.choices.settings().structures == {"muscle": ()}  # every label, whatever its value
    widget.cases.add_button.open(scans)
    settle(widget)
    assert widget.choices.settings().structures == {}


def test_the_files_are_shown_and_saved_as_a_table(widget, settle, scans, choose_path, tmp_path):
    shutil.copy(scans / "p1-a/label.nii.gz", scans / "p1-a/body_mask.nii.gz")
    widget.cases.add_button.open(scans)
    settle(widget)
    widget.cases.table.selectRow(0)
    assert "Passed over: p1-a/body_mask.nii.gz" in widget.cases.found.text()
    assert "ct: ct.nii.gz (ct)" in widget.cases.files.text()
    widget.cases.find_patients(r"p\d")
    choose_path(tmp_path / "cases.csv")
    widget.cases.save_button.click()
    settle(widget)
    assert [entry.patient for entry in levelcrf.load_dataset(tmp_path / "cases.csv").entries] == ["p1", "p1", "p2"]


def test_a_sample_brings_its_preset(dock, settle):
    widget = dock(TrainWidget)
    widget.cases.add_button.open_sample("vertebra")
    settle(widget)
    assert widget.choices.settings().stretch
