"""The compiled kernels against Eq. 8 and 9 as `solvers.reference` states them."""

import numpy as np
import pytest

from levelcrf import Energy
from levelcrf.solvers._kernels.curvature import BLOCK, DIVERGENCE, ROWS, measure
from levelcrf.solvers._kernels.lattice import faces_of, lattice
from levelcrf.solvers.level_set import converge
from levelcrf.solvers.reference import level_set_energy, level_set_force


def ball(spacing, radius=11.3):
    """An energy with uneven edges, and the distance to a ball's surface."""
    places = np.meshgrid(*(np.arange(-20, 20, step) for step in spacing), indexing="ij")
    distance = np.linalg.norm(places, axis=0)
    return Energy(0.15 * (13 - distance), 1 + 0.02 * places[0] + 0.01 * places[-1], spacing), radius - distance


@pytest.mark.parametrize("spacing", [(1, 1), (1, 1, 1), (1.4, 0.8, 1)])
def test_the_kernel_gives_the_force_of_eq_9(spacing):
    energy, phi = ball(spacing)
    voxels = np.random.default_rng(0).choice(np.flatnonzero(np.abs(phi) < 0.5), BLOCK).astype(np.uint32)
    block = np.empty((ROWS, BLOCK))
    measure(lattice(phi.shape, spacing), faces_of(energy), phi.astype(np.float32).ravel(), voxels, block)
    np.testing.assert_allclose(
        energy.node.flat[voxels] + block[DIVERGENCE], level_set_force(energy, phi).flat[voxels], atol=1e-4
    )


def test_eq_9_is_the_gradient_of_eq_8():
    energy, phi = ball((0.25, 0.25))
    before, after = (level_set_energy(energy, phi + move, 0.6) for move in (-0.05, 0.05))
    on_contour = (1 - np.tanh(phi / 0.6) ** 2) / 1.2 * energy.voxel_volume
    assert (after - before) / 0.1 == pytest.approx(-(level_set_force(energy, phi) * on_contour).sum(), rel=0.01)


def test_the_level_set_rests_at_a_minimum_of_eq_8():
    energy, phi = ball((0.5, 0.5), radius=18)
    end = converge(energy, phi > 0).phi
    shrunk, rested, grown = (level_set_energy(energy, end + move, 0.4) for move in (-0.5, 0, 0.5))
    assert rested < min(shrunk, grown)
