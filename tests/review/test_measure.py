from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from skimage.measure import find_contours, label

from levelcrf.core.case import Case
from levelcrf.core.volume import Grid
from levelcrf.models.structure import Structure
from levelcrf.review.measurements import longest_axial_diameter, measure
from tests.io.twins import affine, reordered

ONE = [Structure(name="lesion")]
LEAN = "within −29 to 150 HU"


def centred(shape, matrix):
    return (np.moveaxis(np.indices(shape), 0, -1) - (np.array(shape) - 1) / 2) @ matrix[:3, :3].T


def measured(image, labels, matrix):
    case = Case("shape", {"t2": image}, Grid(image.shape, matrix), labels.astype(np.uint8)).upright()
    return measure(case, case.labels, ONE)[0]


@pytest.mark.parametrize("steps", [(0.5, 0.9, 2.5), (-1.0, 0.6, 4.0)])
@pytest.mark.parametrize("degrees", [(0, 0, 0), (12, -9, 31)])
@pytest.mark.parametrize("shear", [0, 0.25])
def test_a_ball_has_its_volume_and_diameter_on_any_grid(steps, degrees, shear):
    matrix = affine(steps, degrees)
    matrix[:3, 2] += shear * steps[2] * matrix[:3, 1] / steps[1]  # as a tilted gantry leaves it
    ball = np.linalg.norm(centred((100, 90, 23), matrix), axis=-1) < 20
    found = measured(np.where(ball, 80.0, 5.0), ball, matrix)
    assert found["Volume"] == pytest.approx(4 / 3 * np.pi * 2**3, rel=0.015)
    assert found["Longest axial diameter"] == pytest.approx(40, abs=max(map(abs, steps[:2])))
    assert (found["Mean intensity"], found["Slice of that diameter"]) == (80, 11)


@pytest.mark.parametrize("order", [((0, 1), (1, 1), (2, 1)), ((2, -1), (0, 1), (1, -1))])
def test_the_diameter_is_axial_however_the_scan_is_stored(order):
    """The ellipsoid is longest from head to foot, and lies at 30 degrees within the slice."""
    matrix = affine((0.6, 0.9, 2.0))
    x, y, z = np.moveaxis(centred((80, 50, 41), matrix), -1, 0)
    along, across = np.cos(np.pi / 6) * x + y / 2, np.cos(np.pi / 6) * y - x / 2
    inside, matrix = reordered(((along / 18) ** 2 + (across / 8) ** 2 + (z / 35) ** 2 < 1).view("u1"), matrix, order)
    found = measured(inside, inside, matrix)
    assert found["Longest axial diameter"] == pytest.approx(36, abs=0.9)
    assert found["Volume"] == pytest.approx(4 / 3 * np.pi * 1.8 * 0.8 * 3.5, rel=0.01)


@given(st.integers(0, 10_000))
def test_the_diameter_is_the_longest_chord_of_any_one_piece(seed):
    inside = np.random.default_rng(seed).random((3, 9, 11)) < 0.3
    pieces = [plane == number for plane in map(label, inside) for number in range(1, plane.max() + 1)]
    chords = [pdist(np.concatenate(find_contours(np.pad(piece, 1), 0.5)) * (0.7, 1.9)).max() for piece in pieces]
    found = longest_axial_diameter(inside, Grid.regular(inside.shape, (5, 0.7, 1.9)))
    assert found.length == pytest.approx(max(chords))
    assert np.linalg.norm(np.diff(found.ends, axis=0) * (0.7, 1.9)) == pytest.approx(found.length)


def muscle_case(spacing=(5, 0.5, 2), slices=1):
    """On each slice, 600 pixels of 1 mm²: 200 at each end of the range, and 100 just beyond each."""
    image = np.full((slices, 40, 40), -100, np.int16)
    labels = np.zeros(image.shape, np.uint8)
    image[:, 2:32, 5:25] = np.repeat([-29, 150, -30, 151], [10, 10, 5, 5])[:, None]
    labels[:, 2:32, 5:25] = 1
    return Case.from_arrays("l3", {"ct": image}, spacing, labels)


def test_muscle_figures_on_one_slice():
    case = muscle_case()
    case.channels["ct"][0, 27:32, 5:25] = 451
    (found,) = measure(case, case.labels, ONE, ct=["ct"], muscles=[1], height=200)
    assert {one.heading: one.value for one in found.quantities if "diameter" not in one.name} == pytest.approx(
        {
            "Area (cm²)": 6,
            "Mean attenuation (HU)": 110.5,
            f"Area {LEAN} (cm²)": 4,
            f"Mean {LEAN} (HU)": 60.5,
            "Skeletal muscle index (cm²/m²)": 1,
        }
    )


def test_a_volume_gets_an_index_only_at_a_slice_that_was_picked():
    case = muscle_case(slices=5)
    case.labels[0], case.labels[1:4, :, 15:] = 0, 0

    def figures(level):
        found = measure(case, case.labels, ONE, ct=["ct"], muscles=[1], height=200, level=level)[0]
        named = {one.name: one.value for one in found.quantities}
        return named["Slice of the muscle figures"], named["Area on that slice"], named.get("Skeletal muscle index")

    assert [figures(level) for level in (None, 2, 0)] == [(4, 6, None), (2, 3, 0.5), (0, 0, 0)]


@pytest.mark.parametrize("slices", [1, 3])
def test_no_spacing_gives_no_millimetres(slices):
    case = muscle_case(None, slices)
    case = replace(case, grid=replace(case.grid, affine=case.grid.affine * [2, 2, 2, 1]))
    (found,) = measure(case, case.labels, ONE, ct=["ct"], muscles=[1], height=170, level=0)
    assert {one.unit for one in found.quantities} <= {"", "HU", "pixels", "pixels²", "voxels"}
    assert found.quantities[0].value == 600 * slices
    assert found.diameter.length == pytest.approx(np.hypot(30, 19))


def test_several_structures_and_an_empty_one():
    labels = np.zeros((4, 20, 20), np.uint8)
    labels[1:3, 5, 2:10], labels[1:3, 5, 10:14] = 3, 7
    case = Case.from_arrays("two", {"t1": labels * 2.0, "t2": labels + 1}, (5, 1, 2))
    structures = [Structure(name=name, label=value) for name, value in {"a": 3, "b": 7, "none": 9}.items()]
    found = measure(case, labels, structures)
    assert [one.name for one in found] == ["a", "b", "none", "all together"]
    assert [one["Volume"] for one in found] == pytest.approx([0.16, 0.08, 0, 0.24])
    assert [one["Longest axial diameter"] for one in found] == [16, 8, 0, 24]
    assert [one["Mean intensity, t2"] for one in found[:3]] == [4, 8, None]
    assert [one.text for one in found[2].quantities] == ["0.00 mL", "0.0 mm", "–", "–", "–"]
