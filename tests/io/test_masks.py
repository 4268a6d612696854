import time
from concurrent.futures import ThreadPoolExecutor

import highdicom
import imageio.v3 as iio
import nibabel
import nrrd
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Grid, Volume
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.dataset import load_dataset
from levelcrf.io.masks import mask_suffix, read_mask, write_mask
from levelcrf.models.structure import Structure
from tests.io import twins
from tests.io.twins import AXIAL, LABELS, LPS, OBLIQUE, POSES, SHAPE, VALUES, assert_in_place, nifti, reordered

GRID = Grid(SHAPE, OBLIQUE)
STRUCTURES = [Structure(name="Ödem", label=1, colour="#e69f00"), Structure(name="core", label=2, colour="#0072b2")]


def labelled_case(folder, kind, matrix):
    scan = {
        "nifti": lambda: nifti(folder / "scan.nii.gz", VALUES, matrix),
        "nrrd": lambda: twins.itk(folder / "scan.nrrd", VALUES, matrix),
        "dicom": lambda: twins.dicom(folder / "scan", twins.dicom_slices(VALUES, matrix)),
    }[kind]()
    return CaseFiles("a", {"ct": scan}, nifti(folder / "label.nii", LABELS, matrix)).load()


def export(path, case):
    write_mask(path, Volume(case.labels, case.grid).upright(), case.source, STRUCTURES)
    np.testing.assert_array_equal(read_mask(path, case.grid), case.labels)
    return path


@pytest.mark.parametrize(
    "stored",
    [
        reordered(LABELS, OBLIQUE),
        (LABELS.astype(np.float32), OBLIQUE),
        (np.where(LABELS, LABELS * 1.0001, np.nan), OBLIQUE),
        (LABELS[..., None], OBLIQUE),
        (LABELS, OBLIQUE + np.outer([1, 0, 0, 0], [0, 0.005, 0.01, 0])),
        (LABELS[2:12, 3:11, 1:5], OBLIQUE @ nibabel.affines.from_matvec(np.eye(3), [2, 3, 1])),
        (LABELS.repeat(3, axis=2), OBLIQUE @ nibabel.affines.from_matvec(np.diag([1, 1, 1 / 3]), [0, 0, -1 / 3])),
        (LABELS, None),
    ],
    ids=["reordered", "float", "nan", "trailing axis", "sheared", "cropped", "finer", "no geometry"],
)
def test_forms_of_a_mask(tmp_path, stored):
    labels = read_mask(nifti(tmp_path / "m.nii.gz", *stored), GRID)
    np.testing.assert_array_equal(labels, LABELS)
    assert labels.dtype == np.uint8


@pytest.mark.parametrize(
    "stored",
    [
        (LABELS, np.eye(4)),
        (LABELS, OBLIQUE @ nibabel.affines.from_matvec(np.eye(3), [2, 0, 0])),
        (LABELS, OBLIQUE @ np.diag([1, 1, 1 / 3, 1])),
        (LABELS[1:], OBLIQUE @ nibabel.affines.from_matvec(np.eye(3), [9, 0, 0])),
        (LABELS[1:], None),
    ],
    ids=["header lost", "shifted", "spacing lost", "half outside", "other shape"],
)
def test_a_mask_in_another_space_is_refused(tmp_path, stored):
    with pytest.raises(InputError, match=r"m\.nii: the mask is in another space"):
        read_mask(nifti(tmp_path / "m.nii", *stored), GRID)


def test_probabilities_are_no_mask(tmp_path):
    with pytest.raises(InputError, match=r"whole numbers.*0\.4"):
        read_mask(nifti(tmp_path / "m.nii", LABELS * 0.4, OBLIQUE), GRID)


def test_picture_masks_by_palette_or_in_one_colour(tmp_path):
    plane, path = LABELS[:, :, 1] + LABELS[:, :, 4], tmp_path / "m.png"
    grid = Grid.regular(plane.shape)
    picture = PIL.Image.fromarray(plane)
    picture.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    picture.save(path)
    np.testing.assert_array_equal(read_mask(path, grid)[0], plane)
    iio.imwrite(path, (plane > 0)[..., None] * np.array([255, 0, 0], np.uint8))
    np.testing.assert_array_equal(read_mask(path, grid)[0], plane > 0)
    picture.convert("RGB").save(path)
    with pytest.raises(InputError, match="several colours"):
        read_mask(path, grid)


@pytest.mark.parametrize("pose", POSES)
@pytest.mark.parametrize("kind", ["nifti", "nrrd", "dicom"])
def test_exports_lie_on_their_source_in_another_library(tmp_path, kind, pose):
    case = labelled_case(tmp_path, kind, POSES[pose])
    by_itk = sitk.ReadImage(export(tmp_path / "m.nii.gz", case))
    assert by_itk.GetSize() == SHAPE
    assert_in_place(sitk.GetArrayFromImage(by_itk).T, twins.itk_affine(by_itk), LABELS, POSES[pose])

    data, header = nrrd.read(str(export(tmp_path / "m.nrrd", case)))
    matrix = nibabel.affines.from_matvec(header["space directions"].T, header["space origin"])
    assert_in_place(data, LPS @ matrix, LABELS, POSES[pose])
    assert (header["Segment1_Name"], header["Segment1_LabelValue"]) == ("core", "2")

    with PIL.Image.open(export(tmp_path / "m.tif", case)) as stack:
        pages = [np.array(stack) for page in range(stack.n_frames) if stack.seek(page) is None]
        assert 1 / float(stack.tag_v2[282]) == pytest.approx(0.8)
    np.testing.assert_array_equal(pages, sitk.GetArrayFromImage(by_itk))


