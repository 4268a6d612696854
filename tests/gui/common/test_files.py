"""The reader, the writer and layers of other readers, judged by nibabel in world space."""

import subprocess
import sys

import dask.array
import nibabel
import npe2
import numpy as np
import pytest
import SimpleITK
import tifffile
from napari.layers import Image, Labels
from PIL import Image as Picture
from scipy.spatial.transform import Rotation

from levelcrf import InputError, Volume
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import Note
from levelcrf.gui.common.geometry import case_from_layers
from levelcrf.gui.reader import get_reader
from levelcrf.io.formats.common import FORMATS

PLUGIN = "napari-levelcrf"
SPOT = (3, 9, 2)


@pytest.fixture(autouse=True)
def current(viewer, monkeypatch, notices):
    npe2.PluginManager.instance().discover()
    monkeypatch.setattr("napari.current_viewer", lambda: viewer)


@pytest.fixture
def scan(tmp_path):
    """An oblique scan, stored in an odd order, whose brightest voxel is `SPOT`."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xz", [12, 8], degrees=True).as_matrix() @ [[0, 0, -1.5], [3, 0, 0], [0, 2, 0]]
    affine[:3, 3] = 20, -31, 7
    data = np.random.default_rng(0).uniform(10, 100, (8, 12, 10)).astype("f4")
    data[SPOT] = 500
    nibabel.save(nibabel.Nifti1Image(data, affine), tmp_path / "scan.nii.gz")
    return tmp_path / "scan.nii.gz"


def brightest(layer):
    return np.unravel_index(np.argmax(layer.data), layer.data.shape)


def assert_marks_the_spot(path, scan):
    mask, image = nibabel.load(path), nibabel.load(scan)
    assert np.allclose(mask.affine, image.affine, atol=1e-4)
    assert np.argwhere(mask.get_fdata()).tolist() == [list(SPOT)]


def test_a_scan_opens_upright_with_its_spacing(viewer, scan):
    (layer,) = viewer.open(scan, plugin=PLUGIN)
    assert layer.data.shape == (12, 8, 10)
    assert layer.scale == pytest.approx([2, 3, 1.5])
    assert brightest(layer) == (9, 8 - 1 - 3, 2)


def test_a_mask_in_another_order_becomes_labels_on_its_image(viewer, scan, tmp_path):
    image = nibabel.load(scan)
    mask = nibabel.as_closest_canonical(nibabel.Nifti1Image((image.get_fdata() > 200).astype("f4"), image.affine))
    nibabel.save(mask, tmp_path / "case7.nii.gz")
    (alone,) = viewer.open(tmp_path / "case7.nii.gz", plugin=PLUGIN)
    (shown,) = viewer.open(scan, plugin=PLUGIN)
    (laid,) = viewer.open(tmp_path / "case7.nii.gz", plugin=PLUGIN)
    for labels in (alone, laid):
        assert isinstance(labels, Labels)
        assert labels.data_to_world(brightest(labels)) == pytest.approx(shown.data_to_world(brightest(shown)), abs=1e-3)
    laid.save(str(tmp_path / "again.nii.gz"))
    assert_marks_the_spot(tmp_path / "again.nii.gz", scan)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_labels_drawn_over_our_image_are_saved_where_they_lie(viewer, scan, tmp_path, suffix):
    (image,) = viewer.open(scan, plugin=PLUGIN)
    viewer.add_image(np.zeros((5, 5, 5)), units="mm")
    drawn = viewer.add_labels(
        np.zeros(image.data.shape, "u1"), scale=image.scale, translate=image.translate, units="mm"
    )
    drawn.data[brightest(image)] = 1
    drawn.save(str(tmp_path / f"drawn{suffix}"))
    SimpleITK.WriteImage(SimpleITK.ReadImage(tmp_path / f"drawn{suffix}"), tmp_path / "read.nii")
    assert_marks_the_spot(tmp_path / "read.nii", scan)


def test_an_image_is_saved_as_it_came_but_never_over_its_file(viewer, scan, tmp_path):
    (image,) = viewer.open(scan, plugin=PLUGIN)
    image.save(str(tmp_path / "copy.nii"))
    assert np.array_equal(nibabel.load(tmp_path / "copy.nii").get_fdata(), nibabel.load(scan).get_fdata())
    with pytest.raises(OSError, match="not overwritten"):
        image.save(str(scan))


def test_another_readers_layer_is_placed_by_its_file(viewer, scan, tmp_path):
    with npe2.DynamicPlugin("other") as other:
        layer = [(nibabel.load(scan).get_fdata().T[::-1], {"scale": (-1.5, 2, -3)})]
        other.contribute.reader(id="other.read", title="Read", filename_patterns=["*.nii.gz"])(
            lambda path: lambda path: layer
        )
        (theirs,) = viewer.open(scan, plugin="other")
    drawn = viewer.add_labels(np.asarray(theirs.data) > 200, scale=theirs.scale)
    case = case_from_layers([theirs, drawn])
    ours = case_from_layers(viewer.open(scan, plugin=PLUGIN))
    assert case.grid.matches(ours.grid)
    assert np.array_equal(*case.channels.values(), *ours.channels.values())
    drawn.save(str(tmp_path / "drawn.nii.gz"))
    assert_marks_the_spot(tmp_path / "drawn.nii.gz", scan)


@pytest.mark.parametrize(
    "make",
    [
        lambda data: Image(data, scale=(3, 1, 2)),
        lambda data: Image(data, affine=np.diag([3.0, 1, 2, 1])),
        lambda data: Image(data[::-1, :, ::-1], scale=(-3, 1, -2), translate=(9, 0, 10)),
        lambda data: Image(dask.array.from_array(data, chunks=2), scale=(3, 1, 2)),
        lambda data: Image(data, scale=(3000, 1000, 2000), units="um"),
        lambda data: Image([data, data[::2, ::2, ::2]], scale=(3, 1, 2)),
    ],
    ids=["scale", "affine", "negative", "dask", "microns", "multiscale"],
)
def test_layers_of_other_readers_are_scans_and_results_lie_on_them(viewer, make):
    data = np.arange(120, dtype="f4").reshape(4, 5, 6)
    layer = viewer.add_layer(make(data))
    case = layers.show_case(viewer, case_from_layers([layer]), [layer])
    assert list(viewer.layers) == [layer]
    assert case.grid.spacing == pytest.approx((3, 1, 2))
    assert np.array_equal(*case.channels.values(), data)
    result = layers.put_labels(viewer, "result", Volume(data > 118, case.grid), "result")
    assert result.data_to_world(brightest(result)) == pytest.approx((9, 4, 10))


def test_ordinary_files_are_left_to_napari(viewer, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (9, 9, 3), "u1")
    Picture.fromarray(noise).save(tmp_path / "holiday.png")
    Picture.fromarray(noise[..., 0]).save(tmp_path / "slice.png")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("a")
    names = ["holiday.png", "notes", "notes/a.txt", "slice.png"]
    assert [get_reader(str(tmp_path / name)) is not None for name in names] == [False, False, False, True]
    viewer.add_labels(np.ones((2, 7, 5, 6), "u1")).save(str(tmp_path / "cells.tif"))
    assert tifffile.imread(tmp_path / "cells.tif").shape == (2, 7, 5, 6)


def test_the_manifest_lists_the_formats_that_have_geometry():
    patterns = npe2.PluginManifest.from_distribution(PLUGIN).contributions.readers[0].filename_patterns
    assert {suffix for suffix in FORMATS if not suffix.endswith(tuple(p[1:] for p in patterns))} == {
        ".jpg",
        ".jpeg",
        ".bmp",
    }


def test_a_dropped_dicom_folder_and_its_seg_line_up(viewer, real_data, tmp_path):
    folder = real_data / "abdomen-dicom" / "ircad17" / "ct"
    image = viewer.open(folder, plugin=PLUGIN)[0]
    bone = viewer.add_labels(image.data > 300, scale=image.scale, translate=image.translate, units=image.units)
    bone.save(str(tmp_path / "bone.dcm"))
    (again,) = viewer.open(tmp_path / "bone.dcm", plugin=PLUGIN)
    assert isinstance(again, Labels)
    assert np.array_equal(again.data, bone.data)


def test_a_bundled_sample_opens_and_a_real_one_asks_first(viewer, answer, notices):
    assert [type(layer) for layer in viewer.open_sample(PLUGIN, "brain-tumour")] == [Image, Image, Labels]
    assert "Synthetic" in notices[0]
    asked = []
    answer(lambda dialog: asked.append(dialog.findChild(Note).text()) or False)
    with pytest.raises(InputError, match="not downloaded"):
        viewer.open_sample(PLUGIN, "real-hippocampus")
    assert "CC BY-SA 4.0" in asked[0]
    assert "Simpson" in asked[0]


def test_building_the_segment_widget_loads_no_heavy_library():
    code = (
        "import sys, levelcrf.gui.segment.widget, levelcrf.gui.reader;"
        "print(*{'SimpleITK', 'sklearn', 'matplotlib', 'maxflow', 'levelcrf.scene'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
