import os
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from scipy import ndimage

from levelcrf import Energy, InputError, evolve, graph_cut
from levelcrf.core.metrics import dice
from levelcrf.settings import EvolveSettings
from levelcrf.solvers.distance import band
from levelcrf.solvers.level_set import converge
from levelcrf.solvers.timeline import Timeline

LOCAL = EvolveSettings(new_fronts=False)
GRIDS = [((70, 70), (1, 1)), ((1, 70, 70), (5, 1, 1)), ((36, 36, 36), (2, 2, 2)), ((13, 70, 70), (6, 1, 1))]
each_grid = pytest.mark.parametrize(("shape", "spacing"), GRIDS)


def radius(shape, spacing):
    """Millimetres from a point near the middle."""
    axes = [(np.arange(n) - (n - 1) / 2 + 0.13 * (n > 1)) * h for n, h in zip(shape, spacing, strict=True)]
    return np.sqrt(sum(axis**2 for axis in np.ix_(*axes)))


def noisy_ball(shape, spacing, scale=1.0):
    rng = np.random.default_rng(0)
    node = np.clip(16 - radius(shape, spacing), -15, 3) + rng.normal(size=shape)
    return Energy(scale * node, [scale * rng.uniform(0.3, 1.5, shape) for _ in shape], spacing)


def total(state):
    return sum(state.terms.values())


def ball_radii(state, distance):
    near = np.isfinite(state.front)
    return (distance + state.phi)[near]


@pytest.mark.parametrize(("shape", "spacing"), [((90, 90), (1, 1)), ((50, 100), (2, 1)), ((56, 56, 56), (1, 1, 1))])
def test_curvature_flow_shrinks_a_ball_as_theory_says(shape, spacing):
    """dR/dt = -(d - 1) / R, so R² falls at the same rate whatever R is, and the ball stays round until it is gone."""
    distance, first = radius(shape, spacing), 0.45 * shape[0] * spacing[0]
    states = [state.snapshot() for state in evolve(Energy(np.zeros(shape), 1, spacing), distance < first)]
    assert states[-1].converged
    assert not states[-1].mask.any()
    radii = [ball_radii(state, distance) for state in states[2:] if state.mask.any()]
    radii = [each for each in radii if each.mean() > 0.6 * first]
    falls = -np.diff([each.mean() ** 2 for each in radii])
    # A state is 16 sweeps, each of 1.3 times the explicit limit.
    time = 16 * 1.3 / (2 * np.sum(np.power(spacing, -2.0)))
    assert falls == pytest.approx(2 * (len(shape) - 1) * time, rel=0.12)
    assert max(each.std() for each in radii) < 0.2


@pytest.mark.parametrize("shape", [(60, 60), (40, 40, 40)])
def test_a_ball_grows_only_beyond_the_critical_radius(shape):
    distance = radius(shape, (1,) * len(shape))
    energy = Energy(np.where(distance < 18, (len(shape) - 1) / 10, -5), 1)
    assert not converge(energy, distance < 8.5, LOCAL).mask.any()
    assert dice(converge(energy, distance < 11.5, LOCAL).mask, distance < 18) > 0.95


@each_grid
def test_the_contour_travels_gradually_downhill_to_near_the_minimum(shape, spacing):
    energy = noisy_ball(shape, spacing)
    start = radius(shape, spacing) < 33
    states = [state.snapshot() for state in evolve(energy, start)]
    best, energies = graph_cut(energy), np.array([total(state) for state in states])
    assert np.array_equal(states[0].mask, start)
    assert [state.converged for state in states] == [False] * (len(states) - 1) + [True]
    assert 8 < len(states) < 200
    assert np.abs(np.diff([state.volume for state in states])).max() < 0.35 * states[0].volume
    assert np.diff(energies).max() < 1e-3 * (energies[0] - energies[-1])
    assert total(best) <= energies[-1] < 0.96 * total(best)
    assert dice(states[-1].mask, best.mask) > 0.97
    assert np.array_equal(converge(energy, start).phi, states[-1].phi)


@each_grid
def test_phi_is_the_distance_to_where_the_evidence_crosses_zero(shape, spacing):
    exact = 20.3 - radius(shape, spacing)
    phi = converge(Energy(exact, 0, spacing), exact > -10).phi
    coarsest = max(h for n, h in zip(shape, spacing, strict=True) if n > 1)
    errors = np.abs(phi - exact)
    assert np.abs(phi).max() == band(spacing)
    assert errors[np.abs(exact) < 0.5].mean() < 0.03 * coarsest
    assert errors[np.abs(exact) < 0.9 * band(spacing)].mean() < 0.2 * coarsest


@pytest.mark.parametrize(("shape", "spacing"), GRIDS[:4])
def test_fast_travel_keeps_a_ball_round(shape, spacing):
    distance = radius(shape, spacing)
    state = next(
        state for state in evolve(Energy(np.ones(shape), 0, spacing), distance < 14) if state.mask[distance > 27].any()
    )
    assert ball_radii(state, distance).std() < 0.06 * 27


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (7, 1, 5), (20, 20), (9, 9, 9)])
@pytest.mark.parametrize("start", [False, True])
def test_with_no_edges_each_voxel_follows_its_node(shape, start):
    rng = np.random.default_rng(1)
    node = rng.normal(size=shape) * 10 ** rng.uniform(-4, 2, shape)
    state = converge(Energy(node, 0), np.full(shape, start))
    assert state.converged
    assert np.array_equal(state.mask, node > 0)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_scale_of_the_energy_does_not_matter(scale):
    plain, scaled = (converge(noisy_ball((70, 70), (1, 1), s), np.ones((70, 70), bool)) for s in (1, scale))
    assert np.array_equal(plain.mask, scaled.mask)


