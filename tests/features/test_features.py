from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from levelcrf.core.metrics import dice
from levelcrf.features.multiscale import sample_offsets
from levelcrf.features.paper import paper_features
from levelcrf.filters.gaussian import gaussian
from levelcrf.filters.min_max import min_max_filter
from levelcrf.preprocessing.bias_field import correct_bias_field
from levelcrf.preprocessing.body_mask import find_body
from levelcrf.preprocessing.labels import make_example
from levelcrf.preprocessing.normalisation import IntensityLevels
from levelcrf.preprocessing.pipeline import preprocess

NOISE = np.random.default_rng(0).normal(size=(15, 30, 31)).astype(np.float32)


def test_smoothing_is_a_gaussian_in_millimetres():
    inner = np.s_[4:-4, 8:-8, 8:-8]
    expected = ndimage.gaussian_filter(NOISE, (1, 2, 2))
    np.testing.assert_allclose(gaussian(NOISE, 2, (2, 1, 1))[inner], expected[inner], atol=2e-3)


@pytest.mark.parametrize("reach", [2, 6, 40])
def test_extremes_match_scipy(reach):
    low, high = min_max_filter(NOISE, reach, (2, 1, 1))
    window = (reach + 1, 2 * reach + 1, 2 * reach + 1)
    np.testing.assert_array_equal(low, ndimage.minimum_filter(NOISE, window))
    np.testing.assert_array_equal(high, ndimage.maximum_filter(NOISE, window))


def test_probes_step_in_millimetres_and_stop_at_the_border():
    offsets = np.array([[4.0, 0, 0], [0, 0, 4], [0, -99, 0]])
    rows = sample_offsets(NOISE[None], np.array([[5, 6, 7]]), np.zeros(3), offsets, np.eye(3)[None], (2, 1, 1))
    assert rows.tolist() == [[NOISE[7, 6, 7], NOISE[5, 6, 11], NOISE[5, 0, 7]]]


def test_outline_keeps_the_lungs_and_leaves_out_the_table():
    y, x = np.mgrid[:100, :100]
    body = np.hypot(y - 45, x - 50) < 38
    ct = np.where(body, 40, -1000)
    ct[np.hypot(y - 45, x - 35) < 12] = -850
    ct[83:85, 5:95] = 300  # touches the back
    found = find_body([ct[None]], [IntensityLevels.of(ct[None], ct=True)], (1, 2, 2))[0]
    assert dice(found, body) > 0.98
    assert found[45, 35]
    assert not found[84, :30].any()


def test_a_crop_has_no_outline():
    crop = 100 + 10 * NOISE
    assert find_body([crop], [IntensityLevels.of(crop, ct=False)], (1, 1, 1)) is None


def test_symmetry_image_shows_only_what_is_on_one_side(model, head):
    scan = preprocess(head(0), model.plan)
    image = scan.body[None].astype(np.float32)
    image[0, 6, 15, 8] = 5
    difference = paper_features(replace(scan, image=image), symmetry=True)[1]
    assert np.argwhere(np.abs(difference) > 1).tolist() == [[6, 15, 8], [6, 15, scan.grid.shape[2] - 9]]


@pytest.mark.parametrize("located", [True, False])
def test_shading_is_removed_and_the_lesion_is_not(model, head, located):
    case = head(1)
    field = np.exp(np.linspace(-0.3, 0.3, case.grid.shape[2]))
    shaded = replace(case, channels={name: data * field for name, data in case.channels.items()})
    clean, example = (make_example(preprocess(c, model.plan), c, model.structures, False) for c in (case, shaded))
    before, after = (
        example.scan.image[0],
        correct_bias_field(example.scan, example.target > 0 if located else None).image[0],
    )
    likeness = [
        np.corrcoef(image[clean.scan.body], clean.scan.image[0][clean.scan.body])[0, 1] for image in (before, after)
    ]
    assert likeness[0] < 0.85 < 0.97 < likeness[1]


@pytest.mark.parametrize("sigma", [0.7, 3])
def test_smoothing_a_large_picture_leaves_no_seams(sigma):
    picture = np.random.default_rng(1).normal(size=(1, 150, 171)).astype(np.float32)

    def blur(values):
        return ndimage.gaussian_filter(values, (0, sigma, sigma), mode="constant")

    expected = blur(picture) / blur(np.ones_like(picture))
    np.testing.assert_allclose(gaussian(picture, sigma, (1, 1, 1)), expected, atol=2e-3)
