import csv

from levelcrf.io.tables import write_csv


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "t.csv", [{"case": "=1+1", "error": -2.5}, {"case": 'Zoë, "b"\nc', "=extra": None}])
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [["case", "error", "'=extra"], ["'=1+1", "-2.5", ""], ['Zoë, "b"\nc', "", ""]]
