import errno
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import nibabel
import numpy as np
import pytest

from levelcrf import load_dataset
from levelcrf.annotate.loop import OpenAnnotation
from levelcrf.annotate.preview import Start
from levelcrf.annotate.project import Project
from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.io.atomic import locked
from levelcrf.io.layouts.project import PLAN, Part, Round
from levelcrf.models.prediction import BACKGROUND

SHAPE = (5, 8, 6)
AFFINE = np.array([[0, 0, 2.0, 5], [1, 0, 0, -3], [0, -1.5, 0, 9], [0, 0, 0, 1]])
PARTS = [Part(name="core", colour="#e69f00"), Part(name="rim", colour="#56b4e9")]


@pytest.fixture
def project(tmp_path):
    for name in "abc":
        (tmp_path / "scans" / name).mkdir(parents=True)
        image = np.arange(np.prod(SHAPE), dtype=np.int16).reshape(SHAPE)
        nibabel.Nifti1Image(image, AFFINE).to_filename(tmp_path / "scans" / name / "t1.nii.gz")
    made = Project.for_work(tmp_path / "project")
    made.add(load_dataset(tmp_path / "scans").entries)
    return made


def painted(annotation):
    strokes = np.zeros(annotation.case.grid.shape, np.uint8)
    strokes[1, 2, 3], strokes[2, 0, 0] = 1, BACKGROUND
    return strokes


def bright(annotation):
    return (annotation.case.channels["t1"] > 100).astype(np.uint8)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_folder_trains_on_masks_and_strokes_but_never_on_an_unchecked_proposal(project, tmp_path):
    sources = contents(tmp_path / "scans")
    done, begun = OpenAnnotation.open(project, "a"), OpenAnnotation.open(project, "b")
    done.accept(bright(done), None)
    begun.start, begun.strokes = Start(bright(begun), "proposed"), painted(begun)
    begun.save()
    assert contents(tmp_path / "scans") == sources
    assert len(load_dataset(project.folder, labels=False)) == 3
    shutil.rmtree(tmp_path / "scans")
    a, b = (case.upright() for case in load_dataset(project.folder))
    assert a.known.all()
    assert np.array_equal(a.labels, a.channels["t1"] > 100)
    assert np.array_equal(b.known, painted(begun) > 0)
    assert np.array_equal(b.labels, painted(begun) == 1)
    label = nibabel.load(project.folder / "cases" / "a" / "label.nii.gz")
    assert np.allclose(label.affine, AFFINE)
    assert np.array_equal(label.get_fdata().ravel(), np.arange(np.prod(SHAPE)) > 100)


@pytest.mark.parametrize(
    ("start", "changed", "expected"),
    [
        (None, True, "drawn"),
        ("proposed", False, "proposed"),
        ("proposed", True, "proposed and corrected"),
        ("imported", True, "imported and corrected"),
    ],
)
def test_each_mask_remembers_how_it_was_made(project, start, changed, expected):
    annotation = OpenAnnotation.open(project, "a")
    annotation.start = start and Start(bright(annotation), start)
    annotation.accept(bright(annotation) ^ np.uint8(changed), None)
    assert Project(project.folder).state("a") == expected


def test_an_accepted_mask_stays_in_the_set_while_it_is_corrected(project):
    annotation = OpenAnnotation.open(project, "a")
    annotation.accept(bright(annotation), None)
    annotation.strokes = painted(annotation)
    annotation.save()
    again = OpenAnnotation.open(Project(project.folder), "a")
    assert again.project.state("a") == "changed since accepted"
    assert np.array_equal(again.strokes, painted(annotation))
    assert np.array_equal(again.start.labels, bright(annotation))
    assert np.array_equal(load_dataset(project.folder)[0].upright().labels, bright(annotation))


def test_a_mask_from_before_a_new_structure_does_not_call_it_background(project):
    annotation = OpenAnnotation.open(project, "a")
    annotation.accept(bright(annotation), None)
    project.set_structures(PARTS)
    with pytest.raises(InputError, match="no accepted mask"):
        load_dataset(project.folder)
    with pytest.raises(InputError, match="cannot be removed"):
        project.set_structures(PARTS[:1])
    with pytest.raises(InputError, match="numbered 1 to 2"):
        annotation.imported(4 * bright(annotation), "other")


