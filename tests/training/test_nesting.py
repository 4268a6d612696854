"""Structures that nest or overlap, from training to every export."""

import nrrd
import numpy as np
import pydicom
import pytest

from levelcrf import Volume, dice, load_dataset
from levelcrf.interactive.corrections import correct
from levelcrf.io.masks import read_mask, write_mask
from levelcrf.review.measurements import measure
from levelcrf.settings import train_settings
from levelcrf.training.labels import structures_of
from tests.io import twins

NESTED = {"whole": (1, 2), "back": (2,)}


@pytest.fixture(scope="module")
def nested(quick_train, heads):
    return quick_train(heads, structures=NESTED)


@pytest.mark.parametrize(
    ("structures", "labels"),
    [
        ({"whole": (1, 2, 4), "core": (1, 4), "enhancing": (4,)}, [(2, 1, 4), (1, 4), (4,)]),
        ({"a": (1, 2), "b": (2, 3)}, [(1, 2), (3, 2)]),
        ({"a": (5, 6), "b": (1,)}, [(1,), (2,)]),
        ({"a": (300, 400), "b": (400,)}, [(1, 2), (2,)]),
    ],
)
def test_the_label_map_has_a_value_for_each_part(structures, labels):
    assert [one.labels for one in structures_of(train_settings(structures=structures))] == labels


@pytest.mark.parametrize("choices", [{}, {"kind": "active-regions"}], ids=str)
def test_each_is_found_and_the_inner_one_stays_inside(quick_train, heads, head, choices):
    case = head(10)
    result = quick_train(heads, structures=NESTED, **choices).segment(case)
    assert dice(result.mask_of("whole"), case.labels > 0) > 0.88
    assert dice(result.mask_of("back"), case.labels == 2) > 0.8
    assert dice(result.probability("back") > 0.5, case.labels == 2) > 0.7
    assert not (result.mask_of("back") & ~result.mask_of("whole")).any()


def test_an_absent_part_is_a_finding_and_an_absent_whole_a_warning(nested, head):
    prediction = nested.prepare(head(10))
    inside = np.where(prediction.potentials[0].node > 0, 1, -1).astype(np.float32)
    assert prediction.segmentation([inside, -np.abs(inside)]).warnings == ()
    assert "no whole was found" in prediction.segmentation([-np.abs(inside)] * 2).warnings[0]


def test_a_stroke_of_the_inner_one_adds_to_both(nested, head):
    case = head(10)
    strokes = np.zeros(case.grid.shape, np.uint8)
    strokes[7, 5:7, 14:18] = 2
    corrected = correct(nested.prepare(case), strokes)
    assert all((one.fixed == 1).any() and not (one.fixed == -1).any() for one in corrected.potentials)
    assert corrected.solve().mask_of("whole")[strokes > 0].all()


def test_each_is_measured_whole(nested, head):
    case = head(10)
    volumes = {one.name: one["Volume"] for one in measure(case, case.labels, nested.structures)}
    assert volumes == pytest.approx(
        {"whole": 0.016 * (case.labels > 0).sum(), "back": 0.016 * (case.labels == 2).sum()}
    )


def test_nrrd_and_dicom_hold_segments_that_overlap(nested, tmp_path):
    twins.dicom(tmp_path / "ct", twins.dicom_slices(twins.VALUES))
    (case,) = load_dataset(tmp_path / "ct")
    labels = np.zeros(case.grid.shape, np.uint8)
    labels[1:3, 1:4, 1:4], labels[1, 2, 1:3] = 1, 2
    for name in ("m.nii.gz", "m.nrrd", "m.dcm"):
        write_mask(tmp_path / name, Volume(labels, case.grid), case.source, nested.structures)
        np.testing.assert_array_equal(read_mask(tmp_path / name, case.grid, case.source), labels)
    layers, header = nrrd.read(str(tmp_path / "m.nrrd"))
    assert [np.count_nonzero(layers[int(header[f"Segment{k}_Layer"])]) for k in (0, 1)] == [18, 2]
    assert pydicom.dcmread(tmp_path / "m.dcm").pixel_array.sum() == 20
