"""DICOM tags that change what a value or a position means, and masks that are paired with DICOM slices."""

import highdicom
import nrrd
import numpy as np
import PIL.Image
import pytest
import tifffile
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Grid, Volume
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.formats.dicom import patient_id
from levelcrf.io.images import read_image
from levelcrf.io.masks import read_labels, read_mask, segment_names, write_mask
from levelcrf.models.structure import Structure
from tests.io.twins import AXIAL, LABELS, VALUES, affine, dicom, dicom_slices, nifti, only

STORED = VALUES.astype(np.uint16)
HU = {"RescaleSlope": 1, "RescaleIntercept": -100}
UNPLACED = {"ImageOrientationPatient": None, "PixelSpacing": None, "SliceThickness": None}
HEAD_FIRST = affine((-0.8, -0.9, -3.0))


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def read(folder, data=STORED, **tags):
    return read_image(dicom(folder, dicom_slices(data, **tags)))


def scan(folder, slices):
    return CaseFiles("a", {"ct": dicom(folder, slices)}).load()


def lookup_table():
    table = item(ModalityLUTType="US")
    table.add_new("LUTDescriptor", "US", [200, 10, 16])
    table.add_new("LUTData", "US", [n * n for n in range(200)])
    return table


MAPPING = item(RealWorldValueSlope=0.25, RealWorldValueIntercept=3.0)
INVERTED = VALUES.max() + VALUES.min() - VALUES


@pytest.mark.parametrize(
    ("tags", "real"),
    [
        ({"ModalityLUTSequence": [lookup_table()]}, (STORED.clip(10, 209) - 10) ** 2),
        ({"Modality": "MR", "RealWorldValueMappingSequence": [MAPPING], **HU}, VALUES / 4 + 3),
        ({"RealWorldValueMappingSequence": [MAPPING], **HU}, VALUES - 100),
        ({"Modality": "RTDOSE", "DoseGridScaling": 0.5}, VALUES / 2),
        ({"PresentationLUTShape": "INVERSE"}, INVERTED),
        ({"PresentationLUTShape": "INVERSE", "PhotometricInterpretation": "MONOCHROME1"}, INVERTED),
        ({"PhotometricInterpretation": "MONOCHROME1", **HU}, VALUES - 100),
    ],
)
def test_real_values(tmp_path, tags, real):
    np.testing.assert_array_equal(only(read(tmp_path, **tags))[0], real.T)


def test_float_pixels_with_padding(tmp_path):
    slices = dicom_slices(VALUES, Modality="MR", BitsAllocated=32, FloatPixelPaddingValue=-9.0)
    for dataset, plane in zip(slices, np.where(VALUES > 50, VALUES / 4, -9).T, strict=True):
        del dataset.PixelData, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation
        dataset.FloatPixelData = plane.astype("<f4").tobytes()
    np.testing.assert_array_equal(only(read_image(dicom(tmp_path, slices)))[0], (VALUES / 4 * (VALUES > 50)).T)


