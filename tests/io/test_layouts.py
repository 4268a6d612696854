import json
import pickle

import imageio.v3 as iio
import nibabel
import numpy as np
import pytest

from levelcrf.core.errors import InputError
from levelcrf.io.dataset import case_from_files, load_dataset
from levelcrf.io.formats.common import receipt_path
from tests.io import twins
from tests.io.twins import AXIAL, LABELS, VALUES, assert_in_place, nifti, reordered


def lay_out(root, names):
    """Make each file, or a DICOM series for a name that ends in a slash."""
    for name in names:
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            twins.dicom(path, twins.dicom_slices(LABELS))
        elif name.endswith(".png"):
            iio.imwrite(path, LABELS[:, :, 1])
        elif name.endswith((".nii", ".gz")) and not path.name.startswith("."):
            nifti(path, LABELS)
        else:
            path.write_text("stray")
    return root


def summary(dataset):
    """`name:channel+channel`, with a star if it has labels."""
    return " ".join(f"{case.name}:{'+'.join(case.channels)}{'*' * (case.labels is not None)}" for case in dataset)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("A/flair.nii A/t1.nii A/label.nii B/t1.nii B/flair.nii", "A:flair+t1* B:flair+t1"),
        ("Case1/Case1_FLAIR.nii.gz Case1/case1-T1.nii.gz Case1/Case1-Seg.nii.gz", "Case1:flair+t1*"),
        ("x/Brats-007-t2f.nii x/Brats-007-t1c.nii x/Brats-007-seg.nii", "x:t1c+t2f*"),
        ("seg1/seg1_ct.nii seg1/seg1_mask.nii", "seg1:ct*"),
        ("A/A.nii A/A_mask.nii B/B.nii", "A:a* B:b"),
        ("A/red.nii A/far.nii A/seg.nii A/brain_mask.nii", "A:far+red*"),
        ("A/ct.nii A/.DS_Store A/._ct.nii A/Thumbs.db A/notes.txt A/view.png docs/plot.png a.png b.txt", "A:ct"),
        ("A/flair/ A/t1/ A/label/ B/flair/ B/t1.nii B/mask.nii", "A:flair+t1* B:flair+t1*"),
        ("anna/ bob/", "anna:image bob:image"),
        ("A/ A/label.nii", "A:image*"),
        ("A/t1.png A/t2.png A/mask.png B/image.png", "A:t1+t2* B:image"),
        ("A/image/1.png A/image/2.png A/label/1_mask.png A/label/2_mask.png", "A:image*"),
        ("A/s_1.png A/s_2.png A/s_1_mask.png A/s_2_mask.png", "A:image*"),
        ("flair.nii t1ce.nii", "é 1:flair+t1ce"),
        ("flair.nii", "é 1:flair"),
        ("ct/ label/", "é 1:ct*"),
        ("3_t1.nii 5_flair.nii", "é 1:3_t1+5_flair"),
        ("ct_1.nii ct_2.nii", "ct_1:image ct_2:image"),
        ("p1-4.png p1-9.png p2-4.png", "p1-4:image p1-9:image p2-4:image"),
        ("anna_ct.nii bob_mri.nii", "anna_ct:image bob_mri:image"),
        ("a_t1.nii a_t2.nii a_seg.nii b_t1.nii b_t2.nii b_seg.nii", "a:t1+t2* b:t1+t2*"),
        ("images/a.nii images/b.nii.gz labels/a.nii.gz labels/c.nii", "a:image* b:image"),
        ("images/x.dcm.png images/y.dcm.png", "x.dcm:image y.dcm:image"),
        ("Images/img1.png Images/img2.png Masks/label1.png Masks/label2.png", "img1:image* img2:image*"),
        ("image/a.nii image/b.nii label/a.nii label/b_seg.nii", "a:image* b:image*"),
        ("images/s_0000.png images/s_0001.png labels/s_0000.png", "s_0000:image* s_0001:image"),
        ("imagesTr/a_0000.nii imagesTr/a_0001.nii labelsTr/a.nii imagesTs/b_0000.nii", "a:0+1*"),
        ("test/A/ct.nii train/A/ct.nii train/B/ct.nii", "test_A:ct train_A:ct B:ct"),
        ("images/a.nii images/a.nii.gz", "a:image a_2:image"),
    ],
)
def test_layouts(tmp_path, names, expected):
    assert summary(load_dataset(lay_out(tmp_path / "é 1", names.split()))) == expected


