"""Working in the plane in which a scan was acquired."""

from dataclasses import replace

import pytest
from scipy.spatial.transform import Rotation

from levelcrf import dice
from levelcrf.preprocessing.pipeline import preprocess
from levelcrf.solvers.scoring import score


def tilted(case, degrees, about="y"):
    affine = case.grid.affine.copy()
    affine[:3] = Rotation.from_euler(about, degrees, degrees=True).as_matrix() @ affine[:3]
    return replace(case, grid=replace(case.grid, affine=affine))


@pytest.fixture(scope="module")
def oblique(quick_train, heads):
    return quick_train([tilted(case, degrees) for case, degrees in zip(heads, (38, 43, 48, 55), strict=True)])


def test_the_thick_axis_stays_first_on_both_sides_of_45_degrees(oblique, head):
    assert oblique.spacing == (4, 2, 2)
    one, other = (oblique.segment(tilted(head(10), degrees)).mask for degrees in (35, 60))
    assert dice(one, other) > 0.99
    assert dice(one, head(10).labels) > 0.9


def test_the_energy_is_the_same_once_it_is_upright(oblique, head):
    case = tilted(head(10), 60)
    scan, structure, prediction = preprocess(case, oblique.plan), oblique.structures[0], oblique.prepare(case)
    assert prediction.grid.matches(prediction.grid.upright())
    assert not prediction.grid.matches(scan.grid)
    acquired = oblique.potential_model.potentials(scan)[0].with_prior(structure.prior, scan, "signed")
    tuning = structure.tuning.changed(beta=1)
    before, after = (
        acquired.energy(tuning, scan.spacing),
        prediction.potentials[0].energy(tuning, prediction.scan.spacing),
    )
    assert score(after, after.node > 0) == pytest.approx(score(before, before.node > 0), rel=1e-3)


def test_axial_scans_stay_upright(model):
    assert model.plan.axes is None
