import csv
import re
import shutil
import subprocess
import sys

import imageio.v3 as iio
import nibabel as nib
import numpy as np
import pytest

import levelcrf
from levelcrf import phantoms
from levelcrf.annotate.project import Project
from levelcrf.cli import COMMANDS
from levelcrf.core.metrics import dice
from levelcrf.io.layouts.project import Part
from levelcrf.samples import sample_folder

QUICK = ("--preset", "muscle", "--paper", "--shape-term", "signed")


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


def test_help_imports_no_maths():
    script = f"""
import sys
from levelcrf.cli import main
for command in [[], *([name] for name in {list(COMMANDS)})]:
    try:
        main([*command, "--help"])
    except SystemExit as end:
        assert not end.code
    heavy = {{"numpy", "scipy", "numba", "napari", *([] if command else ["pydantic", "rich"])}} & set(sys.modules)
    assert not heavy, (command, heavy)
"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    assert shown.stdout.count("Usage:") == len(COMMANDS) + 1


def test_train_then_segment_gives_the_python_mask_on_the_scans_grid(run, scans, tmp_path):
    trained = run("train", scans, "-o", tmp_path / "m.levelcrf", *QUICK, "--structure", "muscle=1")
    model = levelcrf.load_model(tmp_path / "m.levelcrf")
    assert f"Expected Dice on new patients: {model.structures[0].score:.2f}" in trained.out
    assert (model.settings.paper, model.settings.shape_term, model.structures[0].name) == (True, "signed", "muscle")

    assert run("segment", tmp_path / "m.levelcrf", scans, "-o", tmp_path / "out").code == 0
    written = nib.load(tmp_path / "out" / "a.nii.gz")
    np.testing.assert_allclose(written.affine, nib.load(scans / "a" / "ct.nii.gz").affine)
    expected = model.segment(levelcrf.load_dataset(scans)[0]).labels.data
    np.testing.assert_array_equal(written.dataobj, expected)
    assert dice(expected, voxels(scans / "a" / "label.nii.gz")) > 0.7


def test_pictures_give_pictures_and_scores_in_pixels(run, tmp_path):
    for part in ("images", "labels"):
        (tmp_path / "set" / part).mkdir(parents=True)
    for seed in range(4):
        case, name = phantoms.abdomen(seed), f"p{seed // 2}-{seed}.png"
        iio.imwrite(tmp_path / "set/images" / name, (case.channels["ct"][0] / 2 + 100).clip(0, 255).astype(np.uint8))
        iio.imwrite(tmp_path / "set/labels" / name, case.labels[0] * 255)
    trained = run("train", tmp_path / "set", "-o", tmp_path / "m.levelcrf", *QUICK)
    assert "pixels. The same goes for 3 more." in trained.err
    assert run("segment", tmp_path / "m.levelcrf", tmp_path / "set", "-o", tmp_path / "out").code == 0
    assert dice(iio.imread(tmp_path / "out" / name), case.labels[0]) > 0.6

    scored = run("evaluate", tmp_path / "set", "-o", tmp_path / "scores", *QUICK, "--patient", r"^p\d", "--folds", 2)
    assert scored.code == 0
    assert "mm" not in scored.out.split()
    with (tmp_path / "scores" / "scores.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 4 * 3
    assert {(row["patient"], row["fold"], row["hd95_unit"]) for row in rows} == {
        ("p0", "1", "pixels"),
        ("p1", "2", "pixels"),
    }
    assert iio.imread(tmp_path / "scores" / "scores.png").std() > 0


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ("train missing -o m.levelcrf", "missing"),
        ("train scans -o m.levelcrf --labels 1,x", "whole numbers"),
        ("train scans -o m.levelcrf --labels 7 --paper", "label 7"),
        ("train scans -o m.levelcrf --labels 1 --structure a=2", "not both"),
        ("train scans -o m.levelcrf --structure a=1 --structure a=2", "name of its own"),
        ("train scans -o m.levelcrf --patient (", r"\("),
        ("train scans -o m.levelcrf --spacing wide", "--spacing wide"),
        ("train scans -o m.levelcrf --working-spacing 0", "greater than 0"),
        ("train scans -o scans/a/label.nii.gz", "not a model"),
        ("train scans -o scans", "this is a folder"),
        ("segment scans/a/ct.nii.gz scans -o out", "ct.nii.gz"),
        ("segment MODEL scans -o scans/a/ct.nii.gz", "this is a file"),
        ("segment MODEL scans -o out --beta 11", "--beta"),
        ("segment MODEL scans -o out --beta nan", "beta"),
        ("segment MODEL scans -o out --start nowhere", "--start nowhere"),
        ("segment MODEL scans -o out --channel ct=flair", "channels are ct"),
        ("segment MODEL scans/a/ct.nii.gz -o scans/a --overwrite", "this is an input"),
        ("segment MODEL [/bold]x -o out", r"\[/bold\]x"),
        ("evaluate scans/a -o out", "two patients"),
        ("demo liver", "choose from brain-tumour"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(run, model, scans, monkeypatch, args, said):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in scans.parent.rglob("*")}

    monkeypatch.chdir(scans.parent)
    before = files()
    ran = run(*(model if arg == "MODEL" else arg for arg in args.split()))
    assert ran.code
    (message,) = ran.errors
    assert re.search(said, message)
    assert files() == before


def test_training_warns_of_a_case_whose_labels_are_empty(run, scans, tmp_path):
    image = nib.load(scans / "b" / "label.nii.gz")
    nib.save(nib.Nifti1Image(np.zeros(image.shape, np.uint8), image.affine), scans / "b" / "label.nii.gz")
    ran = run("train", scans, "-o", tmp_path / "m.levelcrf", *QUICK, "--no-prior")
    assert "Warning: b: Its labels hold no object." in ran.err
    assert "no shape prior" in run("segment", tmp_path / "m.levelcrf", scans, "-o", tmp_path, "--start", "prior").err


def test_an_annotation_project_brings_its_structures_and_preset(run, tmp_path):
    case, project = phantoms.brain_tumour(0), Project.for_work(tmp_path / "project")
    project.revise(preset="brain-tumour", structures=[Part(name=name, colour="#000000") for name in ("core", "oedema")])
    project.add([case])
    project.accept(case, np.where(case.labels == 4, 1, case.labels).astype(np.uint8), "drawn")
    assert run("train", project.folder, "-o", tmp_path / "m.levelcrf", "--paper").code == 0
    settings = levelcrf.load_model(tmp_path / "m.levelcrf").settings
    assert (settings.preset, settings.structures) == ("brain-tumour", {"core": (1,), "oedema": (2,)})


def test_a_channel_mapping_is_remembered(run, tmp_path):
    model = levelcrf.train([phantoms.brain_tumour(0)], preset="brain-tumour", paper=True, spacing=4)
    model.save(tmp_path / "m.levelcrf")
    case = shutil.copytree(sample_folder("brain-tumour") / "synthetic-brain-01", tmp_path / "case")
    (case / "flair.nii.gz").rename(case / "series 5.nii.gz")
    command = ("segment", tmp_path / "m.levelcrf", case, "-o")
    assert "flair" in run(*command, tmp_path / "none").errors[0]
    assert run(*command, tmp_path / "told", "--channel", "series 5=flair").code == 0
    assert run(*command, tmp_path / "again").code == 0
    assert dice(voxels(tmp_path / "again/case.nii.gz"), voxels(case / "label.nii.gz")) > 0.7


def test_with_no_display_the_demo_writes_files_and_the_viewer_says_why(run, tmp_path, monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert "no display" in run().errors[0]
    ran = run("demo")
    mask, picture = (re.search(f"{name}: (.*)", ran.out)[1] for name in ("Mask", "Picture"))
    truth = voxels(sample_folder("brain-tumour") / "synthetic-brain-01" / "label.nii.gz")
    assert dice(voxels(mask), truth) > 0.85
    assert iio.imread(picture).std() > 0


def test_inspect_shows_the_files_and_saves_a_table_to_train_on(run, scans, tmp_path):
    (scans / "a" / "body_mask.nii.gz").write_bytes((scans / "a" / "label.nii.gz").read_bytes())
    ran = run("inspect", scans, "-o", tmp_path / "cases.csv")
    assert ran.code == 0
    assert (
        "Cases: 3. Patients: 3. Images: ct. Labelled: 3, as by a/label.nii.gz. Passed over: a/body_mask.nii.gz."
        in ran.out
    )
    assert "exists" in run("inspect", scans, "-o", tmp_path / "cases.csv").errors[0]
    ran = run("train", tmp_path / "cases.csv", "-o", tmp_path / "m.levelcrf", "--kind", "active-regions", "--no-prior")
    assert "Cases: 3." in ran.out
    assert "ct (read as CT)" in ran.out


def test_channels_with_each_others_names_are_swapped_for_one_run(run, tmp_path):
    from levelcrf.cli.options import ScanOptions
    from levelcrf.io.channels import remembered_channels
    from levelcrf.samples import sample_dataset, sample_folder

    swapped = ScanOptions(channel=["flair=t1ce", "t1ce=flair"]).load(sample_folder("brain-tumour"), ("flair", "t1ce"))
    assert (swapped[0].channels["flair"] == sample_dataset("brain-tumour")[0].channels["t1ce"]).all()
    assert not remembered_channels()
