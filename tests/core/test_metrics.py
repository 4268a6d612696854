import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.distance import cdist

from levelcrf.core.metrics import dice, hd95, jaccard, volume_error


def box(*spans, shape=(12, 40, 40)):
    mask = np.zeros(shape, bool)
    mask[tuple(slice(*span) for span in spans)] = True
    return mask


def test_overlaps_agree_with_simpleitk():
    found, truth = np.random.default_rng(0).random((2, 8, 20, 20)) > [[[[0.4]]], [[[0.6]]]]
    other = sitk.LabelOverlapMeasuresImageFilter()
    other.Execute(*(sitk.GetImageFromArray(mask.astype(np.uint8)) for mask in (found, truth)))
    assert dice(found, truth) == pytest.approx(other.GetDiceCoefficient())
    assert jaccard(found, truth) == pytest.approx(other.GetJaccardCoefficient())


def test_hd95_takes_the_spacing_of_the_axis_that_differs():
    truth = box((2, 6), (5, 30), (5, 30))
    assert hd95(box((2, 8), (5, 30), (5, 30)), truth, (5, 0.5, 1)) == 10
    assert hd95(box((2, 6), (5, 34), (5, 30)), truth, (5, 0.5, 1)) == 2


def test_hd95_of_a_picture_is_between_outlines_as_brute_force_has_it():
    y, x = np.ogrid[:40, :40]
    discs = [np.hypot(y - 20, x - 18) < 12, np.hypot(y - 17, x - 22) < 7]
    rims = [np.argwhere(d & ~np.all([np.roll(d, s, a) for s in (1, -1) for a in (0, 1)], axis=0)) for d in discs]
    between = cdist(rims[0] * [2, 1], rims[1] * [2, 1])
    expected = max(np.percentile(between.min(axis=axis), 95) for axis in (0, 1))
    assert hd95(discs[0][None], discs[1][None], (9, 2, 1)) == pytest.approx(expected)


def test_the_end_of_what_is_known_is_no_surface():
    known = box((5, 6), (0, 40), (0, 40))
    found, truth = box((1, 11), (5, 33), (5, 33)), box((5, 6), (8, 30), (8, 30))
    assert hd95(found, truth, (5, 1, 1), known) == pytest.approx(hd95(found[5], truth[5], (1, 1)))


def test_volume_error_is_signed_and_empty_masks_invent_no_number():
    empty, small, large = box((0, 0)), box((0, 4)), box((0, 5))
    assert (volume_error(large, small), volume_error(small, large)) == (25, -20)
    assert (dice(empty, empty), dice(empty, small)) == (1, 0)
    assert volume_error(small, empty) is None
    assert hd95(empty, small, (1, 1, 1)) is None
