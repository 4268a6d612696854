"""Masks lie on their source in nibabel and in ITK, and are written whole or not at all."""

import signal
from functools import partial

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Volume
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.images import read_image
from levelcrf.io.masks import mask_suffix, read_mask, write_mask
from tests.io.twins import (
    AXIAL,
    LABELS,
    LPS,
    OBLIQUE,
    VALUES,
    assert_in_place,
    dicom,
    dicom_slices,
    itk,
    itk_affine,
    nifti,
    only,
)

GIVEN = (3, 0.9, 0.8)


def analyze(path):
    nibabel.AnalyzeImage(VALUES, AXIAL).to_filename(path)


def no_forms(path):
    image = nibabel.Nifti1Image(VALUES, None)
    image.header.set_zooms((0.8, 0.9, 3))
    image.to_filename(path)


def two_forms(path, qform=OBLIQUE):
    image = nibabel.Nifti1Image(VALUES, AXIAL)
    image.set_qform(qform, "scanner")
    image.set_sform(AXIAL, "mni")
    image.to_filename(path)


def microns(path):
    nrrd.write(
        str(path), VALUES, {"space": "LPS", "space directions": np.diag([800, 900, 3e3]), "space units": ["um"] * 3}
    )


def bare_metaimage(path):
    header = "ObjectType = Image\nNDims = 3\nDimSize = 14 12 6\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    path.write_bytes(header.encode() + VALUES.T.astype("<i2").tobytes())


MIRRORED = AXIAL @ nibabel.affines.from_matvec(np.diag([-1, 1, 1]), [13, 0, 0])
ODD = {
    "analyze.hdr": analyze,
    "no forms.nii": no_forms,
    "two forms.nii": two_forms,
    "mirrored forms.nii": partial(two_forms, qform=MIRRORED),
    "microns.nrrd": microns,
}
PLACEHOLDERS = {
    "identity.nii": partial(nifti, matrix=np.eye(4)),
    "bare.nii": partial(nifti, matrix=None),
    "in plane.nii": partial(nifti, matrix=np.diag([0.8, 0.9, 1, 1])),
    "identity.nrrd": partial(itk, matrix=LPS),
    "identity.mha": partial(itk, matrix=LPS),
    "bare.mha": bare_metaimage,
}


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
@pytest.mark.parametrize("name", ODD | PLACEHOLDERS)
def test_masks_lie_on_the_source_file(tmp_path, name, suffix):
    scan, path = tmp_path / name, tmp_path / f"m{suffix}"
    (ODD | PLACEHOLDERS)[name](scan)
    case = CaseFiles("a", {"ct": scan}, spacing=GIVEN if name in PLACEHOLDERS else None).load()
    assert case.grid.upright().spacing == pytest.approx(GIVEN)
    write_mask(path, Volume(only(case)[0] > 99, case.grid).upright(), case.source)
    theirs, mask = sitk.ReadImage(scan), sitk.ReadImage(path)
    assert_in_place(
        sitk.GetArrayFromImage(mask).T, itk_affine(mask), sitk.GetArrayFromImage(theirs).T > 99, itk_affine(theirs)
    )
    if suffix == ".nii.gz" and case.source.format == "nifti":
        assert_in_place(
            nibabel.load(path).get_fdata(), nibabel.load(path).affine, VALUES > 99, nibabel.load(scan).affine
        )
    np.testing.assert_array_equal(read_mask(path, case.grid, case.source), only(case)[0] > 99)


def test_a_cropped_mask_takes_the_spacing_given_for_its_scan(tmp_path):
    label = nifti(tmp_path / "m.nii", LABELS[2:12, 3:11, 1:5], nibabel.affines.from_matvec(np.eye(3), [2, 3, 1]))
    case = CaseFiles("a", {"ct": nifti(tmp_path / "a.nii", VALUES, np.eye(4))}, label, spacing=GIVEN).load()
    np.testing.assert_array_equal(case.labels, LABELS)


def test_a_real_spacing_is_kept_with_a_note(tmp_path):
    image = read_image(nifti(tmp_path / "a.nii"), spacing=(5, 5, 5))
    np.testing.assert_allclose(image.grid.affine, AXIAL, rtol=1e-6)
    assert "3 x 0.9 x 0.8 mm, so 5 x 5 x 5 mm is not used" in image.notes[0]
    assert not read_image(tmp_path / "a.nii", spacing=GIVEN).notes


def test_a_nominal_spacing_gives_way(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VALUES[:, :, 0], resolution=(254, 254), resolutionunit="inch")
    tifffile.imwrite(
        tmp_path / "b.tif", VALUES.T, imagej=True, resolution=(2, 2), metadata={"axes": "ZYX", "unit": "mm"}
    )
    for name in ("a.tif", "b.tif"):
        assert read_image(tmp_path / name, spacing=GIVEN).grid.spacing == pytest.approx(GIVEN)


def test_a_metaimage_with_no_spacing_is_in_pixels(tmp_path):
    bare_metaimage(tmp_path / "a.mha")
    assert not read_image(tmp_path / "a.mha").grid.measured


@pytest.mark.parametrize(("slide", "suffix"), [(0.012, ".nii.gz"), (1.1, ".nrrd")], ids=["rounded", "tilted"])
def test_the_default_mask_of_a_sheared_series_opens_in_itk(tmp_path, slide, suffix):
    sheared = OBLIQUE + slide * np.outer(OBLIQUE[:, 1], [0, 0, 1, 0])
    case = CaseFiles("a", {"ct": dicom(tmp_path / "ct", dicom_slices(VALUES, sheared))}).load()
    assert mask_suffix(case.source) == suffix
    write_mask(tmp_path / f"m{suffix}", Volume(LABELS.T, case.grid), case.source)
    mask = sitk.ReadImage(tmp_path / f"m{suffix}")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(mask), LABELS.T)
    corner = [13, 11, 5, 1]
    np.testing.assert_allclose(itk_affine(mask) @ corner, sheared @ corner, atol=0.1)


@pytest.mark.parametrize("room", [0, 100, -9, -1])
@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd", ".tif", ".png", ".dcm"])
def test_a_short_write_is_reported_and_the_old_file_stays(tmp_path, suffix, room):
    resource = pytest.importorskip("resource")
    values = VALUES[:, :, :1] if suffix == ".png" else VALUES
    case = CaseFiles("a", {"ct": dicom(tmp_path / "ct", dicom_slices(values))}).load()
    path, mask = tmp_path / "out" / f"m{suffix}", Volume(only(case)[0] > 99, case.grid)
    write_mask(path, mask, case.source)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    slack = 40 if suffix == ".dcm" and room < 0 else 0  # new UIDs differ in length
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room % len(before) - slack, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot be written"):
            write_mask(path, mask, case.source)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]