def test_nifti_keeps_both_of_its_sources_forms(tmp_path):
    scan = nibabel.Nifti1Image(VALUES + 0.5, OBLIQUE, dtype=np.int16)
    scan.set_qform(AXIAL, "scanner")
    scan.set_sform(OBLIQUE, "mni")
    scan.header["descrip"] = "Secret Name"
    scan.to_filename(tmp_path / "a.nii")
    (case,) = load_dataset(tmp_path / "a.nii")
    write_mask(tmp_path / "m.nii", Volume(LABELS, case.grid).upright(), case.source)
    mask = nibabel.load(tmp_path / "m.nii")
    np.testing.assert_equal(mask.get_qform(coded=True), scan.get_qform(coded=True))
    np.testing.assert_equal(mask.get_sform(coded=True), scan.get_sform(coded=True))
    np.testing.assert_array_equal(mask.dataobj, LABELS)
    assert b"Secret" not in (tmp_path / "m.nii").read_bytes()


TILTED = AXIAL + np.outer([0, 1, 0, 0], [0, 0, 1.1, 0])


@pytest.mark.parametrize("matrix", [*POSES.values(), TILTED], ids=[*POSES, "tilted"])
def test_dicom_seg_refers_to_the_right_slices(tmp_path, matrix):
    case = labelled_case(tmp_path, "dicom", matrix)
    seg = pydicom.dcmread(export(tmp_path / "m.dcm", case))
    slices = {dataset.SOPInstanceUID: dataset for dataset in map(pydicom.dcmread, case.source.files)}
    found = np.zeros_like(LABELS)
    # ITK decodes the frames, and the references alone say where each belongs.
    frames = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "m.dcm"))
    for frame, groups in zip(frames, seg.PerFrameFunctionalGroupsSequence, strict=True):
        source = slices[groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID]
        assert groups.PlanePositionSequence[0].ImagePositionPatient == source.ImagePositionPatient
        assert seg.FrameOfReferenceUID == source.FrameOfReferenceUID
        found[:, :, source.InstanceNumber - 1][frame.T > 0] = groups.SegmentIdentificationSequence[
            0
        ].ReferencedSegmentNumber
    np.testing.assert_array_equal(found, LABELS)
    assert [segment.SegmentLabel for segment in seg.SegmentSequence] == ["Ödem", "core"]
    colour = highdicom.color.CIELabColor.from_dicom_value(seg.SegmentSequence[1].RecommendedDisplayCIELabValue)
    assert colour.to_rgb(clip=True) == pytest.approx((0, 0x72, 0xB2), abs=1)


@pytest.mark.parametrize("slices", [[], [4], [1, 4]])
def test_dicom_seg_of_few_or_no_slices_reads_back(tmp_path, slices):
    case = labelled_case(tmp_path, "dicom", OBLIQUE)
    case.labels[np.setdiff1d(range(6), slices)] = 0
    export(tmp_path / "m.dcm", case)


def test_a_tilted_series_keeps_its_shear_in_nifti(tmp_path):
    mask = nibabel.load(export(tmp_path / "m.nii", labelled_case(tmp_path, "dicom", TILTED)))
    assert_in_place(mask.get_fdata(), mask.affine, LABELS, TILTED)
    assert mask.header["qform_code"] == 0


def test_pictures_get_pictures(tmp_path):
    iio.imwrite(tmp_path / "a.png", VALUES[:, :, 0].astype(np.uint8))
    (case,) = load_dataset(tmp_path / "a.png")
    assert mask_suffix(case.source) == ".png"
    write_mask(tmp_path / "m.png", Volume(LABELS[None, :, :, 4], case.grid), case.source)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "m.png")), LABELS[:, :, 4])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("scan.nii.gz", "own files"),
        ("label.nii", "own files"),
        ("m.png", "one slice"),
        ("m.dcm", "not read from DICOM"),
        ("m.xyz", "saved as one of"),
        ("label.nii/m.nrrd", "cannot be written"),
    ],
)
def test_a_refused_write_changes_nothing(tmp_path, name, cause):
    labelled_case(tmp_path, "nifti", AXIAL)
    (case,) = load_dataset(tmp_path, labels=False)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=cause):
        write_mask(tmp_path / name, Volume(LABELS * 0, case.grid), case.source)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_threads_take_turns_at_itk(tmp_path, monkeypatch):
    """Two threads in ITK at once crash the process now and then."""
    inside, most = [], []

    def watched(call):
        def slowly(*args, **options):
            inside.append(call)
            time.sleep(0.02)
            most.append(len(inside))
            inside.pop()
            return call(*args, **options)

        return slowly

    def round_trip(number):
        write_mask(tmp_path / f"{number}.nrrd", Volume(LABELS, GRID), None)
        return read_mask(tmp_path / f"{number}.nrrd", GRID)

    for name in ("WriteImage", "ImageFileReader", "GetImageFromArray"):
        monkeypatch.setattr(sitk, name, watched(getattr(sitk, name)))
    with ThreadPoolExecutor(3) as pool:
        assert all(np.array_equal(mask, LABELS) for mask in pool.map(round_trip, range(3)))
    assert set(most) == {1}
