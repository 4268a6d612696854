import base64
import io
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import PIL.Image
import pytest

from levelcrf.io.dataset import load_dataset
from levelcrf.models.structure import Structure
from levelcrf.review.key_slices import SIZE, key_slices
from levelcrf.review.record import MAX_NOTE, RunLengthMask
from levelcrf.review.report import write_report
from tests.io.twins import affine, nifti, reordered
from tests.review import scans

MARKUP = '<img src="x.png"> & {{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.links = "", []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def chart_of(path):
    return scans.reopened(load_dataset(path)[0])[0]


@pytest.mark.parametrize("order", [((0, 1), (1, 1), (2, 1)), ((2, -1), (0, -1), (1, 1))])
def test_the_pictures_put_the_finding_on_its_marked_side_under_its_outline(tmp_path, order):
    stored = reordered(scans.voxels(3)[0], affine(scans.STEPS, (8, 5, -10)), order)
    pictures = key_slices(chart_of(nifti(tmp_path / "scan.nii", *stored)))[:3]
    assert ["".join(picture.marks) for picture in pictures] == ["RLAP", "RLHF", "APHF"]
    for picture in pictures:
        outline = np.array(re.findall(r"([\d.]+),([\d.]+)", picture.outlines[0][1]), float)
        middle = (outline.min(axis=0) + outline.max(axis=0)) / 2
        assert (middle < SIZE / 2).all()  # right, front and head: at the top left of each
        grey = np.array(PIL.Image.open(io.BytesIO(base64.b64decode(picture.png))))
        bright = (np.argwhere(grey > 140).mean(axis=0) + 0.5) / grey.shape
        assert picture.place[:2] + bright[::-1] * picture.place[2:] == pytest.approx(middle, abs=4)
        assert np.ptp(outline[:, 0]) / picture.bar * float(picture.bar_text.split()[0]) == pytest.approx(18, abs=2.5)


def test_a_scan_that_gives_no_spacing_or_sides_gets_none(tmp_path):
    PIL.Image.fromarray((scans.voxels(3)[0][..., 7].T // 5 + 200).astype(np.uint8)).save(tmp_path / "slice.png")
    open_case = scans.reopened(load_dataset(tmp_path / "slice.png")[0], scans.model(planar=True))[0]
    write_report(tmp_path / "page.html", open_case, "model")
    text = Page(tmp_path / "page.html").text
    assert "slice.png gives no spacing" in text
    assert "none is marked" in text
    assert not re.search(r"\b(mm|mL|cm²|R|L)\b|\(HU\)", text[text.index("Outlined by") :])


def test_a_nifti_with_no_orientation_gets_no_sides(tmp_path):
    open_case = chart_of(nifti(tmp_path / "scan.nii", scans.voxels(3)[0], None))
    assert not any(mark for picture in key_slices(open_case) for mark in picture.marks)


def test_a_report_stands_alone_and_its_text_stays_text(tmp_path):
    open_case = scans.reopened(scans.case(3, f"case {MARKUP}"))[0]
    open_case = open_case.reviewed(
        open_case.review.but(note=f"note {MARKUP}", warnings=(f"warning {MARKUP}",), status="flagged")
    )
    write_report(tmp_path / "page.html", open_case, f"model {MARKUP}")
    page = Page(tmp_path / "page.html")
    assert [link[:22] for link in page.links] == ["data:image/png;base64,"] * len(key_slices(open_case))
    volume = f"{np.count_nonzero(open_case.labels.data == 1) * np.prod(scans.STEPS) / 1000:.2f}"
    wanted = ["Flagged", "not a medical device", "smoothness", open_case.model.fingerprint[:12], volume, "all together"]
    for text in [*wanted, *(f"{part} {MARKUP}" for part in ("case", "note", "warning", "model"))]:
        assert text in page.text


@pytest.mark.skipif(not all(map(shutil.which, ("chromium", "pdftotext"))), reason="needs chromium and pdftotext")
def test_a_crowded_report_prints_on_one_page(tmp_path):
    open_case = scans.reopened(scans.case(3, "a long name " * 8))[0]
    structures = tuple(Structure(name=f"muscle group number {k}", label=k) for k in range(1, 13))
    labels = RunLengthMask.of((open_case.labels.data > 0) * (1 + np.indices(open_case.case.grid.shape)[0] % 12))
    warnings = tuple(f"{k} " + "unlike the training scans " * 4 for k in range(4))
    review = open_case.review.but(labels=labels, note="word " * (MAX_NOTE // 5), warnings=warnings, level=7, height=170)
    open_case = replace(open_case, model=open_case.model.model_copy(update={"structures": structures}), review=review)
    write_report(page := tmp_path / "page.html", open_case, "model")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path}/profile"]
    command = ["chromium", *options, f"--print-to-pdf={tmp_path}/page.pdf", page.as_uri()]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    words = subprocess.check_output(["pdftotext", "-bbox", tmp_path / "page.pdf", "-"], encoding="utf-8")
    top = {word: float(y) for y, word in re.findall(r'yMin="([\d.]+)"[^>]*>([^<]+)</word>', words)}
    assert words.count("<page ") == 1
    assert top["window"] < top["Measurements"] < top["treatment."]