def test_clinic_names_are_kept_whole(tmp_path):
    lay_out(tmp_path, ["A/AX T2 FLAIR/", "A/AX T1 POST/"])
    assert summary(load_dataset(tmp_path / "A")) == "A:ax t1 post+ax t2 flair"


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("A/ct.nii A/seg.nii A/mask.nii", r"mask\.nii: both this and seg\.nii.*--label-file"),
        ("A/ct.nii A/ct.nii.gz", "both the channel ct"),
        ("A/label.nii", "no image"),
    ],
)
def test_a_bad_case_fails_alone(tmp_path, names, cause):
    dataset = load_dataset(lay_out(tmp_path, [*names.split(), "B/ct.nii"]))
    assert dataset[1].name == "B"
    with pytest.raises(InputError, match=cause):
        dataset[0]


def test_nothing_to_read(tmp_path):
    with pytest.raises(InputError, match="no scans were found"):
        load_dataset(tmp_path)
    with pytest.raises(InputError, match="no such file"):
        load_dataset(tmp_path / "absent")


def test_our_own_masks_are_no_cases(tmp_path):
    lay_out(tmp_path, ["A/ct.nii", "A/A.nii.gz", "out/A.nii.gz"])
    for mask in tmp_path.glob("*/A.nii.gz"):
        receipt_path(mask).parent.mkdir()
        receipt_path(mask).touch()
    assert summary(load_dataset(tmp_path)) == "A:ct"


def test_decathlon_names_the_fourth_axis(tmp_path):
    nifti(tmp_path / "imagesTr" / "B_001.nii.gz", np.stack([VALUES, VALUES * 2], axis=-1))
    nifti(tmp_path / "labelsTr" / "B_001.nii.gz", LABELS)
    (tmp_path / "dataset.json").write_text(json.dumps({"modality": {"1": "t1gd", "0": "FLAIR"}}))
    (case,) = load_dataset(tmp_path)
    assert summary([case]) == "B_001:flair+t1gd*"
    np.testing.assert_array_equal(case.channels["t1gd"], VALUES * 2)
    (tmp_path / "dataset.json").write_text('{"modality": ')
    with pytest.raises(InputError, match=r"dataset\.json"):
        load_dataset(tmp_path)


def test_nnunet_names_its_files_and_its_ignored_label(tmp_path):
    lay_out(tmp_path, [f"images{split}/a_000{index}.nii.gz" for split in ("Tr", "Ts") for index in (0, 1)])
    nifti(tmp_path / "labelsTr" / "a.nii.gz", LABELS)
    description = {"channel_names": {"0": "T2", "1": "ADC"}, "labels": {"background": 0, "gland": 1, "ignore": 2}}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    assert summary(load_dataset(tmp_path)) == "a:adc+t2*"
    assert summary(load_dataset(tmp_path / "imagesTs")) == "a:adc+t2"
    np.testing.assert_array_equal(load_dataset(tmp_path)[0].known, LABELS != 2)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("case,patient,flair,t1,label\n007,P,é/f.nii,é/t.nii,é/m.nii\n", "utf-8"),
        ("Case;Patient ID;FLAIR;T1;Age;Mask\r\n007;P;é\\f.nii;é\\t.nii;61,5;é\\m.nii\r\n;;;;;\r\n", "cp1252"),
        ('Our study\n\ncase, patient, flair, t1, label\n"007", P , é/f.nii, é/t.nii, é/m.nii\nTotal: 1\n', "utf-8-sig"),
        ("case\tpatient\tflair\tt1\tlabel\r\n007\tP\té/f.nii\té/t.nii\té/m.nii\r\n", "utf-16"),
        ("case,patient,channel,path\n007,P,t1,é/t.nii\n007,P,FLAIR,é/f.nii\n007,P,label,é/m.nii\n", "utf-8"),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text, encoding):
    lay_out(tmp_path, ["é/f.nii", "é/t.nii", "é/m.nii"])
    (tmp_path / "cases.csv").write_bytes(text.encode(encoding))
    dataset = load_dataset(tmp_path / "cases.csv")
    assert summary(dataset) == "007:flair+t1*"
    assert dataset[0].patient == "P"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("who,ct\na,a.nii\n", "a column headed case"),
        ("case,ct\n,a.nii\n", "line 2: the case has no name"),
        ("case,ct\na,a.nii\na,b.nii\n", "line 3: the case a has a second"),
        ("case,ct\na,gone.nii\n", r"gone\.nii: there is no such file"),
    ],
)
def test_faults_in_a_table_are_named(tmp_path, text, cause):
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_dataset(tmp_path / "cases.csv")[0]


