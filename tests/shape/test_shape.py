from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from levelcrf import Energy, InputError, evolve, graph_cut
from levelcrf.core.metrics import dice
from levelcrf.shape.energy import ShapeEnergy, squared_force
from levelcrf.shape.prior import ShapePrior, learn_prior, prior_from_mask
from levelcrf.solvers.level_set import converge

SHAPE, SPACING = (1, 100, 100), (3.0, 1.0, 1.0)


def oval(across, down, centre=(50, 50), turn=0.0):
    _, y, x = np.indices(SHAPE)
    point = ((x - centre[1]) + 1j * (y - centre[0])) * np.exp(1j * np.radians(turn))
    return (point.real / across) ** 2 + (point.imag / down) ** 2 < 1


def trunk(size, centre, wall=3):
    """A ring, and the body round it."""
    ring = oval(size, 0.7 * size, centre) & ~oval(size - wall, 0.7 * size - wall, centre)
    return ring, oval(1.2 * size, 0.84 * size, centre)


def ring_prior(wall=3):
    rings, bodies = zip(*(trunk(26 + 2 * k, (44 + 3 * k, 55 - 2 * k), wall) for k in range(5)), strict=True)
    return learn_prior(rings, bodies, [SPACING] * 5)


def placed(term, pose=None):
    return term.distance(SHAPE, SPACING, pose) > 0


def test_a_thin_ring_survives_the_mean_and_is_placed_by_the_outline():
    prior, (ring, body) = ring_prior(), trunk(33, (57, 46))
    assert dice(placed(ShapeEnergy(prior, prior.place(body, SPACING))), ring) > 0.85


def test_no_labels_give_no_prior():
    assert learn_prior([np.zeros(SHAPE, bool)], [np.ones(SHAPE, bool)], [SPACING]) is None
    with pytest.raises(InputError, match="empty"):
        prior_from_mask(np.zeros((5, 5)), (1, 1))


@pytest.mark.parametrize(("shape", "spacing"), [((30, 40), (1, 2)), ((1, 30, 40), (5, 1, 1)), ((8, 30, 40), (4, 1, 1))])
def test_a_painted_prior_lies_where_it_was_painted(shape, spacing):
    mask = np.zeros(shape, bool)
    mask[..., 5:20, 22:] = True
    assert np.array_equal(ShapeEnergy(*prior_from_mask(mask, spacing)).distance(shape, spacing) > 0, mask)


def test_moving_by_hand():
    term = ShapeEnergy(*prior_from_mask(oval(20, 10), SPACING)).moved((0, 5, -8), 30, 1.3)
    assert dice(placed(term), oval(26, 13, (55, 42), 30)) > 0.97
    assert np.abs(np.diff(term.distance(SHAPE, SPACING))).max() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("form", ["signed", "squared"])
def test_the_pose_is_recovered_in_spite_of_a_stray_island(form):
    truth = oval(27, 15, (54, 45), 15)
    term = ShapeEnergy(*prior_from_mask(oval(24, 14), SPACING), form, beta={"signed": 0.1, "squared": 0.005}[form])
    node = np.where(truth | oval(5, 5, (10, 88)), 4, -4)
    state = converge(Energy(node, 1, SPACING, shape=term), np.ones(SHAPE, bool))
    assert dice(placed(term), truth) < 0.82
    assert dice(placed(term, state.pose), truth) > 0.96
    assert next(evolve(Energy(node, 2, SPACING, shape=replace(term, beta=1)), state)).pose is state.pose
    moved = term.moved((0, 3, 0))
    assert next(evolve(Energy(node, 2, SPACING, shape=moved), state)).pose is moved.pose


def test_the_pose_is_recovered_in_three_dimensions():
    shape, spacing = (16, 40, 40), (2.5, 1, 1)

    def ball(centre, radii):
        places = np.moveaxis(np.indices(shape), 0, -1) * spacing
        return (((places - centre) / radii) ** 2).sum(axis=-1) < 1

    truth = ball((22, 17, 21), (12, 8, 14))
    term = ShapeEnergy(*prior_from_mask(ball((19, 20, 20), (11, 9, 12)), spacing), beta=0.1)
    state = converge(Energy(np.where(truth, 3, -3), 1, spacing, shape=term), np.ones(shape, bool))
    assert dice(term.distance(shape, spacing, state.pose) > 0, truth) > 0.93


@pytest.mark.parametrize(("form", "beta"), [("signed", 1), ("squared", 0.1)])
def test_the_prior_tells_a_ring_from_organs_that_look_the_same(form, beta):
    prior, (ring, body) = ring_prior(wall=6), trunk(33, (53, 48), wall=6)
    node = np.where(ring | oval(20, 11, (53, 48)), 1, -1) + np.random.default_rng(0).normal(size=SHAPE)
    energy = Energy(node, 1, SPACING, shape=ShapeEnergy(prior, prior.place(body, SPACING), form, beta))
    assert dice(graph_cut(energy).mask, ring) < 0.8
    assert dice(converge(energy, body).mask, ring) > 0.92


def test_the_prior_does_not_dwindle_with_a_contour_that_only_smoothness_moves():
    term = ShapeEnergy(*prior_from_mask(oval(20, 14), SPACING), beta=0.2)
    state = converge(Energy(np.full(SHAPE, 0.01), 5, SPACING, shape=term), placed(term))
    assert state.mask.any()
    assert placed(term, state.pose).sum() > 0.95 * placed(term).sum()


def test_with_no_weight_the_prior_changes_nothing():
    node, term = np.where(oval(30, 20), 1, -1), ShapeEnergy(*prior_from_mask(oval(9, 9), SPACING))
    plain, shaped = (converge(Energy(node, 1, SPACING, shape=shape), oval(40, 40)) for shape in (None, term))
    assert np.array_equal(plain.phi, shaped.phi)
    assert plain.terms == shaped.terms


@pytest.mark.parametrize("size", [17, 23])
def test_the_squared_pull_is_the_gradient_of_eq_10(size):
    term = ShapeEnergy(*prior_from_mask(oval(20, 20), SPACING), "squared", beta=1)
    inner, outer = oval(size - 0.5, size - 0.5), oval(size + 0.5, size + 0.5)
    force = squared_force(oval(size, size), term.distance(SHAPE, SPACING), SPACING, term.prior.reach)
    fall = term.cost(inner, SPACING) - term.cost(outer, SPACING)
    assert force[outer & ~inner].sum() * np.prod(SPACING) == pytest.approx(fall, rel=0.35)


@pytest.mark.parametrize(
    "damage",
    [
        {"distance": np.ones((4, 4), np.float32)},
        {"distance": np.full((1, 4, 4), np.nan, np.float32)},
        {"distance": np.ones((0, 4, 4), np.float32)},
        {"distance": np.ones((1, 4, 4), np.int64)},
        {"spacing": (1, 0, 1)},
        {"body_size": (1, -1, 1)},
        {"follows_body": (0, 900, 0)},
        {"corner": (0, 1e300, 0)},
    ],
)
def test_a_damaged_prior_is_refused(damage):
    prior, _ = prior_from_mask(oval(9, 9), SPACING)
    with pytest.raises(ValidationError):
        ShapePrior(**dict(prior) | damage)