def test_palette_colour(tmp_path):
    tags = {"PhotometricInterpretation": "PALETTE COLOR"}
    slices = dicom_slices(VALUES.astype(np.uint8), **tags)
    tables = {"Red": np.arange(256), "Green": 255 - np.arange(256), "Blue": np.arange(256) // 2}
    for dataset in slices:
        for name, table in tables.items():
            dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
            dataset.add_new(f"{name}PaletteColorLookupTableData", "OW", (table * 257).astype("<u2").tobytes())
    channels = read_image(dicom(tmp_path, slices)).channels
    for name, table in tables.items():
        np.testing.assert_array_equal(channels[name.lower()], table[VALUES.T])


def test_ybr_is_read_as_rgb(tmp_path):
    rgb = PIL.Image.fromarray(VALUES[:, :, :3].astype(np.uint8))
    (dataset,) = dicom_slices(VALUES[:, :, :1])
    dataset.set_pixel_data(np.array(rgb.convert("YCbCr")), "YBR_FULL", 8)
    channels = read_image(dicom(tmp_path, [dataset])).channels
    np.testing.assert_allclose(np.stack(list(channels.values()), -1)[0], VALUES[:, :, :3], atol=3)


@pytest.mark.parametrize(
    ("tags", "modality", "hounsfield"),
    [
        (HU, "ct", True),
        (HU | {"RescaleType": "HU"}, "ct", True),
        ({}, "ct", False),
        (HU | {"RescaleType": "MGML"}, "ct", False),
        (HU | {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "ct", False),
        (HU | {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "EFF_ATOMIC_NUM"]}, "ct", False),
        (HU | {"Modality": "MR"}, "mr", False),
    ],
)
def test_hounsfield_units_only_where_certain(tmp_path, tags, modality, hounsfield):
    image = read(tmp_path, **tags)
    assert (image.modality, image.hounsfield) == (modality, hounsfield)


REGION = item(PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.02, PhysicalDeltaY=0.03)


@pytest.mark.parametrize(
    ("tags", "spacing", "measured"),
    [
        ({"ImagerPixelSpacing": [0.3, 0.2]}, (0.3, 0.2), True),
        ({"ImagerPixelSpacing": [0.6, 0.4], "EstimatedRadiographicMagnificationFactor": 2}, (0.3, 0.2), True),
        ({"ImagerPixelSpacing": [0.6, 0.4], "PixelSpacing": [0.3, 0.2]}, (0.3, 0.2), True),
        ({"NominalScannedPixelSpacing": [0.3, 0.2]}, (0.3, 0.2), True),
        ({"SequenceOfUltrasoundRegions": [REGION, item(PhysicalUnitsXDirection=4)]}, (0.3, 0.2), True),
        ({"PixelAspectRatio": [3, 2]}, (1.5, 1), False),
    ],
)
def test_the_places_that_hold_a_spacing(tmp_path, tags, spacing, measured):
    grid = read(tmp_path, STORED[:, :, :1], **UNPLACED | tags).grid
    assert (grid.spacing[1:], grid.measured) == (pytest.approx(spacing), measured)


@pytest.mark.parametrize(
    ("letters", "turn"),
    [("LF", np.asarray), ("RF", np.fliplr), ("LH", np.flipud), ("FL", np.transpose), ("HL", lambda x: x.T[::-1])],
)
def test_patient_orientation(tmp_path, letters, turn):
    image = read(tmp_path, STORED[:, :, :1], **UNPLACED, PatientOrientation=list(letters))
    np.testing.assert_array_equal(Volume(only(image)[0], image.grid).upright().data[0], turn(STORED[:, :, 0].T))


def test_patients(tmp_path):
    def patient(name, **tags):
        return patient_id(dicom(tmp_path / name, dicom_slices(**tags)))

    assert patient("a") == patient("b") != patient("c", IssuerOfPatientID="elsewhere")
    assert patient("d", PatientID="Anonymous") == "Secret^Name"
    assert patient("e", PatientID="000", PatientName="Anon^Anon") == patient_id(nifti(tmp_path / "a.nii")) == ""


def named_series(folder, names, instances=range(1, 7)):
    folder.mkdir()
    for dataset, name, number in zip(dicom_slices(VALUES, HEAD_FIRST), names, instances, strict=True):
        dataset.InstanceNumber = number
        dataset.save_as(folder / f"{name}.dcm", enforce_file_format=True)
    return CaseFiles("a", {"ct": folder}).load()


def picture_masks(folder, names):
    folder.mkdir()
    for name, plane in zip(names, VALUES.T > 99, strict=True):
        PIL.Image.fromarray(np.uint8(plane)).save(folder / f"{name}.png")
    return folder


SHUFFLED = [3, 1, 6, 2, 5, 4]


@pytest.mark.parametrize(
    ("slices", "masks"),
    [
        ([f"IM{n}" for n in SHUFFLED], [f"IM{n}_mask" for n in SHUFFLED]),
        ([f"IM{n}" for n in range(1, 7)], [f"liver_GT_{n}" for n in range(6)]),
        (list("fbadce"), range(1, 7)),
        ([f"IM{n + 20}" for n in SHUFFLED], range(1, 7)),
    ],
    ids=["same names", "counted from zero", "instance numbers", "other numbers in the names"],
)
def test_picture_masks_find_their_slices(tmp_path, slices, masks):
    case = named_series(tmp_path / "ct", slices)
    labels = read_mask(picture_masks(tmp_path / "m", masks), case.grid, case.source)
    np.testing.assert_array_equal(labels, only(case)[0] > 99)


def test_masks_are_refused_where_the_orders_disagree(tmp_path):
    case = named_series(tmp_path / "ct", [f"IM{n}" for n in SHUFFLED])
    tifffile.imwrite(tmp_path / "m.tif", LABELS.T)
    for path in (picture_masks(tmp_path / "m", range(1, 7)), tmp_path / "m.tif"):
        with pytest.raises(InputError, match="different orders"):
            read_mask(path, case.grid, case.source)
    write_mask(tmp_path / "own.tif", Volume(LABELS.T, case.grid), case.source)
    np.testing.assert_array_equal(read_mask(tmp_path / "own.tif", case.grid, case.source), LABELS.T)
    feet_first = scan(tmp_path / "up", dicom_slices(VALUES, AXIAL))
    np.testing.assert_array_equal(read_mask(tmp_path / "m.tif", feet_first.grid, feet_first.source), LABELS.T)


BLANK = dict.fromkeys(("PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime", "AccessionNumber"), "")


def seg(path, slices, *boxes):
    masks = np.zeros((*VALUES.T.shape, len(boxes)), bool)
    tissue, about = Code("85756007", "SCT", "Tissue"), []
    for index, box in enumerate(boxes):
        masks[(*box, index)] = True
        about.append(highdicom.seg.SegmentDescription(index + 1, f"part {index + 1}", tissue, tissue, "MANUAL"))
    maker = ("maker", "model", "1", "1")
    highdicom.seg.Segmentation(slices, masks, "BINARY", about, generate_uid(), 5, generate_uid(), 1, *maker).save_as(
        path
    )
    return path


CORE, WHOLE, ASTRIDE = np.s_[2:3, 4:6, 4:7], np.s_[1:5, 2:9, 2:9], np.s_[2:3, 8:10, 4:7]


@pytest.mark.parametrize(
    ("boxes", "sizes", "shared"),
    [((CORE, WHOLE), [6, 190], 6), ((WHOLE, CORE), [190, 6], 6), ((ASTRIDE, WHOLE), [6, 193], 3)],
)
def test_the_smaller_segment_survives_an_overlap(tmp_path, boxes, sizes, shared):
    case = scan(tmp_path / "ct", slices := dicom_slices(**BLANK))
    labels, (note,) = read_labels(seg(tmp_path / "m.dcm", slices, *boxes), case.grid, case.source)
    assert np.bincount(labels.ravel())[1:].tolist() == sizes
    assert f"{shared} shared voxels" in note
    assert segment_names(tmp_path / "m.dcm") == {1: "part 1", 2: "part 2"}


def test_a_seg_beside_a_series_is_not_read_as_the_scan(tmp_path):
    dicom(tmp_path / "ct", slices := dicom_slices(**BLANK))
    seg(tmp_path / "m.dcm", slices, CORE)
    with pytest.raises(InputError, match=r"the segmentation m\.dcm"):
        read_image(tmp_path)


def test_a_segment_that_would_vanish_is_refused(tmp_path):
    case = scan(tmp_path / "ct", slices := dicom_slices(**BLANK))
    with pytest.raises(InputError, match="cover all of segment"):
        read_mask(seg(tmp_path / "m.dcm", slices, CORE, CORE), case.grid, case.source)


@pytest.mark.parametrize(("tags", "cause"), [({"PatientID": "secret-2"}, "patient"), ({}, "frame of reference")])
def test_a_seg_of_another_scan_is_refused(tmp_path, tags, cause):
    case = scan(tmp_path / "ct", dicom_slices(**BLANK))
    with pytest.raises(InputError, match=f"of another {cause}") as caught:
        read_mask(seg(tmp_path / "m.dcm", dicom_slices(**BLANK, **tags), CORE), case.grid, case.source)
    assert "secret" not in str(caught.value).lower()


def test_slicers_names_are_read_and_its_layers_refused(tmp_path):
    grid, path = Grid(LABELS.shape, AXIAL), tmp_path / "m.seg.nrrd"
    write_mask(path, Volume(LABELS, grid), None, [Structure(name="Ödem: links", label=2, colour="#e69f00")])
    assert segment_names(path) == {2: "Ödem: links"}
    nrrd.write(
        str(path), np.stack([np.uint8(LABELS > 0)] * 3), {"kinds": ["list", *["domain"] * 3], "Segment0_ID": "a"}
    )
    with pytest.raises(InputError, match="overlap without nesting"):
        read_mask(path, grid)
