import pickle
import shutil
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import JPEG2000Lossless, JPEGLSLossless, RLELossless

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Volume
from levelcrf.io.dataset import load_dataset
from levelcrf.io.formats.dicom import SeveralSeries
from levelcrf.io.images import read_image
from levelcrf.io.masks import write_mask
from tests.io.twins import AXIAL, OBLIQUE, POSES, VALUES, assert_in_place, dicom, dicom_slices, itk_affine, only

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
NIBABEL = Path(nibabel.__file__).parent / "nicom" / "tests" / "data"


@pytest.mark.parametrize("pose", POSES)
def test_series_with_shuffled_names_and_stray_files(tmp_path, pose):
    dicom(tmp_path, dicom_slices(VALUES, POSES[pose]))
    shutil.copy(tmp_path / "IM0", tmp_path / "IM0 copy")
    shutil.copy(SAMPLES / "test-SR.dcm", tmp_path)
    (tmp_path / "Thumbs.db").write_bytes(bytes(500))
    image = read_image(tmp_path)
    assert_in_place(*only(image), VALUES, POSES[pose])
    np.testing.assert_array_equal([pydicom.dcmread(file).pixel_array for file in image.files], only(image)[0])


def test_each_slice_has_its_own_rescale_and_padding_is_air(tmp_path):
    stored, slopes = VALUES.copy(), np.array([1, 1, 2, 0.5, 1, 1])
    stored[0] = -2000
    slices = dicom_slices(stored, RescaleIntercept=-100)
    for dataset, slope in zip(slices, slopes, strict=True):
        dataset.RescaleSlope = slope
        dataset.add_new("PixelPaddingValue", "SS", -2000)
    assert_in_place(*only(read_image(dicom(tmp_path, slices))), np.where(stored < 0, -1000, stored * slopes - 100))


@pytest.mark.parametrize("syntax", [RLELossless, JPEGLSLossless, JPEG2000Lossless])
def test_compression(tmp_path, syntax):
    values = np.tile(VALUES, (3, 3, 1))
    slices = dicom_slices(values)
    for dataset in slices:
        dataset.compress(syntax)
    assert_in_place(*only(read_image(dicom(tmp_path, slices))), values)


@pytest.mark.filterwarnings("ignore")
def test_enhanced_multi_frame_and_its_seg(tmp_path):
    blank = dict.fromkeys(
        ("PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime", "AccessionNumber"), ""
    )
    slices = dicom_slices(VALUES, OBLIQUE, ImageType=["ORIGINAL", "PRIMARY", "AXIAL"], SeriesNumber=1, **blank)
    for dataset in slices:
        dataset.RescaleSlope, dataset.RescaleIntercept = 1, -100
    uid = pydicom.uid.generate_uid
    enhanced = highdicom.legacy.LegacyConvertedEnhancedCTImage(slices[::-1], uid(), 2, uid(), 1)
    enhanced.save_as(tmp_path / "a.dcm")
    (case,) = load_dataset(tmp_path / "a.dcm")
    assert_in_place(*only(case), VALUES - 100, OBLIQUE)
    write_mask(tmp_path / "seg.dcm", Volume(only(case)[0] > 100, case.grid), case.source)
    seg = highdicom.seg.segread(tmp_path / "seg.dcm")
    frames = seg.get_pixels_by_source_frame(enhanced.SOPInstanceUID, range(1, 7), combine_segments=True)
    np.testing.assert_array_equal(frames, enhanced.pixel_array > 200)


def test_a_tilted_gantry_is_placed(tmp_path):
    tilted = AXIAL.copy()
    tilted[1, 2] = 1.1
    assert_in_place(*only(read_image(dicom(tmp_path, dicom_slices(VALUES, tilted)))), VALUES, tilted)


def test_repeats_of_the_slices_are_channels(tmp_path):
    first = dicom_slices(EchoNumbers=1)
    second = dicom_slices(VALUES * 2, EchoNumbers=2, SeriesInstanceUID=first[0].SeriesInstanceUID)
    image = read_image(dicom(tmp_path, second + first))
    assert_in_place(image.channels["1"], image.grid.affine, VALUES * 2)
    with pytest.raises(InputError, match="missing or repeated"):
        read_image(dicom(tmp_path / "short", first + second[1:]))


@pytest.mark.parametrize("fault", ["missing", "uneven"])
def test_gaps_are_never_stacked_as_even(tmp_path, fault):
    slices = dicom_slices()
    if fault == "missing":
        del slices[2]
    else:
        slices[-1].ImagePositionPatient[2] += 1.5
    with pytest.raises(InputError, match=r"missing or unevenly spaced.* 3 mm"):
        read_image(dicom(tmp_path, slices))


@pytest.mark.parametrize("keep", [0, 100, 200, 500, -50])
def test_a_truncated_last_slice_is_named(tmp_path, keep):
    last = read_image(dicom(tmp_path, dicom_slices())).files[-1]
    last.with_suffix(".dcm").write_bytes(last.read_bytes()[:keep])
    last.unlink()
    with pytest.raises(InputError, match=rf"{last.name}\.dcm: .*truncated"):
        read_image(tmp_path)


def test_several_series_are_listed_and_can_be_chosen(tmp_path):
    dicom(tmp_path, dicom_slices(SeriesNumber=3, SeriesDescription="AX T2 FLAIR"), "A")
    dicom(tmp_path, dicom_slices(VALUES * 2, SeriesNumber=10, SeriesDescription="T1 POST"), "B")
    with pytest.raises(SeveralSeries, match=r"AX T2 FLAIR.*T1 POST") as caught:
        load_dataset(tmp_path)[0]
    assert "secret" not in str(caught.value).lower()
    assert pickle.loads(pickle.dumps(caught.value)).series == ["3: AX T2 FLAIR", "10: T1 POST"]
    for choice in ("10: T1 POST", "10", "t1 post"):
        assert_in_place(*only(load_dataset(tmp_path, series=choice)[0]), VALUES * 2)
    assert list(load_dataset(tmp_path, series=["3", "10"])[0].channels) == ["ax t2 flair", "t1 post"]
    with pytest.raises(SeveralSeries, match="no series 'DWI'"):
        read_image(tmp_path, series="DWI")


@pytest.mark.parametrize(
    "name",
    [
        *("CT_small.dcm", "MR_small.dcm", "MR_small_implicit.dcm", "MR_small_bigendian.dcm", "MR_small_expb.dcm"),
        *("MR_small_RLE.dcm", "MR_small_jp2klossless.dcm", "MR_small_jpeg_ls_lossless.dcm", "MR_small_padded.dcm"),
        *("examples_overlay.dcm", "dicomdirtests/98892001/CT5N"),
    ],
)
@pytest.mark.filterwarnings("ignore:The pixel data is")
def test_pydicoms_samples_agree_with_itk(name):
    path = SAMPLES / name
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path)
    assert_in_place(*only(read_image(path)), sitk.GetArrayFromImage(theirs).T, itk_affine(theirs))


@pytest.mark.filterwarnings("ignore")
def test_nibabels_samples():
    from nibabel.nicom.dicomwrappers import wrapper_from_file

    path = NIBABEL / "philips_mprage.dcm.gz"
    theirs, ours = wrapper_from_file(path), read_image(path)
    expected = np.diag([-1, -1, 1, 1]) @ theirs.affine[:, [2, 0, 1, 3]]
    assert ours.grid.upright().matches(type(ours.grid)((176, 256, 256), expected).upright())
    with pytest.raises(InputError, match="mosaic"):
        read_image(NIBABEL / "0.dcm")
