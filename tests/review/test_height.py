import pytest

from levelcrf.core.errors import InputError
from levelcrf.review.export import TABLE, Export
from levelcrf.review.height import read_height
from tests.review import scans

TYPED = {
    "180": 180, " 172.5 CM": 172.5, "1.8": 180, "1,75": 175, "2 m": 200, "1m82": 182,
    "69in": 175.26, '69"': 175.26, "5'9\"": 175.26, "5 ft 11": 180.34, "6 feet": 182.88,
}  # fmt: skip


@pytest.mark.parametrize("text", TYPED)
def test_a_height_with_one_reading_is_taken(text):
    assert read_height(text) == TYPED[text]


@pytest.mark.parametrize("text", ["1", "2", "1.", "18", "69", "5.9", "1800", "1.8 cm", "175 in", "5'13", "-170", "inf"])
def test_any_other_is_refused(text):
    with pytest.raises(InputError, match="give centimetres"):
        read_height(text)


def test_a_saved_height_that_may_be_inches_opens_but_gives_no_index(tmp_path):
    scan = scans.case(3)
    open_case, worklist = scans.reopened(scan, level=7)
    worklist.record(scan.name, open_case.review.but(height=69))
    worklist.store.flush()
    open_case, worklist = scans.reopened(scan)
    assert (open_case.review.height, "saved height, 69" in open_case.cautions[-1]) == (69, True)
    (outcome,) = Export(worklist, tmp_path, "m").run()
    assert "saved height, 69" in outcome.result.warnings[-1]
    assert "cm²/m²" not in (tmp_path / TABLE).read_text("utf-8")
    assert "Height: 69" not in (tmp_path / f"{scan.name}.html").read_text("utf-8")
    mended = open_case.reviewed(open_case.review.but(height=175))
    assert "Skeletal muscle index" in [one.name for one in mended.measurements[0].quantities]