def test_the_border_costs_nothing():
    half = np.indices((30, 30))[1] < 15
    assert np.array_equal(converge(Energy(np.zeros((30, 30)), 5), half, LOCAL).mask, half)


@pytest.mark.parametrize("shape", [(40, 40), (20, 20, 20)])
def test_a_sheet_one_voxel_thick_stays_just_when_it_pays_for_its_faces(shape):
    annotation = np.indices(shape)[0] == 10
    assert np.array_equal(converge(Energy(np.where(annotation, 2.2, -1), 1), annotation).mask, annotation)
    assert not converge(Energy(np.where(annotation, 1.8, -1), 1), annotation).mask.any()


def test_holes_and_islands_open_only_when_allowed():
    distance = radius((80, 80), (1, 1))
    ring, body = (distance > 22) & (distance < 26), distance < 30
    truth = ring.copy()
    truth[:5, :5] = True
    energy = Energy(np.where(truth, 2, -2), 1)
    assert dice(converge(energy, body).mask, truth) > 0.99
    assert dice(converge(energy, body, LOCAL).mask, distance < 26) > 0.995


@pytest.mark.parametrize(("shape", "noise"), [((100, 100), 0), ((100, 100), 0.5), ((50, 50, 50), 0.5)])
def test_a_wide_region_of_weak_evidence_is_found(shape, noise):
    truth = radius(shape, (1,) * len(shape)) < 0.4 * shape[0]
    node = np.where(truth, 0.15 * len(shape) - 0.1, -0.5) + np.random.default_rng(2).normal(0, noise, shape)
    assert dice(converge(Energy(node, 1), np.zeros(shape, bool)).mask, truth) > 0.93


def test_an_island_that_does_not_pay_for_its_boundary_is_removed():
    island = radius((40, 40), (1, 1)) < 10
    energy = Energy(np.where(island, 0.14, -3), 1)
    assert converge(energy, island, LOCAL).mask.any()
    assert not converge(energy, island).mask.any()


@pytest.mark.parametrize("start", [False, True])
def test_constraints_hold_in_every_state(start):
    base = noisy_ball((70, 70), (1, 1))
    fixed = np.random.default_rng(3).choice([-1, 0, 1], (70, 70), p=[0.02, 0.96, 0.02])
    for state in evolve(Energy(base.node, base.edge, fixed=fixed), np.full((70, 70), start)):
        assert np.array_equal(state.mask[fixed != 0], fixed[fixed != 0] > 0)
    assert state.converged


def test_rough_energies_converge():
    rng = np.random.default_rng(4)
    for shape, spacing in GRIDS[:1] * 5 + [((6, 20, 20), (4, 1, 1))] * 5:
        node = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0, 2)) * 10
        state = converge(Energy(node, rng.exponential(1, shape), spacing), rng.random(shape) < 0.5)
        assert state.converged
        assert np.isfinite(state.phi).all()


def test_steering_goes_on_from_a_state_and_leaves_it_alone():
    energy = noisy_ball((70, 70), (1, 1))
    rested = converge(energy, np.ones((70, 70), bool))
    before = rested.front.copy()
    states = [state.snapshot() for state in evolve(Energy(energy.node + 4, energy.edge), rested)]
    assert np.array_equal(states[0].phi, rested.phi)
    assert states[0].step == rested.step
    assert states[-1].volume > 1.3 * rested.volume
    assert np.array_equal(rested.front, before)


def test_a_run_that_is_cut_short_says_so():
    state = converge(noisy_ball((70, 70), (1, 1)), radius((70, 70), (1, 1)) < 33, EvolveSettings(max_steps=3))
    assert (state.step, state.converged) == (3, False)


def test_a_start_of_another_shape_is_refused():
    with pytest.raises(InputError, match="shape"):
        converge(Energy(np.ones((4, 4)), 1), np.ones((4, 5), bool))


def test_the_timeline_gives_states_back_exactly_in_bounded_memory():
    energy, timeline, originals = noisy_ball((70, 70), (1, 1)), Timeline(max_bytes=30_000), {}
    for state in evolve(energy, radius((70, 70), (1, 1)) < 33):
        timeline.append(state)
        originals[state.step] = state.snapshot()
        assert timeline.nbytes <= 30_000
    assert 3 < len(timeline) < len(originals)
    assert (timeline[0].step, timeline[-1].step) == (0, state.step)
    for kept in timeline:
        assert np.array_equal(kept.phi, originals[kept.step].phi)
        assert kept.terms == originals[kept.step].terms
    middle = timeline[2]
    for resumed, expected in zip(
        evolve(energy, middle), islice(evolve(energy, originals[middle.step]), 5), strict=False
    ):
        assert np.array_equal(resumed.phi, expected.phi)
    timeline.truncate(2)
    assert timeline[-1].step == middle.step


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """Numba is left only a locator for notebooks, so it finds no place for a cache, as in a read-only install."""
    code = "import levelcrf.solvers._kernels.lattice as l; assert l.drain(l.empty_set(9) + 5, l.listed([1, 1])) == 2"
    settings = {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, cwd=tmp_path, check=True)


def test_pieces_beyond_the_limit_go_unless_they_are_strong_or_fixed():
    node = np.full((12, 60), -3.0)
    node[2:10, 2:12] = node[2:10, 16:24] = node[4:8, 30:34] = node[4:8, 44:48] = 3
    fixed = np.zeros(node.shape)
    fixed[5, 45] = 1
    kept = converge(Energy(node, 0.2, fixed=fixed, pieces=1), node > 0).mask
    assert kept[5, [5, 20, 32, 46]].tolist() == [True, True, False, True]
    assert converge(Energy(node, 0.2), node > 0).mask[5, 32]
