import shutil

import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom.data import get_testdata_file
from qtpy.QtWidgets import QCheckBox, QComboBox, QDoubleSpinBox

from levelcrf import Case, InputError, Tuning
from levelcrf.core.volume import Volume
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Panel, Table
from levelcrf.gui.common.controls.dialogs import channels_match, save_mask
from levelcrf.gui.common.controls.forms import SettingsForm
from levelcrf.gui.common.controls.pickers import ScanPicker
from levelcrf.gui.common.geometry import case_from_layers
from levelcrf.settings import TrainSettings

DATA = np.random.default_rng(0).integers(0, 255, (4, 9, 7), "u1")


@pytest.fixture
def picker(dock):
    panel = dock(Panel)
    panel.add(made := ScanPicker(panel))
    return panel, made


def test_another_scan_replaces_our_layers_and_spares_the_users(picker, viewer, settle, tmp_path):
    panel, scans = picker
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        for part, data in [("flair", DATA), ("label", DATA // 200)]:
            nibabel.save(nibabel.Nifti1Image(data, np.eye(4)), tmp_path / name / f"{part}.nii")
    viewer.add_points(name="mine", ndim=3)
    scans.open(tmp_path)
    settle(panel)
    viewer.layers["labels (one)"].paint((1, 1, 1), 5)
    scans.choice.activated.emit(1)
    settle(panel)
    assert [layer.name for layer in viewer.layers] == ["mine", "labels (one) (edited)", "two", "labels (two)"]
    assert panel.workspace.case.name == scans.choice.currentText() == "two"


def test_a_folder_of_several_series_asks_which(picker, settle, answer, tmp_path):
    for number, name in enumerate(["CT_small.dcm", "MR_small.dcm"]):
        shutil.copy(get_testdata_file(name, download=False), tmp_path / f"IM{number}")
    offered = []
    answer(lambda dialog: (offered.extend(dialog.findChildren(QCheckBox)), offered[0].setChecked(True)))
    picker[1].open(tmp_path)
    settle(picker[0])
    assert len(offered) == 2
    assert picker[0].workspace.case.source.format == "dicom"
    assert len(picker[0].workspace.case.channels) == 1


def test_images_that_the_user_opens_become_the_scan(picker, viewer, settle):
    viewer.add_image(DATA, name="flair", rgb=False)
    viewer.add_image(DATA // 2, name="t1", rgb=False)
    settle(picker[0])
    assert list(picker[0].workspace.case.channels) == ["flair", "t1"]
    assert len(viewer.layers) == 2


def test_a_spacing_that_the_user_enters_reaches_the_saved_mask(picker, settle, answer, choose_path, tmp_path):
    panel, scans = picker
    Image.fromarray(DATA[0]).save(tmp_path / "slice.png")
    scans.open(tmp_path / "slice.png")
    settle(panel)
    assert "pixels" in scans.notes.text()
    answer(
        lambda dialog: [box.setValue(mm) for box, mm in zip(dialog.findChildren(QDoubleSpinBox), (0.5, 2), strict=True)]
    )
    scans.spacing_button.click()
    settle(panel)
    case = panel.workspace.case
    assert not scans.spacing_button.isVisible()
    choose_path(tmp_path / "mask.nii")
    save_mask(panel, Volume(DATA[:1] // 200, case.grid), case)
    settle(panel)
    assert nibabel.load(tmp_path / "mask.nii").header.get_zooms()[:2] == (2, 0.5)


def test_channels_are_matched_once_and_remembered(picker, answer):
    from levelcrf.io.channels import match_channels

    case, asked = Case.from_arrays("x", {"AX T1": DATA, "AX T2": DATA // 2}), []

    def swap(dialog):
        asked.append(dialog)
        for box, name in zip(dialog.findChildren(QComboBox), ["AX T2", "AX T1"], strict=True):
            box.setCurrentText(name)

    answer(swap)
    assert all(channels_match(picker[0], case, ["flair", "t1ce"]) for _ in range(2))
    assert len(asked) == 1
    assert match_channels(case, ["flair", "t1ce"]).channels["t1ce"] is DATA
    with pytest.raises(InputError):
        channels_match(picker[0], case, ["a", "b", "c"])


def test_a_form_changes_only_what_the_user_touched(qtbot):
    form, heard = SettingsForm(Tuning(beta=0.00025)), []
    qtbot.addWidget(form)
    form.changed.connect(lambda: heard.append(form.value))
    form.controls["smoothness"].handle.setValue(100)
    form.value = Tuning(bias=-10)
    assert heard == [Tuning(beta=0.00025, smoothness=1.2)]
    assert form.controls["bias"].handle.value() == form.controls["bias"].handle.minimum()
    optional = SettingsForm(TrainSettings(spacing=2), ["spacing"])
    qtbot.addWidget(optional)
    optional.controls["spacing"].value = 0
    assert optional.value.spacing is None


def test_a_tables_text_is_never_markup(qtbot):
    qtbot.addWidget(table := Table(["Case"]))
    table.fill([["<img src=x>"]])
    assert "<img" not in table.item(0, 0).toolTip()


def test_a_new_layer_leaves_the_brush_with_the_user(viewer):
    case = layers.show_case(viewer, Case.from_arrays("x", {"a": DATA}, labels=DATA // 200))
    viewer.layers["labels (x)"].mode = "paint"
    layers.put_image(viewer, "other", Volume(DATA, case.grid), "other")
    assert (viewer.layers.selection.active.name, viewer.layers.selection.active.mode) == ("labels (x)", "paint")


def test_the_next_scan_takes_over_the_layers_but_never_a_painted_one(viewer):
    first = Case.from_arrays("a", {"ct": np.ones((3, 8, 8))}, (1, 1, 1), np.ones((3, 8, 8), np.uint8))
    values = np.arange(4 * 6 * 5, dtype=np.int16).reshape(4, 6, 5) + 500
    second = Case.from_arrays("b", {"ct": values}, (3, 0.5, 0.7), (values % 2).astype(np.uint8))
    layers.show_case(viewer, first)
    image, truth = viewer.layers
    image.affine = np.diag([1, 2, 2, 1.0])
    layers.show_case(viewer, second)
    assert list(viewer.layers) == [image, truth]
    shown = case_from_layers([image, truth])
    assert (shown.name, shown.grid.matches(second.grid), image.visible, truth.visible) == ("b", True, True, True)
    assert np.array_equal(shown.channels["ct"], values)
    assert np.array_equal(shown.labels, second.labels)
    assert 500 <= image.contrast_limits[0] < image.contrast_limits[1] < 620
    truth.paint((0, 0, 0), 7)
    layers.show_case(viewer, first)
    assert (truth in viewer.layers, truth.data[0, 0, 0]) == (True, 7)
