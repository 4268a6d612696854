import gzip
import subprocess
import sys
from pathlib import Path

import imageio.v3 as iio
import nibabel
import nrrd
import numpy as np
import pytest
import tifffile

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Grid, Volume
from levelcrf.io.images import read_image, write_image
from tests.io.twins import AXIAL, OBLIQUE, POSES, VALUES, assert_in_place, itk, nifti, only, reordered

STACK = VALUES.T.astype(np.uint8)


@pytest.mark.parametrize("pose", POSES)
@pytest.mark.parametrize("name", ["a.nii", "A.NII.GZ", "a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_volumes_lie_where_they_were_saved(tmp_path, name, pose):
    write = nifti if "nii" in name.lower() else itk
    image = read_image(write(tmp_path / name, *reordered(VALUES, POSES[pose])))
    assert_in_place(*only(image), VALUES, POSES[pose])
    assert only(image)[0].dtype == np.int16


def test_nifti_2_and_a_sheared_sform(tmp_path):
    sheared = OBLIQUE + np.outer([1, 0, 0, 0], [0, 0.01, 0.02, 0])
    image = read_image(nifti(tmp_path / "a.nii", VALUES, sheared, nibabel.Nifti2Image))
    assert_in_place(*only(image), VALUES, sheared)


def test_nifti_in_metres_with_scaled_big_endian_values(tmp_path):
    image = nibabel.Nifti1Image(VALUES + 0.5, np.diag([1e-3, 1e-3, 1e-3, 1]) @ AXIAL, nibabel.Nifti1Header(None, ">"))
    image.set_data_dtype(">i2")
    image.header.set_xyzt_units("meter")
    image.to_filename(tmp_path / "a.nii")
    assert_in_place(*only(read_image(tmp_path / "a.nii")), VALUES + 0.5)


@pytest.mark.parametrize("tail", [(4,), (1, 4)])
def test_channels_on_the_last_axis(tmp_path, tail):
    data = np.stack([VALUES + step for step in range(4)], axis=-1).reshape(*VALUES.shape, *tail)
    channels = read_image(nifti(tmp_path / "a.nii.gz", data)).channels
    assert list(channels) == ["0", "1", "2", "3"]
    np.testing.assert_array_equal(channels["2"], VALUES + 2)


def test_nan_outside_the_body_becomes_background(tmp_path):
    image = read_image(nifti(tmp_path / "a.nii", np.where(VALUES > 50, VALUES, np.nan)))
    np.testing.assert_array_equal(only(image)[0], VALUES * (VALUES > 50))
    with pytest.raises(InputError, match=r"b\.nii.*only NaN"):
        read_image(nifti(tmp_path / "b.nii", np.full((3, 3, 3), np.nan)))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_grey_saved_as_colour_is_one_channel(tmp_path, name):
    iio.imwrite(tmp_path / name, np.dstack([STACK[0]] * 3 + [np.full_like(STACK[0], 255)]))
    np.testing.assert_array_equal(only(read_image(tmp_path / name))[0], STACK[:1])


def test_sixteen_bit_png_keeps_its_values(tmp_path):
    iio.imwrite(tmp_path / "a.png", STACK[0].astype(np.uint16) * 200)
    np.testing.assert_array_equal(only(read_image(tmp_path / "a.png"))[0][0], STACK[0] * 200.0)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (1 / 0.8, 1 / 0.9), "metadata": {"axes": "ZYX", "unit": "mm", "spacing": 3}},
        {"imagej": True, "resolution": (1 / 800, 1 / 900), "metadata": {"axes": "ZYX", "unit": "um", "spacing": 3e3}},
        {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": 800, "PhysicalSizeY": 900, "PhysicalSizeZ": 3e3}},
    ],
)
def test_tiff_with_its_voxel_size(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", STACK, compression="lzw", **options)
    image = read_image(tmp_path / "a.tif", spacing=(9, 9, 9))
    np.testing.assert_array_equal(only(image)[0], STACK)
    assert image.grid.spacing == pytest.approx((3, 0.9, 0.8))


def test_tiff_written_a_page_at_a_time_or_with_channels(tmp_path):
    for page in STACK:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    np.testing.assert_array_equal(only(read_image(tmp_path / "a.tif"))[0], STACK)
    tifffile.imwrite(tmp_path / "b.tif", np.stack([STACK, STACK // 2], 1), imagej=True, metadata={"axes": "ZCYX"})
    np.testing.assert_array_equal(read_image(tmp_path / "b.tif").channels["1"], STACK // 2)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.nii", "a.nrrd"])
def test_no_spacing_means_pixels_until_the_user_gives_one(tmp_path, name):
    path = tmp_path / name
    {
        "a.png": lambda: iio.imwrite(path, STACK[0], dpi=(96, 96)),
        "a.tif": lambda: tifffile.imwrite(path, STACK, resolution=(72, 72), resolutionunit="inch"),
        "a.nii": lambda: nifti(path, VALUES, None),
        "a.nrrd": lambda: nrrd.write(str(path), VALUES),
    }[name]()
    image = read_image(path)
    assert not image.grid.measured
    assert "pixels" in image.notes[0]
    given = read_image(path, spacing=(3, 0.9, 0.8))
    assert given.grid.measured
    assert not given.notes
    assert given.grid.upright().spacing == pytest.approx((3, 0.9, 0.8))
    with pytest.raises(InputError, match="positive"):
        read_image(path, spacing=(3, 0, 1))


def test_slice_folder_in_number_order_with_colours_as_channels(tmp_path):
    colours = np.stack([STACK, STACK // 2, STACK // 3], axis=-1)
    colours[0] = 0  # this slice looks grey
    for number, picture in enumerate(colours, 8):
        iio.imwrite(tmp_path / f"scan1_{number}.png", picture)
    (tmp_path / "._scan1_8.png").write_bytes(b"x")
    channels = read_image(tmp_path).channels
    np.testing.assert_array_equal(np.stack([channels[name] for name in ("red", "green", "blue")], -1), colours)
    (tmp_path / "scan1_10.png").unlink()
    with pytest.raises(InputError, match=r"missing between scan1_9\.png and scan1_11\.png"):
        read_image(tmp_path)


@pytest.mark.parametrize("share", [0, 0.1, 0.7])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.tif", "imagej.tif", "plain.tif", "a.png"])
def test_a_truncated_file_is_named(tmp_path, name, share):
    path = tmp_path / name
    if name.endswith("tif"):
        tifffile.imwrite(path, STACK, imagej=name == "imagej.tif", metadata=None if name == "plain.tif" else {})
    elif name.endswith("png"):
        iio.imwrite(path, STACK[0])
    else:
        (nifti if "nii" in name else itk)(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}: .*truncated"):
        read_image(path)


def test_a_tiff_cut_between_pages_is_not_taken_for_a_shorter_stack(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK, compression="zlib", metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        cut = tiff.pages[4].offset
    (tmp_path / "a.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:cut])
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / "a.tif")


def test_damage_inside_a_gzip_is_noticed(tmp_path):
    packed = bytearray(gzip.compress(nifti(tmp_path / "a.nii", np.tile(VALUES, (4, 4, 4))).read_bytes(), 0))
    packed[-500] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(packed)
    with pytest.raises(InputError, match="damaged"):
        read_image(tmp_path / "a.nii.gz")


def test_a_huge_scan_is_refused_from_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((4000, 4000, 4000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 4000 4000 4000\nendian: little\nencoding: raw\n\n"
    )
    for name in ("a.nii", "a.nrrd"):
        with pytest.raises(InputError, match=f"{name}: .*4000 x 4000 x 4000 is over the size limit"):
            read_image(tmp_path / name)


@pytest.mark.parametrize(
    "name",
    [
        *("anatomical.nii", "functional.nii", "example4d.nii.gz", "example_nifti2.nii.gz", "standard.nii.gz"),
        *("reoriented_anat_moved.nii", "resampled_anat_moved.nii", "test.mgz", "tiny.mnc", "scaled+tlrc.HEAD"),
        "phantom_EPI_asc_CLEAR_2_1.PAR",
    ],
)
def test_nibabels_samples(name):
    path = Path(nibabel.__file__).parent / "tests" / "data" / name
    theirs, ours = nibabel.load(path), read_image(path)
    expected = theirs.get_fdata().reshape(*theirs.shape[:3], -1)[..., -1]
    known = np.isfinite(expected)
    np.testing.assert_allclose(list(ours.channels.values())[-1][known], expected[known], rtol=1e-6)
    np.testing.assert_allclose(ours.grid.affine, theirs.affine)


@pytest.mark.parametrize("kind", [bool, np.int64, np.float32])
def test_write_image(tmp_path, kind):
    write_image(tmp_path / "a.nii.gz", Volume(VALUES.astype(kind), Grid(VALUES.shape, OBLIQUE)))
    saved = nibabel.load(tmp_path / "a.nii.gz")
    assert_in_place(saved.get_fdata(), saved.affine, VALUES.astype(kind), OBLIQUE)


def test_nifti_needs_no_heavy_library(tmp_path):
    script = (
        "import sys, levelcrf; levelcrf.load_dataset(sys.argv[1])[0];"
        "sys.exit(' '.join({'SimpleITK', 'highdicom', 'tifffile'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", script, nifti(tmp_path / "a.nii.gz").parent], check=True)
