import gzip
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from levelcrf.core.errors import InputError
from levelcrf.core.metrics import dice
from levelcrf.io.dataset import load_dataset
from levelcrf.models.model import Model
from levelcrf.models.prediction import BACKGROUND
from levelcrf.review.editing import MaskEditor
from levelcrf.review.record import RunLengthMask
from levelcrf.review.store import Store, usual_folder
from levelcrf.review.worklist import Line, Worklist
from levelcrf.settings import Tuning
from tests.review import scans
from tests.review.scans import reopened

SAVED = Path(__file__).parent / "saved"
KEY = ("kept", "0" * 64, "1" * 64)


def edit_and_accept(scan, trained=None, level=None, at=3):
    open_case, worklist = reopened(scan, trained, level)
    labels = open_case.review.labels.array()
    labels[0, at, 3:9] = 1
    review = open_case.review.but(labels=RunLengthMask.of(labels)).but(status="accepted", note="Seen", height=170)
    worklist.record(scan.name, review)
    worklist.store.flush()
    return review


def test_the_most_doubtful_come_first_and_a_bad_case_stops_nothing(tmp_path):
    (scans.folder(tmp_path, "ab") / "a.nii.gz").write_bytes(b"broken")
    entries = [*load_dataset(tmp_path).entries, scans.case(5, "empty", radius=0)]
    worklist = Worklist(scans.model(), entries, Store())
    worklist.fill()
    lines = worklist.lines()
    assert [(line.name, line.status) for line in lines] == [("empty", "to review"), ("b", "to review"), ("a", "failed")]
    assert "a.nii.gz" in lines[2].error
    sure = lines[1].review
    ranked = [sure.but(warnings=("unlike",), doubt=0.01), sure.but(doubt=0.6), sure.but(doubt=0.2)]
    urgencies = [Line("b", review).urgency for review in ranked]
    assert urgencies[0] > urgencies[1] > urgencies[2]


def test_a_review_comes_back_and_the_model_is_not_asked_again(monkeypatch):
    scan = scans.case(3)
    review = edit_and_accept(scan)
    assert dice(review.proposed.array() == 1, scan.upright().labels == 1) > 0.9
    monkeypatch.delattr(Model, "segment")
    assert reopened(scan)[0].review == review
    assert reopened(scan.upright())[0].review == review


@pytest.mark.parametrize("change", ["model", "voxel", "spacing"])
def test_a_review_holds_for_its_own_scan_and_model_alone_and_is_never_lost(change):
    scan, trained = scans.case(3), scans.model()
    review = edit_and_accept(scan)
    other = scans.case(3)
    if change == "model":
        trained = trained.with_tuning(0, Tuning(bias=0.1))
    elif change == "voxel":
        other.channels["ct"][20, 20, 5] += 1
    elif change == "spacing":
        other = replace(other, grid=replace(other.grid, affine=other.grid.affine * [1, 1, 1.1, 1]))
    open_case, worklist = reopened(other, trained)
    assert not open_case.review.touched
    assert worklist.store.earlier(open_case.review) == (None if change == "voxel" else review)
    edit_and_accept(other, trained, at=5)
    assert reopened(scan)[0].review == review


def test_each_slice_keeps_its_own_edits_and_the_last_one_picked_counts():
    scan, trained = scans.case(3), scans.model(planar=True)
    assert reopened(scan, trained)[0].review is None
    first = edit_and_accept(scan, trained, level=7)
    for level, status in [(8, "to review"), (7, "accepted")]:
        open_case, worklist = reopened(scan, trained, level)
        worklist.record(scan.name, open_case.review)
        worklist.store.flush()
        latest = reopened(scan, trained)[0]
        assert (latest.review.level, latest.review.status, latest.review.height) == (level, status, 170)
        assert np.flatnonzero(latest.labels.data.any(axis=(1, 2))).tolist() == [level]
    assert latest.review.labels == first.labels
    with pytest.raises(InputError, match="no slice 14; they run from 0 to 13"):
        reopened(scan, trained, 14)


def test_accepting_holds_for_one_outline():
    review = edit_and_accept(scans.case(3))
    assert review.but(note="Seen again", labels=review.labels).status == "accepted"
    assert review.but(labels=review.proposed).status == review.but(level=2).status == "to review"
    assert review.but(status="flagged").but(labels=review.proposed).status == "flagged"


def window(scan):
    """Open a case, and return its store and a function that saves changes to it as the widget would."""
    open_case, worklist = reopened(scan)
    shown = [open_case.review]

    def change(**changes):
        shown.append(shown[-1].but(**changes))
        worklist.record(scan.name, shown[-1])
        worklist.store.flush()
        return shown[-1]

    change()
    return worklist.store, change


def marked(review, row):
    labels = review.labels.array()
    labels[0, row, 3:9] = 1
    return RunLengthMask.of(labels)


def test_a_flag_keeps_the_outline_note_and_height_of_another_window():
    scan = scans.case(3)
    store, change = window(scan)
    theirs = edit_and_accept(scan)
    store.find(theirs.case, theirs.scan, theirs.model)  # as an export does
    change(status="flagged")
    merged = reopened(scan)[0].review
    assert (merged.status, merged.labels, merged.note, merged.height) == ("flagged", theirs.labels, "Seen", 170)
    assert "marked the case as accepted" in store.take_merged()[scan.name]
    assert not store.take_merged()


def test_notes_of_two_windows_are_joined_however_they_are_typed():
    scan = scans.case(3)
    _, change = window(scan)
    edit_and_accept(scan)
    for note in ("L", "La", "", "L", "Lo", "Look"):
        change(note=note)
    merged = reopened(scan)[0].review
    assert (merged.status, merged.note) == ("accepted", "Seen / Look")


