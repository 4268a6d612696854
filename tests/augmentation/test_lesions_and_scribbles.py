from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.scribbles import scribbled
from levelcrf import Case, dice
from levelcrf.augmentation.lesions import are_lesions, with_pasted_lesion, without_lesion
from levelcrf.augmentation.pseudo_labels import is_scribbled, propagated
from levelcrf.preprocessing.labels import make_example
from levelcrf.preprocessing.pipeline import preprocess

PLACES = np.indices((160, 160)) - 79.5


def slice_with(seed, *balls):
    """A round body with bright balls, each a row, a column and a radius."""
    labels = np.any([np.hypot(PLACES[0] - y, PLACES[1] - x) < r for y, x, r in [(0, 0, 0), *balls]], axis=0)
    image = (np.hypot(*PLACES) < 70) * (100 + 60 * labels + np.random.default_rng(seed).normal(0, 8, labels.shape))
    return Case.from_arrays(f"s{seed}", {"mr": image}, (1, 1), labels.astype(np.uint8))


@pytest.fixture(scope="module")
def patients():
    return [slice_with(k, (7 * k - 20, (-1) ** k * (28 + 2 * k), 11 + k)) for k in range(6)]


@pytest.fixture(scope="module")
def lesion_model(quick_train, patients):
    return quick_train(patients, effort=0.2)


def examples(model, cases):
    return [make_example(preprocess(case, model.plan), case, model.structures, False) for case in cases]


def test_lesions_are_told_from_organs(lesion_model, patients):
    one_sided = [slice_with(k, (3 * k, 35, 12)) for k in range(4)]
    paired = [slice_with(k, (0, 35, 12 + k % 2), (0, -35, 13 - k % 2)) for k in range(4)]
    assert [are_lesions(examples(lesion_model, cases)) for cases in (patients, one_sided, paired)] == [
        True,
        False,
        False,
    ]


def test_copies_keep_their_labels_on_their_lesions(lesion_model, patients):
    example, rng = examples(lesion_model, patients)[5], np.random.default_rng(0)
    copies = [without_lesion(example), *(with_pasted_lesion(example, example, rng) for _ in range(5))]
    assert (copies[0].target.max(), max(ndimage.label(copy.target)[1] for copy in copies)) == (0, 2)
    for copy in copies:
        assert dice(ndimage.median_filter(copy.scan.image[0], (1, 3, 3)) > 2.7, copy.target > 0) > 0.9


def test_no_lesion_is_a_finding_and_a_second_one_is_found(lesion_model):
    result = lesion_model.segment(slice_with(10))
    assert not result.mask.any()
    assert not [warning for warning in result.warnings if "empty" in warning]
    case = slice_with(11, (10, 35, 16), (-20, -30, 5))
    assert lesion_model.segment(case).mask[case.labels[0] * (PLACES[1] < 0) > 0].mean() > 0.7


def test_scribbles_are_filled_in_but_stray_strokes_are_not(lesion_model, patients):
    known = np.zeros((1, 160, 160), bool)
    known[0, 20:23] = known[0, 60, 105:110] = True
    whole, drawn, stray = examples(
        lesion_model, [patients[0], scribbled(patients[0]), replace(patients[0], known=known)]
    )
    assert [is_scribbled(example) for example in (whole, drawn, stray)] == [False, True, False]
    filled = propagated(drawn).target
    assert dice(filled > 0, whole.target > 0) > 0.8
    assert (filled == whole.target)[filled >= 0].mean() > 0.995


def test_scribbles_on_many_scans_train_a_model(quick_train, patients):
    model, case = quick_train([scribbled(one) for one in patients], effort=0.2), slice_with(12, (5, 30, 14))
    assert dice(model.segment(case).mask, case.labels[0]) > 0.88
