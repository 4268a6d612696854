import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from levelcrf.models.base import TrainingSet
from levelcrf.models.vertebra.lmnn import learn_metric, loss
from levelcrf.models.vertebra.potentials import TrainingSlice
from levelcrf.models.vertebra.refiner import vetoed
from levelcrf.models.vertebra.sampling import slice_folds
from levelcrf.models.vertebra.svm import Svm, platt
from levelcrf.preprocessing.scan import Example
from levelcrf.settings import TrainSettings


def test_the_stored_svm_agrees_with_scikit_learn():
    rows, new = np.random.default_rng(0).normal(size=(2, 200, 4)).astype(np.float32)
    inside = np.hypot(rows[:, 0], rows[:, 1]) < 1
    expected = SVC(C=3, gamma=0.5).fit(rows, inside).decision_function(new)
    machine = Svm.fit(rows, inside, 0.5, 3)
    np.testing.assert_allclose(machine.values(new), expected, atol=0.02)
    np.testing.assert_allclose(machine.calibrated(2, -1).values(new), 2 * expected - 1, atol=0.04)
    assert (Svm.fit(rows, np.zeros(200, bool), 0.5, 3).values(new) < 0).all()


def test_platt_recovers_the_line_that_made_the_labels():
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000)
    assert platt(values, rng.random(20_000) < expit(3 * values - 1)) == pytest.approx((3, -1), abs=0.1)


def test_the_margin_loss_is_the_textbook_sum_and_has_its_gradient():
    rng = np.random.default_rng(0)
    rows, labels, matrix = rng.normal(size=(12, 5)), np.arange(12) % 2, rng.normal(0, 0.4, 10)
    targets, differ = (np.arange(12)[:, None] + [2, 4]) % 12, labels[:, None] != labels

    def apart(i, j):
        return (((rows[i] - rows[j]) @ matrix.reshape(5, 2)) ** 2).sum()

    expected = sum(
        apart(i, j) + sum(max(1 + apart(i, j) - apart(i, k), 0) for k in np.flatnonzero(differ[i]))
        for i in range(12)
        for j in targets[i]
    )
    value, gradient = loss(matrix, rows, targets, differ)
    assert value == pytest.approx(expected / 12)
    np.testing.assert_allclose(gradient, approx_fprime(matrix, lambda m: loss(m, rows, targets, differ)[0]), atol=1e-4)


def test_the_metric_finds_the_one_feature_that_matters():
    labels = np.arange(400) % 2
    rows = np.random.default_rng(0).normal(0, 0.3, (400, 20)).astype(np.float32)
    rows[:, 0] = rows[:, 0] / 5 + 0.3 * labels

    def accuracy(points):
        return KNeighborsClassifier(3).fit(points[:200], labels[:200]).score(points[200:], labels[200:])

    assert accuracy(rows) < 0.8
    assert accuracy(rows @ learn_metric(rows[:200], labels[:200])) > 0.95


def test_only_known_pixels_vote():
    assert TrainingSlice(None, np.array([[0, 3, 4], [9, 2, 1], [9, 0, 0]]), 1.0, 0).labels.tolist() == [1, 0, -1]


def test_a_piece_stands_or_falls_whole_by_the_svms_probability():
    nodes, probability = np.array([[[[2.0, 3, -1, 2, 1]]]]), np.array([[[0.2, 0.9, 0, 0.6, 0.1]]])
    assert vetoed(nodes, probability).ravel().tolist() == [2, 3, -1, -2, -1]


def test_a_lone_patient_is_held_out_in_blocks():
    example = Example(None, np.array([-1, -1, 1, 1, 1, 1, 1, 1, -1]).reshape(-1, 1, 1), "one")
    alone = TrainingSet([example], 1, TrainSettings())
    assert slice_folds(alone)[0].tolist() == [0, 0, 0, 0, 1, 1, 2, 2, 2]
    pair = TrainingSet([Example(None, example.target, "two"), example], 1, TrainSettings())
    assert sorted(np.unique(home).tolist() for home in slice_folds(pair)) == [[0], [1]]