def test_an_acceptance_never_passes_to_an_outline_of_another_window():
    scan = scans.case(3)
    (_, first), (store, second) = window(scan), window(scan)
    edited = first(labels=marked(first(), 3))
    second(status="accepted")
    merged = reopened(scan)[0].review
    assert (merged.status, merged.labels) == ("to review", edited.labels)
    assert scan.name in store.take_merged()


def test_of_two_edited_outlines_the_earlier_is_offered():
    scan = scans.case(3)
    store, change = window(scan)
    theirs = edit_and_accept(scan)
    ours = change(labels=marked(change(), 5))
    merged = reopened(scan)[0].review
    assert (merged.status, merged.labels, Store().earlier(merged)) == ("to review", ours.labels, theirs)
    assert "outline is kept" in store.take_merged()[scan.name]


def test_a_renamed_scan_keeps_its_review_until_that_is_taken_back():
    renamed = scans.case(3, "renamed")
    window(renamed)
    review = edit_and_accept(scans.case(3))
    store, change = window(renamed)
    assert change() == review.renamed("renamed")
    change(labels=review.proposed, note="", height=None)
    assert not reopened(renamed)[0].review.touched
    assert reopened(scans.case(3))[0].review == review
    assert not store.take_merged()


def test_a_renamed_scan_keeps_the_review_of_each_slice():
    trained, renamed = scans.model(planar=True), scans.case(3, "renamed")
    first = edit_and_accept(scans.case(3), trained, level=7)
    edit_and_accept(renamed, trained, level=8)
    assert reopened(renamed, trained)[0].review.level == 8
    assert reopened(renamed, trained, 7)[0].review.labels == first.labels


def test_twins_in_one_list_are_reviewed_apart_and_swapped_names_follow_the_voxels():
    def statuses(*cases):
        worklist = Worklist(scans.model(), cases, Store())
        worklist.fill()
        return {line.name: line.status for line in worklist.lines()}

    edit_and_accept(scans.case(3, "a"))
    assert statuses(scans.case(3, "a"), scans.case(3, "twin")) == {"a": "accepted", "twin": "to review"}
    assert statuses(scans.case(4, "a"), scans.case(3, "b")) == {"a": "to review", "b": "accepted"}


def test_what_could_not_be_written_is_kept_for_the_next_try(tmp_path):
    scan, blocked = scans.case(3), tmp_path / "blocked"
    blocked.write_text("a file where the folder should be")
    worklist = Worklist(scans.model(), [scan], Store(blocked))
    worklist.record(scan.name, review := worklist.open_case(scan).review.but(status="accepted"))
    with pytest.raises(InputError, match="cannot be written"):
        worklist.store.flush()
    assert worklist.open_case(scan).review == review
    blocked.unlink()
    worklist.store.flush()
    assert Store(blocked).find(review.case, review.scan, review.model) == [review]


def saved_file():
    shutil.copytree(SAVED, usual_folder(), dirs_exist_ok=True)
    return next(usual_folder().glob("*/*.json.gz"))


def test_a_file_of_format_1_opens():
    saved_file()
    (review,) = Store().find(*KEY)
    assert (review.status, review.note, review.height, review.edited) == ("accepted", "Vu, très bien", 172, True)
    assert review.labels.array().tolist() == [[[0, 1, 1], [0, 2, 0]]]


def test_a_newer_or_damaged_file_is_refused():
    path, rng = saved_file(), np.random.default_rng(0)
    whole, found = path.read_bytes(), Store().find(*KEY)
    path.write_bytes(gzip.compress(b'{"format": 2}'))
    with pytest.raises(InputError, match="newer"):
        Store().find(*KEY)
    path.write_bytes(gzip.compress(gzip.decompress(whole).replace(b'"shape":[1,', b'"shape":[9,')))
    with pytest.raises(InputError, match="damaged"):
        Store().find(*KEY)
    refused = 0
    for trial in range(200):
        damaged, place = bytearray(whole), rng.integers(len(whole))
        damaged[place] ^= rng.integers(1, 256)
        path.write_bytes(damaged if trial % 4 else whole[:place])
        try:
            assert Store().find(*KEY) == found  # gzip's header has bytes that mean nothing
        except InputError as error:
            refused += path.name in str(error)
    assert refused > 190


def test_a_kill_in_the_middle_of_a_save_leaves_the_last_one():
    saved_file()
    program = f"""
import os
from levelcrf.review.store import Store
store = Store()
(review,) = store.find(*{KEY})
for note in ("saved", "cut short"):
    store.put(review)
    store.put(review := review.but(note=note))
    store.flush()
    os.fsync = lambda file: (os.ftruncate(file, 20), os._exit(9))
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 9
    assert [review.note for review in Store().find(*KEY)] == ["saved"]


def test_strokes_mend_round_themselves_keep_painting_and_undo_exactly():
    open_case = reopened(scans.case(3))[0]
    painted = open_case.review.labels.array()
    painted[0, 20:24, 20:24] = 2
    review, mask_editor = (
        open_case.review.but(labels=RunLengthMask.of(painted)),
        MaskEditor(open_case.model, open_case.given),
    )
    strokes = np.zeros_like(painted)
    z, y, x = np.argwhere(painted == 1).mean(axis=0).astype(int)
    strokes[z, y, x - 3 : x + 4] = strokes[0, 20, 20] = BACKGROUND
    review = review.but(strokes=RunLengthMask.of(strokes))
    mended = mask_editor.mend(review)
    labels = mended.array()
    assert not labels[strokes > 0].any()
    assert (labels == 1).sum() < (painted == 1).sum() - 30
    assert (labels[0] == 2).sum() == 15
    assert mask_editor.mend(review.but(labels=mended, obeyed=review.strokes, strokes=None)) == review.labels