def test_scans_are_listed_once_and_odd_names_stay_inside_the_folder(project, tmp_path):
    assert project.add(load_dataset(tmp_path / "scans").entries) == ["a", "b", "c"]
    picture = np.eye(7, dtype=np.float32)
    odd = [Case.from_arrays(name, {"label": picture, "../T2": -picture}) for name in ("../é <b>", "A")]
    assert project.add(odd) == ["../é <b>", "A_2"]
    case = Project(project.folder).entry("../é <b>").load()
    assert np.array_equal(case.channels["../T2"][0], -picture)
    assert not case.grid.measured
    assert {path.name for path in tmp_path.iterdir()} == {"scans", "project"}


def test_a_folder_of_other_files_is_left_alone(project, tmp_path):
    with pytest.raises(InputError, match="needs an empty one"):
        Project.for_work(tmp_path / "scans")


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() == 0, reason="permissions do not bind this user")
def test_a_read_only_folder_is_refused_when_opened(project):
    project.folder.chmod(0o555)
    with pytest.raises(InputError, match="cannot be written"):
        Project.for_work(project.folder)
    project.folder.chmod(0o755)


def test_a_full_disk_spoils_nothing_and_the_save_can_be_tried_again(project, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    annotation = OpenAnnotation.open(project, "a")
    annotation.strokes = painted(annotation)
    before = contents(project.folder)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(InputError, match="No space left"):
            annotation.save()
    assert contents(project.folder) == before
    annotation.save()
    assert np.array_equal(OpenAnnotation.open(Project(project.folder), "a").strokes, painted(annotation))


SAVER = """
import os, sys, time
from pathlib import Path
import numpy as np
from levelcrf.annotate.project import Project

project, moment = Project(Path(sys.argv[1])), int(sys.argv[2])
case = project.entry("a").load().upright()
calls = iter(range(99))

def fsync(file):
    if next(calls) == moment:
        os.ftruncate(file, 20)
        print("half written", flush=True)
        time.sleep(600)

os.fsync = fsync
project.accept(case, np.ones(case.grid.shape, np.uint8), "drawn")
"""


@pytest.mark.parametrize("moment", [0, 2], ids=["in the mask", "in the record"])
def test_a_kill_in_the_middle_of_a_save_loses_nothing_that_was_saved(project, moment):
    done, annotation = OpenAnnotation.open(project, "b"), OpenAnnotation.open(project, "a")
    done.accept(bright(done), None)
    annotation.strokes = painted(annotation)
    annotation.save()
    with subprocess.Popen([sys.executable, "-c", SAVER, project.folder, str(moment)], stdout=subprocess.PIPE) as saver:
        said = saver.stdout.readline()
        saver.kill()
    assert said.strip() == b"half written"
    again = OpenAnnotation.open(Project.for_work(project.folder), "a")
    assert np.array_equal(again.strokes, painted(annotation))
    a, b = (case.upright() for case in load_dataset(project.folder))
    assert a.known.sum() == 2
    assert np.array_equal(b.labels, bright(done))


def test_a_project_of_version_one_opens():
    project = Project(Path(__file__).parent / "project-v1")
    assert project.choices() == {"preset": "generic", "structures": {"core": (1,), "rim": (2,)}}
    assert {name: project.state(name) for name in project.records} == {"a": "drawn", "b": "begun"}
    a, b = load_dataset(project.folder)
    assert (np.bincount(a.labels.ravel()).tolist(), b.known.sum()) == ([60, 2, 2], 2)


@pytest.mark.parametrize("file", [PLAN, "work/a/record.json"])
def test_a_newer_version_is_refused(project, file):
    (project.folder / file).write_text('{"version": 2}')
    with pytest.raises(InputError, match="newer"):
        Project(project.folder)


@pytest.mark.parametrize("file", [PLAN, "work/b/record.json", "work/b/strokes.nii.gz"])
def test_damage_gives_a_plain_message_or_none(tmp_path, file):
    folder = shutil.copytree(Path(__file__).parent / "project-v1", tmp_path / "project")
    whole, rng, opened = (folder / file).read_bytes(), np.random.default_rng(0), 0
    for _ in range(40):
        damaged = bytearray(whole[: rng.integers(1, len(whole))] if rng.random() < 0.3 else whole)
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        (folder / file).write_bytes(damaged)
        with suppress(InputError):
            project = Project(folder)
            for name in project.records:
                OpenAnnotation.open(project, name)
            opened += 1
    assert opened < 20


def test_two_windows_keep_each_others_scans_and_plan(project):
    other = Project.for_work(project.folder)
    for window, sign in ((project, 1), (other, -1)):
        window.add([Case.from_arrays("new", {"t1": sign * np.eye(7, dtype=np.float32)})])
    project.set_structures(PARTS)
    other.revise(preset="muscle")
    project.add_round(Round(masks=1, score=None))
    other.add_round(Round(masks=2, score=None))
    both = Project(project.folder)
    assert [both.entry(name).load().channels["t1"].sum() for name in ("new", "new_2")] == [7, -7]
    assert (list(both.plan.structures), both.plan.preset, len(both.plan.rounds)) == (PARTS, "muscle", 2)


def test_structures_changed_in_another_window_are_not_overwritten(project):
    other = Project(project.folder)
    project.set_structures(PARTS)
    with pytest.raises(InputError, match="Another window"):
        other.set_structures(PARTS[1:])
    assert list(other.plan.structures) == list(Project(project.folder).plan.structures) == PARTS


def test_a_structure_that_another_window_removed_comes_back_once_it_is_painted(project):
    project.set_structures(PARTS)
    annotation = OpenAnnotation.open(Project(project.folder), "a")
    project.set_structures(PARTS[:1])
    annotation.accept(2 * bright(annotation), None)
    assert OpenAnnotation.open(project, "a").start.labels.max() == len(project.structures) == 2


def test_two_windows_on_one_scan_keep_all_strokes_and_the_accepted_mask(project):
    ours, theirs = OpenAnnotation.open(project, "a"), OpenAnnotation.open(Project(project.folder), "a")
    ours.strokes, theirs.strokes = painted(ours), painted(ours)[::-1]
    ours.save()
    theirs.save()
    assert np.array_equal(OpenAnnotation.open(Project(project.folder), "a").strokes, ours.strokes | theirs.strokes)
    theirs.accept(bright(theirs), theirs.strokes)
    ours.start, ours.strokes = Start(1 - bright(ours), "proposed"), None
    ours.chosen = True
    ours.save()
    again = OpenAnnotation.open(Project(project.folder), "a")
    assert (again.project.state("a"), again.strokes) == ("drawn", None)
    assert np.array_equal(again.start.labels, bright(theirs))


def test_a_mask_accepted_in_another_window_is_replaced_only_when_asked_twice(project):
    ours, theirs = OpenAnnotation.open(project, "a"), OpenAnnotation.open(Project(project.folder), "a")
    theirs.accept(bright(theirs), None)
    label = project.folder / "cases" / "a" / "label.nii.gz"
    first = label.read_bytes()
    with pytest.raises(InputError, match="another window has accepted"):
        ours.accept(1 - bright(ours), None)
    assert label.read_bytes() == first
    ours.accept(1 - bright(ours), None)
    assert np.array_equal(load_dataset(project.folder)[0].upright().labels, 1 - bright(ours))
    assert [path.read_bytes() for path in project.folder.glob("work/a/replaced-*")] == [first]


def test_a_save_waits_for_another_but_reading_does_not(project, monkeypatch):
    monkeypatch.setattr("levelcrf.io.atomic.WAIT_SECONDS", 0.1)
    with locked(project.folder):
        assert len(load_dataset(project.folder, labels=False)) == 3
        with pytest.raises(InputError, match="still saving"):
            project.revise(preset="muscle")
