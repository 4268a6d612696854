import numpy as np
import pytest
from scipy import ndimage
from skimage.graph import MCP_Geometric

from benchmarks.annotator import paint_slice, paint_stroke, three_slices
from levelcrf.annotate.preview import ScribbleClassifier, Start, most_useful_slice
from levelcrf.core.case import Case
from levelcrf.core.metrics import dice
from levelcrf.core.volume import Grid, Volume
from levelcrf.filters.geodesic import geodesic
from levelcrf.models.prediction import BACKGROUND
from levelcrf.models.structure import Structure

ONE = [Structure(name="bright")]
TWO = [*ONE, Structure(name="dark", label=2)]
SHAPE = (24, 64, 64)


def ball(centre, radius):
    return radius >= np.linalg.norm((np.indices(SHAPE).T - centre) * (2, 1, 1), axis=-1).T


BODY, BRIGHT, DARK, TWIN = ball((12, 32, 32), 30), ball((12, 22, 20), 9), ball((12, 22, 44), 7), ball((12, 50, 34), 6)
IMAGE = BODY * (100 + 50 * (BRIGHT | TWIN) - 45 * DARK + np.random.default_rng(0).normal(0, 9, SHAPE))


@pytest.fixture(scope="module")
def classifier():
    return ScribbleClassifier(Case.from_arrays("balls", {"image": IMAGE}, (2, 1, 1)))


def strokes_of(*lines):
    strokes = np.zeros(SHAPE, np.uint8)
    for value, row, column in lines:
        strokes[12, row - 1 : row + 2, column - 4 : column + 5] = value
    return strokes


def test_geodesic_distance_agrees_with_scikit_image():
    seeds = np.zeros((5, 12, 12), bool)
    seeds[2, 1, 1] = True
    cost = np.ones(seeds.shape)
    cost[:, :9, 6] = np.inf
    expected, _ = MCP_Geometric(cost, sampling=(3, 1, 1)).find_costs([(2, 1, 1)])
    np.testing.assert_allclose(geodesic(seeds, cost, (3, 1, 1)), expected, rtol=1e-5)


def test_one_stroke_finds_its_structure_though_no_background_is_painted(classifier):
    fitted = classifier.learn(strokes_of((1, 22, 20)), ONE)
    labels = fitted.volume().labels
    assert dice(labels > 0, BRIGHT) > 0.8
    assert dice(fitted.slice(0, 12).labels[0], labels[12]) > 0.95
    assert dice(fitted.slice(2, 20).labels[..., 0], labels[..., 20]) > 0.95


def test_outside_strokes_alone_find_nothing(classifier):
    assert not classifier.learn(strokes_of((BACKGROUND, 36, 32)), ONE).volume().labels.any()
    assert not classifier.learn(None, ONE).volume().labels.any()


def test_two_structures_come_out_as_one_label_map(classifier):
    labels = (
        classifier.learn(strokes_of((1, 22, 20), (2, 22, 44), (2, 26, 44), (BACKGROUND, 36, 32)), TWO).volume().labels
    )
    assert dice(labels == 1, BRIGHT) > 0.8
    assert dice(labels == 2, DARK) > 0.7


def test_complete_slices_are_kept_and_teach_the_rest(classifier):
    strokes = np.zeros(SHAPE, np.uint8)
    for index in (chosen := three_slices(BRIGHT)):
        paint_slice(strokes, BRIGHT, index)
    preview = classifier.learn(strokes, ONE).volume()
    assert np.array_equal(preview.labels[chosen], BRIGHT[chosen])
    assert dice(np.delete(preview.labels, chosen, axis=0), np.delete(BRIGHT, chosen, axis=0)) > 0.9
    assert most_useful_slice(preview.uncertainty, classifier.case.grid) not in chosen


def test_a_start_is_mended_round_a_stroke_and_kept_to_the_voxel_elsewhere(classifier):
    ragged = TWIN & (np.random.default_rng(0).random(SHAPE) < 0.8)
    start = Start(ragged.astype(np.uint8), "imported")
    assert np.array_equal(classifier.learn(None, ONE, start).volume().labels, ragged)
    labels = classifier.learn(strokes_of((1, 22, 20)), ONE, start).volume().labels
    assert dice(labels[:, :38], BRIGHT[:, :38]) > 0.85
    assert np.array_equal(labels[:, 38:], ragged[:, 38:])


def test_a_picture_with_its_structure_outside_the_seeming_body():
    picture, truth = np.random.default_rng(0).normal(5, 1, (90, 90)), np.zeros((1, 90, 90), bool)
    picture[10:50, 10:80] += 200
    picture[68:80, 30:50] += 9
    truth[0, 68:80, 30:50] = True
    classifier, strokes = (
        ScribbleClassifier(Case.from_arrays("picture", {"image": picture})),
        np.zeros(truth.shape, np.uint8),
    )
    found = np.zeros_like(truth)
    assert not classifier.stack.scan.fills_view
    for _ in range(3):
        paint_stroke(strokes, truth, found)
        found = classifier.learn(strokes, ONE).volume().labels > 0
    assert found[truth].mean() > 0.9
    assert found.mean() < 0.1


def test_the_most_useful_slice_is_counted_on_the_cases_grid():
    grid = Grid.regular((30, 8, 8), (1, 1, 1))
    coarse = grid.crop(np.s_[6:, :, :]).with_spacing((3, 1, 1))
    uncertainty = np.zeros(coarse.shape, np.uint8)
    assert most_useful_slice(Volume(uncertainty, coarse), grid) == 15
    uncertainty[4] = 200
    assert most_useful_slice(Volume(uncertainty, coarse), grid) == 19


def test_the_scripted_annotator_paints_one_short_true_stroke_on_the_largest_error():
    strokes = np.zeros(SHAPE, np.uint8)
    index = paint_stroke(strokes, BRIGHT, TWIN)
    assert BRIGHT[strokes > 0].all()
    assert 0 < np.count_nonzero(strokes[index] == 1) == np.count_nonzero(strokes) < 80
    assert ndimage.label(strokes)[1] == 1
