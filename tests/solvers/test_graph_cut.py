from itertools import product

import numpy as np
import pytest

from benchmarks.solvers import whole_grid_cut
from levelcrf import Energy, graph_cut
from levelcrf.core.energy import Regions
from levelcrf.solvers.scoring import score


def energies(energy, masks):
    """Each mask's energy, straight from the definition."""
    totals = -(masks * energy.node).reshape(len(masks), -1).sum(axis=1, dtype=float)
    for axis, edge in enumerate(energy.edge):
        faces = np.diff(masks, axis=axis + 1) * np.delete(edge, -1, axis) / energy.spacing[axis]
        totals += faces.reshape(len(masks), -1).sum(axis=1, dtype=float)
    return totals * energy.voxel_volume


@pytest.mark.parametrize("shape", [(3, 4), (2, 2, 3), (1, 3, 4), (4, 1, 3)])
@pytest.mark.parametrize("seed", range(6))
def test_the_cut_and_the_score_agree_with_brute_force(shape, seed):
    rng = np.random.default_rng(seed)
    fixed = rng.choice([-1, 0, 1], shape, p=[0.1, 0.8, 0.1]) * (seed % 2)
    edges = [rng.exponential(0.7, shape) for _ in shape]
    energy = Energy(rng.normal(0, 2, shape), edges, rng.uniform(0.5, 3, len(shape)), fixed=fixed)
    masks = np.array(list(product([False, True], repeat=12))).reshape(-1, *shape)
    masks = masks[(masks == (fixed > 0))[:, fixed != 0].all(axis=1)]
    totals, state = energies(energy, masks), graph_cut(energy)
    assert np.array_equal(state.mask, masks[totals.argmin()])
    assert sum(state.terms.values()) == pytest.approx(totals.min(), abs=1e-4)
    assert sum(score(energy, masks[len(masks) // 3]).values()) == pytest.approx(totals[len(masks) // 3], abs=1e-4)


@pytest.mark.parametrize("smoothness", [0, 0.2, 0.6, 2])
def test_folding_decided_voxels_keeps_the_minimum(smoothness):
    rng, shape = np.random.default_rng(0), (14, 20, 17)
    energy = Energy(rng.normal(0, 2, shape), smoothness * rng.random(shape), (2, 1, 0.7))
    assert np.array_equal(graph_cut(energy).mask, whole_grid_cut(energy))


def test_phi_is_the_distance_from_the_mask():
    columns = np.indices((9, 20))[1]
    phi = graph_cut(Energy(9.5 - columns, 0.1, (1, 0.5))).phi
    assert phi == pytest.approx(np.clip((9.5 - columns) * 0.5, -2, 2))


def test_regions_move_together_and_constraints_hold_at_their_voxels():
    index = np.repeat([[0, 0, 1, 1, 2, 2]], 2, axis=0)
    node = np.array([[3, 3, -1, 0.5, -3, -3]] * 2)
    pairs = np.array([[0, 1], [1, 2]])

    def cut(costs, fixed=None):
        return graph_cut(Energy(node, 0, fixed=fixed, regions=Regions(index, pairs, np.array(costs)))).mask

    assert np.array_equal(cut([0.5, 0.5]), index == 0)
    assert np.array_equal(cut([3, 0.5]), index <= 1)
    fixed = np.zeros((2, 6), int)
    fixed[0, 2] = fixed[0, 4] = 1
    fixed[1, 5] = -1
    assert np.array_equal(cut([0.5, 0.5], fixed), (index <= 1) | (fixed > 0))
