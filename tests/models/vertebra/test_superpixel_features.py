from itertools import product

import numpy as np
import pytest
from scipy import ndimage
from skimage.feature import structure_tensor_eigenvalues

from levelcrf.filters import planar
from levelcrf.models.vertebra import superpixels
from levelcrf.models.vertebra.localisation import RAYS, Match, Templates, best_path, upper_contour

SPACING = (2.0, 0.8, 1.1)
Y, X = np.indices((120, 100)) * np.array(SPACING[1:])[:, None, None]


def disc(y, x, radius):
    return np.hypot(Y - y, X - x) < radius


def lollipop(y, x):
    """A body with a spinous process."""
    return disc(y, x, 16) | ((np.abs(X - x) < 2.5) & (y < Y) & (y + 45 > Y))


def test_superpixels_follow_an_edge_and_have_the_asked_size():
    shape = disc(45, 50, 22)
    index = superpixels.partition(shape.astype(np.float32), SPACING)
    votes = superpixels.tally(index, shape.astype(int), 2)
    assert votes.sum(axis=1).min() > 0
    squares = superpixels.tally((Y // 5 * 100 + X // 5).astype(int), shape.astype(int), 2)
    assert votes.min(axis=1).sum() < squares.min(axis=1).sum() / 2
    assert votes.sum(axis=1).mean() * 0.8 * 1.1 == pytest.approx(25, rel=0.3)


def test_boundaries_are_measured_in_millimetres():
    pairs, lengths = superpixels.touching(np.array([[0, 0, 1], [0, 0, 1], [2, 2, 2]]), (9, 2, 3))
    assert pairs.tolist() == [[0, 1], [0, 2], [1, 2]]
    assert lengths.tolist() == [4, 6, 3]


def test_summaries_agree_with_numpy():
    rng = np.random.default_rng(0)
    maps, index = rng.normal(size=(3, 9, 11)).astype(np.float32), rng.integers(1, 7, (9, 11))
    index[0, 0] = 0
    expected = [[[m[index == k].mean(), *np.percentile(m[index == k], [10, 90])] for m in maps] for k in range(7)]
    np.testing.assert_allclose(superpixels.summarise(maps, index), expected, atol=1e-5)


def test_the_features_are_those_of_table_1():
    match = Match(np.array([[45.0, 50.0]]), np.full((1, len(RAYS)), 16.0))
    tone = lollipop(45, 50)[None].astype(np.float32)
    found = superpixels.Superpixels.of(tone, match, 0, np.array([[-30, -30], [60, 30]]), SPACING)
    assert found.rows.shape == (found.index.max() + 1, 196)
    assert list(superpixels.GROUPS.values()) == [20, 128, 6, 6, 12, 24]
    np.testing.assert_allclose(found.rows[:, :20].reshape(-1, 2, 10).sum(axis=2), 1, atol=1e-5)
    neighbours = found.pairs[found.pairs[:, 0] == 0, 1]
    np.testing.assert_allclose(found.rows[0, 10:20], found.rows[neighbours, :10].mean(axis=0), atol=1e-6)

    # A half disc's centroid lies 4r / 3π from its chord.
    middles = np.array([ndimage.mean(axis[found.box], found.index, range(len(found.rows))) for axis in (Y, X)]).T
    np.testing.assert_allclose(found.rows[:, [148, 151]], middles - [45 - 64 / (3 * np.pi), 50], atol=0.3)
    outward = middles - [45, 50]
    above = (outward[:, 0] < -5) & (np.hypot(*outward.T) > 22)
    expected = outward[above] / np.hypot(*outward[above].T)[:, None]
    np.testing.assert_allclose(found.rows[above][:, [154, 157]], expected, atol=0.2)


def test_the_log_of_a_parabola_is_its_curvature():
    found = planar.laplacian((0.01 * (Y - 48) ** 2 + 0.02 * (X - 55) ** 2).astype(np.float32), 2.0, SPACING)
    np.testing.assert_allclose(found[30:-30, 30:-30], 4 * 0.06, rtol=0.01)


def test_tensor_eigenvalues_agree_with_scikit_image():
    slopes = np.random.default_rng(0).normal(size=(2, 60, 60)).astype(np.float32)
    sigmas = 2 / np.array(SPACING[1:])
    tensor = [ndimage.gaussian_filter(slopes[i] * slopes[j], sigmas) for i, j in [(0, 0), (0, 1), (1, 1)]]
    found = planar.tensor_eigenvalues(slopes, 2.0, SPACING)
    np.testing.assert_allclose(found[:, 12:-12, 12:-12], structure_tensor_eigenvalues(tensor)[:, 12:-12, 12:-12], 0.02)


def test_sift_puts_an_edge_in_its_cells_and_orientation():
    def described(picture):
        slopes = planar.gradient(picture.astype(np.float32), SPACING)
        return planar.sift(slopes, np.array([[60.0, 50.0]]), 6.0, SPACING).reshape(4, 4, 8)

    upright = described(20.0 * (X > 55 + 9))
    assert np.linalg.norm(upright[:, 3, 0]) == pytest.approx(1, abs=0.03)
    assert np.linalg.norm(described(20.0 * (Y > 48 - 9))[0, :, 2]) == pytest.approx(1, abs=0.03)
    np.testing.assert_allclose(described(60.0 * (X > 55 + 9) + 7), upright, atol=0.01)
    assert not described(np.ones(X.shape)).any()


def test_the_contour_is_the_top_of_the_body_without_the_process():
    centre, radii = upper_contour(lollipop(30, 60), SPACING)
    np.testing.assert_allclose(centre, [30, 60], atol=1)
    np.testing.assert_allclose(radii, 16, atol=1.3)


def test_the_path_is_the_best_of_all():
    gains = np.random.default_rng(3).normal(size=(4, 3, 4)).astype(np.float32)

    def worth(path):
        return gains[range(4), *np.transpose(path)].sum() - (np.abs(np.diff(path, axis=0)) @ [0.3, 0.5]).sum()

    best = max(map(worth, product(np.ndindex(3, 4), repeat=4)))
    assert worth(best_path(gains.copy(), 0.3, 0.5)) == pytest.approx(best)


def test_the_match_ignores_a_brighter_aorta_and_bridges_a_disc():
    templates = Templates.of([lollipop(30, 60)], [SPACING])
    tone = np.stack([lollipop(44, 40) * (number != 3) + 1.8 * disc(20, 85, 10) for number in range(7)])
    match = templates.match(tone.astype(np.float32), SPACING)
    np.testing.assert_allclose(match.centres, [[44, 40]] * 7, atol=2)
