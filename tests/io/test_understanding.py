"""What is made of a whole data set: patients, labels among other masks, modalities, and the table of it all."""

import nibabel
import nrrd
import numpy as np
import pytest

from levelcrf import Case, InputError, load_dataset, phantoms, train
from levelcrf.batch.inventory import inventory, save_inventory, summary
from levelcrf.batch.segment import Batch
from levelcrf.io.values import is_hounsfield, may_be_ct
from tests.io import twins

QUICK = {"kind": "active-regions", "prior": False}
BALL = np.linalg.norm(np.indices((24, 24, 8)).T - (12, 12, 4), axis=-1).T < 4
BODY = np.pad(np.ones((18, 18, 8), bool), ((3, 3), (3, 3), (0, 0)))
CT = np.where(BODY, 30 + 150 * BALL + np.random.default_rng(0).normal(0, 9, BALL.shape), -1000).astype(np.int16)


def lay_out(root, scans="", masks="", **others):
    files = dict.fromkeys(scans.split(), CT) | dict.fromkeys(masks.split(), BALL) | others
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        nibabel.Nifti1Image(data.astype(np.int16), np.diag([2.0, 2, 3, 1])).to_filename(root / f"{name}.nii")
    return root


def groups(root, **options):
    """Each case's patient as a letter, in order of first appearance."""
    patients = [entry.patient for entry in load_dataset(root, **options).entries]
    return "".join("abcdefgh"[list(dict.fromkeys(patients)).index(patient)] for patient in patients)


@pytest.mark.parametrize(
    ("scans", "expected"),
    [
        ("p1/baseline/ct p1/followup/ct p2/baseline/ct", "aab"),
        ("p1/20190304/ct p1/20200511/ct p2/20180101/ct p2/20181231/ct", "aabb"),
        ("ann/x/ct ann/y/ct bob/z/ct cy/v/ct cy/w/ct", "aabcc"),
        ("baseline/p1/ct baseline/p2/ct followup/p1/ct followup/p2/ct", "abab"),
        ("images/p1_visit1 images/p1_visit2 images/p2_visit1", "aab"),
        ("sub-1/ses-a/anat/sub-1_T1w sub-1/ses-b/anat/sub-1_T1w sub-2/ses-a/anat/sub-2_T1w", "aab"),
        ("test/1/ct test/2/ct train/1/ct train/2/ct", "abcd"),
        ("leeds/a/ct leeds/b/ct leeds/c/ct york/d/ct york/e/ct", "abcde"),
    ],
)
def test_patients_come_from_the_folders(tmp_path, scans, expected):
    assert groups(lay_out(tmp_path, scans)) == expected


def test_patients_come_from_dicom_without_showing_their_ids(tmp_path):
    for name, identity in zip("wxyz", ("H7731", "H9902", "H7731", "Anonymous"), strict=True):
        slices = twins.dicom_slices(twins.VALUES)
        for one in slices:
            one.PatientID, one.PatientName = identity, ""
        twins.dicom(tmp_path / name, slices)
    assert [entry.patient for entry in load_dataset(tmp_path).entries] == list("wxwz")


def test_the_patient_pattern_sees_the_path(tmp_path):
    lay_out(tmp_path, "site/H1/a/ct site/H1/b/ct site/H2/c/ct site/H2/d/ct")
    assert groups(tmp_path, patient=r"H\d") == groups(tmp_path, patient="site/([^/]+)") == "aabb"


@pytest.mark.parametrize(
    ("scans", "masks", "labelled"),
    [
        ("MSK_001 MSK_002 UCL_001", "", [False] * 3),
        ("GT-1_ct GT-2_ct", "GT-1_seg GT-2_seg", [True] * 2),
        ("MSK/a/ct UCL/b/ct", "MSK/a/seg", [True, False]),
        ("img_1 img_2", "gt_1 gt_2", [True] * 2),
    ],
)
def test_a_label_word_in_a_case_name_makes_no_mask(tmp_path, scans, masks, labelled):
    assert [case.labels is not None for case in load_dataset(lay_out(tmp_path, scans, masks))] == labelled


def test_another_raters_mask_is_named_and_is_no_channel(tmp_path):
    (case,) = load_dataset(lay_out(tmp_path, "a/ct", "a/seg a/roi2"))
    assert list(case.channels) == ["ct"]
    assert "roi2.nii is a mask" in case.notes[0]
    assert list(load_dataset(tmp_path, modality={"roi2": "other"})[0].channels) == ["ct", "roi2"]


@pytest.mark.parametrize(("body", "lesion"), [("body_mask", "lesion"), ("mask", "lesion"), ("mask", "lesion_seg")])
def test_two_masks_are_refused_until_one_is_chosen(tmp_path, body, lesion):
    lay_out(tmp_path, "a/ct", f"a/{lesion}", **{f"a/{body}": BODY})
    with pytest.raises(InputError, match=f"{body}.nii: both this and {lesion}.nii.*--label-file"):
        load_dataset(tmp_path)[0]
    (case,) = load_dataset(tmp_path, label_file=lesion)
    assert (list(case.channels), case.labels.sum()) == (["ct"], BALL.sum())


