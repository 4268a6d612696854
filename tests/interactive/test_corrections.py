import numpy as np
import pytest

from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.core.metrics import dice
from levelcrf.core.volume import Grid, Volume
from levelcrf.interactive.corrections import correct, island, scribbles_on
from levelcrf.models.prediction import BACKGROUND, Potentials, Prediction
from levelcrf.models.structure import Structure
from levelcrf.preprocessing.scan import Scan
from levelcrf.settings import Tuning
from levelcrf.solvers.graph_cut import graph_cut
from levelcrf.solvers.level_set import converge

SHAPE = (40, 96, 96)
SOLVERS = ["level-set", "graph-cut"]


def ball(centre, radius):
    return radius >= np.linalg.norm(np.indices(SHAPE).T - centre, axis=-1).T


LEFT, RIGHT, FAR = ball((20, 30, 28), 9), ball((20, 30, 52), 9), ball((20, 76, 70), 9)


def scene_of(*believed):
    """Three bright balls at 1 mm, read at 2 mm by a model that believes in the given masks."""
    image = 2.0 * (LEFT | RIGHT | FAR) + np.random.default_rng(0).normal(0, 0.2, SHAPE)
    case = Case.from_arrays("balls", {"image": image}, (1, 1, 1))
    grid = case.grid.with_spacing((2, 2, 2))

    def working(array):
        return Volume(array, case.grid).resample_to(grid).data

    everywhere = np.ones(grid.shape, bool)
    scan = Scan(("image",), working(image)[None], grid, grid.spacing, everywhere, working(image), fills_view=True)
    edge = (np.ones(grid.shape, np.float32),) * 3
    potentials = tuple(Potentials(8 * working(mask) - 4, edge) for mask in believed)
    structures = tuple(Structure(name=f"part {k}", label=3 * k) for k in range(1, len(believed) + 1))
    return Prediction(case, scan, structures, potentials)


def stroke(value, row=30, columns=slice(47, 58)):
    strokes = np.zeros(SHAPE, np.uint8)
    strokes[20, row, columns] = value
    return strokes


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("believed", "value"), [(LEFT, 3), (LEFT | RIGHT | FAR, BACKGROUND)], ids=["missed", "false"])
def test_a_stroke_mends_its_region_and_no_other(solver, believed, value):
    prediction = scene_of(believed)
    before = prediction.solve(solver).mask
    after = correct(prediction, stroke(value)).solve(solver).mask
    assert dice(after != before, RIGHT) > 0.85
    assert np.array_equal(after[:, :, :39], before[:, :, :39])
    assert np.array_equal(after[:, 50:], before[:, 50:])


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_solvers_keep_a_stroke_against_any_bias(solver):
    strokes = stroke(3, row=80, columns=slice(4, 12)) + stroke(BACKGROUND, columns=slice(24, 32))
    for bias in (-10, 10):
        prediction = correct(scene_of(LEFT), strokes).tuned(0, Tuning(bias=bias, smoothness=10))
        energy = prediction.energy()
        state = graph_cut(energy) if solver == "graph-cut" else converge(energy, prediction.start())
        assert state.mask[10, 40, 2:6].all()
        assert not state.mask[10, 15, 12:16].any()
        assert np.array_equal(prediction.segmentation([state.phi]).mask[strokes > 0], strokes[strokes > 0] == 3)


def test_a_stroke_hands_a_region_from_one_structure_to_another():
    labels = correct(scene_of(LEFT | RIGHT, FAR), stroke(6)).solve().labels.data
    assert dice(labels == 3, LEFT) > 0.9
    assert dice(labels == 6, RIGHT | FAR) > 0.9


def test_removing_an_island_spares_its_neighbour():
    prediction = scene_of(LEFT | RIGHT)
    before = prediction.solve().labels.data
    after = correct(prediction, island(before, (20, 30, 52)) * np.uint8(BACKGROUND)).solve().labels.data
    assert not after[:, :, 40:].any()
    assert np.array_equal(after[:, :, :40], before[:, :, :40])
    assert not island(before, (0, 0, 0)).any()


def test_no_strokes_change_nothing():
    prediction = scene_of(LEFT)
    assert np.array_equal(correct(prediction, stroke(0)).solve().mask, prediction.solve().mask)


@pytest.mark.parametrize("spacing", [0.5, 1, 2, 3.3])
def test_one_painted_voxel_survives_on_any_grid(spacing):
    grid = Grid.regular((9, 9, 9), (1, 1, 1))
    for at in [(0, 0, 0), (3, 4, 5), (8, 8, 8)]:
        strokes = np.zeros(grid.shape, np.uint8)
        strokes[at] = 1
        working = grid.with_spacing((spacing,) * 3)
        hit = np.argwhere(scribbles_on(Volume(strokes, grid), working, [Structure(name="x")]) == 1)
        assert np.abs((working.to(grid) @ [*hit.mean(axis=0), 1])[:3] - at).max() <= spacing / 2 + 1e-6


def test_a_label_of_no_structure_is_refused():
    with pytest.raises(InputError, match="label 7"):
        correct(scene_of(LEFT), stroke(7))
