import numpy as np
from scipy.optimize import approx_fprime
from scipy.special import expit, log_softmax

from levelcrf.models.crf import PseudoLikelihoodSamples, edge_weights, fit_weights, loss
from levelcrf.models.neural.mlp import MLP, back_propagate, fit_mlp


def sampled_crf(rng, w, v, spacing):
    """Gibbs-sample Eq. 7 on a chequerboard, with edges written out from Eq. 6."""
    features = rng.normal(size=(2, 1, 220, 220)).astype(np.float32)
    node = np.tensordot(w[:2], features[:, 0], 1) + w[2]
    down, across = (
        np.tensordot(v, 1 / (1 + np.abs(np.diff(features[:, 0], axis=axis)) / spacing[axis]), 1) / spacing[axis]
        for axis in (1, 2)
    )
    sign = np.where(node > 0, 1.0, -1.0)
    black = np.indices(node.shape).sum(axis=0) % 2 == 0
    for sweep in range(120):
        logits = node.copy()
        logits[:-1] += down * sign[1:]
        logits[1:] += down * sign[:-1]
        logits[:, :-1] += across * sign[:, 1:]
        logits[:, 1:] += across * sign[:, :-1]
        sign = np.where(black == sweep % 2, np.where(rng.random(node.shape) < expit(logits), 1, -1), sign)
    return features, sign[None] > 0


def learned(w, v, spacing=(1, 2, 1)):
    rng = np.random.default_rng(0)
    features, inside = sampled_crf(rng, np.array(w), np.array(v), spacing)
    return fit_weights(
        [PseudoLikelihoodSamples.sample(features, features, inside, np.ones_like(inside), spacing, 45_000, rng)]
    )


def test_weights_are_recovered_from_a_sampled_crf():
    w, v = learned([1.0, -0.5, 0.2], [0.9, 0.3])
    np.testing.assert_allclose(w, [1.0, -0.5, 0.2], atol=0.06)
    np.testing.assert_allclose(v, [0.9, 0.3], atol=0.12)


def test_a_repulsive_edge_feature_is_switched_off():
    _, v = learned([1.0, -0.5, 0.0], [1.2, -0.6])
    assert v[0] > 0.3
    assert v[1] == 0


def test_edge_weights_are_equation_6():
    features = np.array([[[[0.0, 3, 3]]], [[[1.0, 1, 2]]]], np.float32)
    across = edge_weights(features, np.array([2.0, 1.0]), (1, 1, 1))[2]
    np.testing.assert_allclose(across[0, 0, :2], [2 / 4 + 1, 2 + 1 / 2])


def test_pseudolikelihood_gradient_matches_finite_differences():
    rng = np.random.default_rng(1)
    data = rng.normal(size=(50, 4)), rng.random(50) < 0.4, rng.dirichlet(np.ones(50))
    at = rng.normal(size=4)
    np.testing.assert_allclose(loss(at, *data)[1], approx_fprime(at, lambda x: loss(x, *data)[0]), atol=1e-6)


def test_back_propagation_matches_finite_differences():
    rng = np.random.default_rng(2)
    rows, labels = rng.normal(size=(20, 3)), rng.integers(3, size=20)
    weights, gradient = rng.normal(size=(2, 4 * 5 + 6 * 3)).astype(np.float32)
    inputs = np.c_[rows, np.ones(20)].astype(np.float32)
    back_propagate(weights, np.array([3, 5, 3]), inputs, labels.astype(np.int8), gradient)

    def entropy(flat):
        scores = MLP(layers=(flat[:20].reshape(4, 5), flat[20:].reshape(6, 3))).scores(rows)
        return -log_softmax(scores, axis=1)[np.arange(20), labels].mean()

    np.testing.assert_allclose(gradient, approx_fprime(weights.astype(float), entropy), atol=1e-5)


def test_the_network_learns_what_no_line_can():
    rows = np.random.default_rng(3).normal(50, 10, (4000, 2)).astype(np.float32)
    labels = ((rows[:, 0] > 50) ^ (rows[:, 1] > 50)).astype(int)
    network = fit_mlp(rows, labels, np.arange(3000), (16, 2), 400, (0,))
    assert (network.scores(rows[3000:]).argmax(axis=1) == labels[3000:]).mean() > 0.95
