import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from levelcrf import Grid, Volume
from levelcrf.core.case import folds_by_patient


def ramp(grid):
    """A linear function of world position, which linear resampling must keep."""
    world = nib.affines.apply_affine(grid.affine, np.moveaxis(np.indices(grid.shape), 0, -1))
    return (world @ [1.0, -2.0, 0.5]).astype(np.float32)


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3), st.floats(-20, 20))
def test_upright_is_radiological_and_moves_no_voxel(order, signs, tilt):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("x", tilt, degrees=True).as_matrix()[:, order] * signs * [1, 2, 3]
    grid = Grid((4, 5, 6), affine)
    volume = Volume(ramp(grid), grid)
    upright = volume.upright()
    assert nib.aff2axcodes(upright.grid.affine) == ("S", "P", "L")
    assert np.shares_memory(upright.data, volume.data)
    np.testing.assert_allclose(upright.data, ramp(upright.grid), atol=1e-4)
    np.testing.assert_array_equal(upright.resample_to(grid).data, volume.data)


@pytest.mark.parametrize("spacing", [(0.7, 0.7, 0.7), (4, 2, 3), (5, 1.7, 0.4)])
def test_respacing_keeps_world_positions(spacing):
    grid = Grid.regular((20, 30, 30), (2, 1, 1))
    other = grid.with_spacing(spacing)
    inner = np.s_[2:-2, 2:-2, 2:-2]
    np.testing.assert_allclose(Volume(ramp(grid), grid).resample_to(other).data[inner], ramp(other)[inner], atol=0.25)


def test_turned_grid_interpolates_and_fills():
    grid = Grid.regular((20, 20, 20), (1, 1, 1))
    turn = nib.affines.from_matvec(Rotation.from_euler("z", 10, degrees=True).as_matrix())
    other = Grid(grid.shape, turn @ grid.affine)
    turned = Volume(ramp(grid), grid).resample_to(other, fill=999).data
    np.testing.assert_allclose(turned[5:14, 5:14, 5:14], ramp(other)[5:14, 5:14, 5:14], atol=1e-3)
    assert (turned == 999).any()


def test_shrinking_averages_fine_stripes_away():
    grid = Grid.regular((8, 8), (1, 1))
    stripes = np.broadcast_to(np.arange(8) % 2, grid.shape)
    np.testing.assert_allclose(Volume(stripes, grid).resample_to(grid.with_spacing((1, 2, 2))).data, 0.5)


def test_folds_keep_a_patient_together():
    assert folds_by_patient(["b", "a", "b", "c", "a"], 2) == [[1, 3, 4], [0, 2]]
    assert folds_by_patient(["a", "a"], 4) == [[0, 1]]