def test_two_folders_of_labels_are_refused_but_our_own_masks_are_none(tmp_path):
    root = lay_out(tmp_path, "images/a images/b", "segmentations/a segmentations/b")
    Batch(train(load_dataset(root), **QUICK), root / "masks").run(load_dataset(root, labels=False).entries)
    assert [entry.label.parent.name for entry in load_dataset(root).entries] == ["segmentations"] * 2
    assert "Passed over: masks/a.nii.gz, masks/b.nii.gz." in summary(load_dataset(root))
    lay_out(root, "", **{"gt/a": BODY})
    with pytest.raises(InputError, match="could be the labels"):
        load_dataset(root)[0]
    assert load_dataset(root, label_file="gt")[0].labels.sum() == BODY.sum()
    assert load_dataset(root, ignore="gt")[0].labels.sum() == BALL.sum()


def test_segments_are_numbered_by_their_names(tmp_path):
    for case, names in zip("abc", (["ball", "body"], ["ball", "body"], ["Body", "Ball"]), strict=True):
        ball, body = (1, 2) if names[0] == "ball" else (2, 1)
        fields = {f"Segment{k}_Name": name for k, name in enumerate(names)}
        (tmp_path / case).mkdir()
        nrrd.write(str(tmp_path / case / "ct.nrrd"), CT)
        nrrd.write(str(tmp_path / case / "my.seg.nrrd"), np.uint8(np.where(BALL, ball, body * BODY)), fields)
    cases = list(load_dataset(tmp_path))
    assert [(case.labels == 1).sum() for case in cases] == [BALL.sum()] * 3
    assert "Ball is read as label 1" in " ".join(cases[2].notes)


def test_one_cases_missing_channel_is_not_dropped_from_all(tmp_path):
    cases = load_dataset(lay_out(tmp_path, "a/ct b/ct b/late c/ct c/late", "a/seg b/seg c/seg"))
    with pytest.raises(InputError, match="a: the channel late is missing"):
        train(cases, **QUICK)
    assert train(load_dataset(tmp_path, ignore="late"), **QUICK).channels == ("ct",)


def test_255_beside_small_labels_must_be_explained(tmp_path):
    lay_out(tmp_path, "a/ct", **{"a/seg": np.where(np.arange(24)[:, None, None] < 6, 255, BALL)})
    with pytest.raises(InputError, match="--unlabelled 255"):
        train(load_dataset(tmp_path), **QUICK)
    cases = load_dataset(tmp_path, unlabelled=255)
    assert train(cases, **QUICK).segment(cases[0]).mask.sum() < 1.5 * BALL.sum()


def test_one_odd_scan_is_named_and_changes_nothing(tmp_path):
    lay_out(tmp_path, "b/ct c/ct", "a/seg b/seg c/seg", **{"a/ct": CT + 1024})
    notes = []
    model = train(load_dataset(tmp_path), notify=notes.append, **QUICK)
    assert (model.plan.ct, model.training_cases) == ((True,), 2)
    assert [note[:17] for note in notes] == ["a: It is left out"]


def test_hounsfield_units_are_claimed_only_where_certain():
    def read_as(data, name="image", **modalities):
        case = Case.from_arrays("a", {name: data}, modalities=modalities)
        return may_be_ct(case, name), is_hounsfield(case, name)

    (ct,), rng = phantoms.abdomen(0).channels.values(), np.random.default_rng(0)
    crop = np.where(rng.random((9, 40, 40)) < 0.2, -100, 55) + rng.normal(0, 12, (9, 40, 40))
    difference = rng.laplace(0, 60, crop.shape) + 300 * (rng.random(crop.shape) < 0.05)
    assert read_as(ct) == read_as(crop, "ct") == read_as(crop, image="ct") == (True, True)
    assert read_as(crop) == (True, False)
    stored = np.where(np.arange(ct.shape[2]) < 9, -2000, ct + 1024)
    for other in (read_as(stored, "ct"), read_as(stored, image="ct"), read_as(difference), read_as(ct, image="mr")):
        assert other == (False, False)


def test_the_saved_table_reads_back_as_the_same_data_set(tmp_path):
    root = lay_out(tmp_path / "set", "-p/visit1/ct -p/visit2/ct", "-p/visit1/seg -p/visit1/body_mask -p/visit1/roi")
    cases = load_dataset(root, unlabelled=9)
    rows, errors = inventory(cases)
    assert not errors
    assert [(row.channel, row.path.name, row.modality, row.values) for row in rows] == [
        ("ct", "ct.nii", "ct", ""),
        ("passed over", "roi.nii", "", ""),
        ("label", "seg.nii", "", "0|1"),
        ("ct", "ct.nii", "ct", ""),
        ("passed over", "body_mask.nii", "", ""),
    ]
    save_inventory(tmp_path / "out" / "cases.csv", rows)
    for ours, theirs in zip(cases, load_dataset(tmp_path / "out" / "cases.csv"), strict=True):
        assert (ours.name, ours.patient, list(ours.channels)) == (theirs.name, theirs.patient, list(theirs.channels))
        np.testing.assert_array_equal(ours.known, theirs.known)
        np.testing.assert_array_equal(ours.labels, theirs.labels)
