"""What a run may replace in its folder, and what an evaluation's summary counts."""

import json
import shutil
from pathlib import Path

import pytest

from levelcrf import load_dataset, load_model
from levelcrf.batch.segment import Batch
from levelcrf.core.errors import InputError
from levelcrf.io.formats.common import receipt_path
from levelcrf.review.export import Export
from levelcrf.review.store import Store
from levelcrf.review.worklist import Worklist
from levelcrf.study.plots import scores_figure
from levelcrf.study.scores import FILES, Evaluation, Score
from tests.io.twins import nifti
from tests.review import scans

RELEASED = Path(__file__).parents[1] / "released"
ILL = Score("ill", "ill", 1, "s", "m", 0.5, 1 / 3, 4.0, "mm", 10.0)
CLEAR = Score("clear", "clear", 1, "s", "m", 1.0, 1.0, 0.0, "mm", None)
FALSE = Score("false", "false", 1, "s", "m", 0.0, 0.0, None, "mm", None)


def scan(folder, seed):
    folder.mkdir(exist_ok=True)
    return load_dataset(nifti(folder / "t1.nii.gz", scans.voxels(seed, radius=seed + 6)[0], scans.RAS)).entries


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_mask_is_replaced_for_its_own_scan_alone(tmp_path):
    batch = Batch(scans.model(), tmp_path / "out")
    batch.run(scan(tmp_path / "smith", 1))
    first = contents(batch.folder)
    assert b"smith" not in b"".join(first.values())
    assert "another scan with the same name" in batch.run(scan(tmp_path / "jones", 2))[0].error
    assert contents(batch.folder) == first
    assert batch.run(scan(tmp_path / "moved", 1))[0].result.kept
    assert not batch.run(scan(tmp_path / "moved", 3))[0].result.kept
    assert not Batch(scans.model(), batch.folder, "graph-cut").run(scan(tmp_path / "again", 3))[0].result.kept
    assert not Batch(scans.model(), batch.folder, overwrite=True).run(scan(tmp_path / "jones", 2))[0].result.kept


def test_a_mask_whose_receipt_names_no_scan_is_copied_before_it_is_replaced(tmp_path):
    batch, mask = Batch(scans.model(), tmp_path / "out"), tmp_path / "out" / "t1.nii.gz"
    batch.run(scan(tmp_path / "a", 1))
    first, receipt = mask.read_bytes(), json.loads(receipt_path(mask).read_text())
    del receipt["origin"]
    receipt_path(mask).write_text(json.dumps(receipt))
    assert "it is kept as" in batch.run(scan(tmp_path / "b", 2))[0].result.warnings[-1]
    assert [path.read_bytes() for path in receipt_path(mask).parent.glob("earlier-*")] == [first]


def test_an_export_keeps_the_report_mask_and_row_of_another_scan(tmp_path):
    def export(entries):
        return Export(Worklist(scans.model(), entries, Store()), tmp_path / "out", "m", suffix="").run()

    export(scan(tmp_path / "a", 1))
    first = contents(tmp_path / "out")
    with pytest.raises(InputError, match="another scan with the same name"):
        export(scan(tmp_path / "b", 2))
    assert contents(tmp_path / "out") == first
    assert export(scan(tmp_path / "a", 2))[0].result


def test_a_released_review_follows_its_scan_to_another_name(tmp_path):
    cases = load_dataset(shutil.copytree(RELEASED / "scans" / "abdomen", tmp_path / "renamed"))
    store = Store(shutil.copytree(RELEASED / "reviews", tmp_path / "reviews"))
    review = Worklist(load_model(RELEASED / "paper.levelcrf"), cases.entries, store).open_case(cases[0]).review
    assert (review.case, review.status, review.note) == ("renamed", "accepted", "Seen with 0.1.0")


@pytest.mark.parametrize("name", FILES)
def test_an_evaluation_replaces_its_own_files_and_no_others(tmp_path, name):
    Evaluation((ILL,)).save(tmp_path)
    Evaluation((ILL, CLEAR)).save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes() + b"mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name}: someone else"):
        Evaluation((ILL,)).save(tmp_path)
    assert contents(tmp_path) == before
    Evaluation((ILL,)).save(tmp_path, overwrite=True)
    assert not (tmp_path / name).read_bytes().endswith(b"mine")


def test_an_evaluation_without_receipts_is_known_by_its_headings(tmp_path):
    Evaluation((ILL,)).save(tmp_path)
    shutil.rmtree(tmp_path / ".levelcrf")
    summary = tmp_path / "summary.csv"
    released = summary.read_bytes().replace(b",cases_without_structure,false_findings", b"")
    summary.write_bytes(released.replace(b",best", b",best,remarks"))
    with pytest.raises(InputError, match="someone else"):
        Evaluation((ILL,)).save(tmp_path)
    summary.write_bytes(released)
    Evaluation((ILL,)).save(tmp_path)
    assert b"false_findings" in summary.read_bytes()


def test_cases_without_the_structure_are_counted_apart(tmp_path):
    mixed = Evaluation((ILL, CLEAR, FALSE))
    assert mixed.summary() == [Evaluation((ILL,)).summary()[0] | {"cases_without_structure": 2, "false_findings": 1}]
    assert [mixed.overview()[0][key] for key in ("Dice", "Best in", "False findings")] == ["0.500", "1 of 1", "1 of 2"]
    assert list(scores_figure(mixed).axes[0].lines[0].get_ydata()) == [ILL.jaccard]
    Evaluation((CLEAR,)).save(tmp_path)
    assert Evaluation((CLEAR,)).overview()[0]["Dice"] == ""
