import csv

import highdicom
import nibabel
import numpy as np
import pytest

from levelcrf.io.dataset import load_dataset
from levelcrf.review.record import RunLengthMask
from tests.io.twins import dicom, dicom_slices, nifti
from tests.review import scans as made


@pytest.fixture
def report(run, tmp_path):
    def command(dataset, *options, planar=False):
        made.model(planar).save(tmp_path / "model.levelcrf")
        return run("report", tmp_path / "model.levelcrf", dataset, "-o", tmp_path / "out", *options)

    return command


def table(tmp_path):
    with (tmp_path / "out" / "measurements.csv").open(encoding="utf-8-sig") as file:
        return {(row["Case"], row["Structure"]): row for row in csv.DictReader(file)}


def test_it_uses_the_review_and_goes_on_past_a_bad_case(report, tmp_path):
    folder = made.folder(tmp_path / "scans", "abc")
    (folder / "b.nii.gz").write_bytes(b"broken")
    open_case, worklist = made.reopened(load_dataset(folder)[0])
    labels = np.zeros_like(open_case.labels.data)
    labels[2:4, 10:20, 10:18] = 1
    worklist.record("a", open_case.review.but(labels=RunLengthMask.of(labels)).but(status="accepted", note="=1+1"))
    worklist.store.flush()

    ran = report(folder, "--masks", "nifti")
    assert (ran.code, len(ran.errors), "b.nii.gz" in ran.errors[0]) == (1, 1, True)
    assert "2 of 3 (1 accepted, 1 not reviewed)" in ran.out
    rows = table(tmp_path)
    assert [rows["a", "muscle"][key] for key in ("Volume (mL)", "Status", "Edited", "Note")] == [
        *("0.9", "accepted", "yes", "'=1+1")
    ]
    assert float(rows["c", "muscle"]["Volume (mL)"]) == pytest.approx(4 / 3 * np.pi * 0.9**3, rel=0.1)
    assert float(rows["c", "fat"]["Mean attenuation (HU)"]) == pytest.approx(-120, abs=10)
    assert (rows["c", "fat"]["Area on that slice (cm²)"], rows["b", ""]["Status"]) == ("", "failed")
    assert nibabel.load(tmp_path / "out" / "masks" / "a.nii.gz").get_fdata().sum() == 160
    assert sorted(path.name for path in (tmp_path / "out").glob("*.html")) == ["a.html", "c.html"]

    nifti(folder / "a.nii.gz", made.voxels(77)[0], made.RAS)
    report(folder)
    assert table(tmp_path)["a", "muscle"]["Status"] == "not reviewed"
    assert "Not reviewed" in (tmp_path / "out" / "a.html").read_text("utf-8")


def test_nothing_of_the_patient_leaves_a_dicom_header_but_in_the_seg(report, tmp_path):
    secrets = {"PatientName": "Quixote^Zebedee", "PatientID": "ZX81-4471", "PatientBirthDate": "19470929"}
    dicom(tmp_path / "series", dicom_slices(made.voxels(3)[0], made.RAS, **secrets))
    ran = report(tmp_path / "series", "--masks", "dicom-seg")
    written = [(tmp_path / "out" / name).read_text("utf-8") for name in ("series.html", "measurements.csv")]
    assert ran.code == 0
    assert not [word for word in ("Quixote", "ZX81-4471", "19470929") if word in "".join([*written, ran.out, ran.err])]
    seg = highdicom.seg.segread(tmp_path / "out" / "masks" / "series.dcm")
    assert [segment.SegmentLabel for segment in seg.SegmentSequence] == ["muscle", "fat"]
    assert seg.PatientID == "ZX81-4471"


def test_a_model_of_slices_needs_one_picked(report, tmp_path):
    folder = made.folder(tmp_path / "scans")
    ran = report(folder, "--slice", "a=7", "--height", "a=1.5", planar=True)
    assert (ran.code, ran.errors[0].startswith("Error: b: this model outlines single slices")) == (1, True)
    row = table(tmp_path)["a", "muscle"]
    area = np.pi * (0.9**2 - 0.15**2)
    assert (row["Slice"], float(row["Area (cm²)"])) == ("7", pytest.approx(area, rel=0.1))
    assert float(row["Skeletal muscle index (cm²/m²)"]) == pytest.approx(area / 1.5**2, rel=0.1)


def test_a_height_that_gives_no_index_is_pointed_out(report, tmp_path):
    folder = made.folder(tmp_path / "scans", "a")
    assert "there is no index" in report(folder, "--height", "170").err
    assert "Warning" not in report(folder, "--height", "170", "--slice", "7").err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--height", "170"], "say which case"),
        (["--height", "a=69"], "give centimetres"),
        (["--height", "a=1.7cm"], "give centimetres"),
        (["--height", "a=nan"], "give centimetres"),
        (["--slice", "z=3"], "no case called z"),
        (["--slice", "a=2.5"], "whole number"),
        (["--reviews", "nowhere"], "no such folder"),
    ],
)
def test_a_wrong_option_is_named(report, tmp_path, options, cause):
    ran = report(made.folder(tmp_path / "scans"), *options)
    assert (ran.code, len(ran.errors), cause in ran.errors[0]) == (1, 1, True)


def test_a_table_that_someone_has_added_to_is_kept(report, tmp_path):
    folder, path = made.folder(tmp_path / "scans", "a"), tmp_path / "out" / "measurements.csv"
    assert report(folder).code == report(folder).code == 0
    path.write_bytes(theirs := path.read_bytes() + b"outcome,alive\r\n")
    assert "someone else made or edited" in report(folder).errors[0]
    assert path.read_bytes() == theirs