def test_a_name_in_a_table_cannot_leave_the_output_folder(tmp_path):
    (tmp_path / "cases.csv").write_text("case,ct\n../a,a.nii\n")
    assert load_dataset(tmp_path / "cases.csv").entries[0].name == "_._a"


def test_patient_pattern(tmp_path):
    lay_out(tmp_path, ["images/p1-IM-1.png", "images/p1-IM-2.png"])
    for pattern in ("(.*)-IM", r"p\d"):
        assert [entry.patient for entry in load_dataset(tmp_path, patient=pattern).entries] == ["p1", "p1"]
    for pattern, cause in (("q", "matches nothing"), ("(", "not a regular expression")):
        with pytest.raises(InputError, match=cause):
            load_dataset(tmp_path, patient=pattern)


def test_unlabelled_voxels_and_unread_labels(tmp_path):
    nifti(tmp_path / "ct.nii")
    nifti(tmp_path / "label.nii", np.where(LABELS == 2, 255, LABELS).astype(np.uint8))
    case = pickle.loads(pickle.dumps(load_dataset(tmp_path, unlabelled=255)))[0]
    np.testing.assert_array_equal(case.known, LABELS != 2)
    np.testing.assert_array_equal(case.labels, LABELS == 1)
    (tmp_path / "label.nii").write_text("broken")
    assert load_dataset(tmp_path, labels=False)[0].labels is None


@pytest.mark.parametrize(("fine", "thick"), [("flair", "t1"), ("t1", "flair")])
def test_channels_come_onto_the_finest_grid(tmp_path, fine, thick):
    ramp = np.indices(VALUES.shape)[2].astype(np.float32)
    thicker = AXIAL @ nibabel.affines.from_matvec(np.diag([1.0, 1, 2]), [0, 0, 0.5])
    nifti(tmp_path / f"{fine}.nii")
    nifti(tmp_path / f"{thick}.nii", *reordered(ramp[..., ::2] + 0.5, thicker))
    nifti(tmp_path / "label.nii", LABELS[..., ::2], thicker)
    (case,) = load_dataset(tmp_path)
    assert_in_place(case.channels[fine], case.grid.affine)
    assert case.source.native == (fine,)
    np.testing.assert_allclose(case.channels[thick][..., 1:-1], ramp[..., 1:-1], atol=1e-4)
    np.testing.assert_array_equal(case.labels, LABELS[..., ::2].repeat(2, axis=2))


def test_a_channel_of_another_space_is_refused(tmp_path):
    nifti(tmp_path / "flair.nii")
    nifti(tmp_path / "t1.nii", VALUES, np.diag([2, 2, 2, 1]))
    with pytest.raises(InputError, match=r"t1\.nii: this channel is in another space"):
        load_dataset(tmp_path)[0]


def test_loose_files(tmp_path):
    lay_out(tmp_path, ["p7_t1.nii", "p7_flair.nii", "p7_seg.nii", "images/a.nii", "labels/a.nii", "head/"])
    for pattern, expected in (("p7*", "p7:flair+t1*"), ("*/a.nii", "a:image*"), ("head/*", "head:image")):
        assert summary([case_from_files(tmp_path.glob(pattern)).load()]) == expected


@pytest.mark.parametrize(
    ("folder", "count", "channels", "shape"),
    [
        ("abdomen-dicom", 1, "ct", (12, 512, 512)),
        ("brain-tumour/test", 6, "flair t1ce", (240, 240, 155)),
        ("brain-tumour-zscored", 1, "flair t1ce", (240, 240, 155)),
        ("brain-with-skull", 1, "red green blue", (20, 256, 256)),
        ("hippocampus/test", 20, "image", (34, 51, 32)),
        ("left-ventricle/test", 44, "image", (1, 256, 256)),
        ("muscle-ct-model-labelled", 1, "ct", (122, 101, 30)),
        ("vertebra-ct", 2, "ct", (35, 194, 252)),
    ],
)
def test_real_data_sets(real_data, folder, count, channels, shape):
    dataset = load_dataset(real_data / folder)
    case = dataset[0]
    assert (len(dataset), " ".join(case.channels), case.grid.shape) == (count, channels, shape)
    assert 0 < (case.labels > 0).mean() < 0.2
