"""Aligning channels and finding the brain."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from levelcrf.core.case import Case, Source
from levelcrf.core.errors import InputError
from levelcrf.core.volume import Grid
from levelcrf.io.dataset import load_dataset
from levelcrf.preprocessing.registration import register_channels
from levelcrf.preprocessing.skull_strip import brain_mask, has_skull

SHAPE, SPACING = (32, 104, 88), (5.0, 2.0, 2.0)
PLACES = np.moveaxis(np.indices(SHAPE), 0, -1) * SPACING - (np.subtract(SHAPE, 1) * SPACING) / 2
TUMOUR_AT = (15, 10, 46)


def head(places=PLACES, skull=True):
    """Two contrasts, the brain and its tumour, computed at any places, so that a moved head needs no resampling."""
    outside = (np.linalg.norm(places / (58, 80, 64), axis=-1) - 1) * 65
    tumour = (np.linalg.norm(places - TUMOUR_AT, axis=-1) < 20) & (outside < 0)
    ventricle = np.linalg.norm((places - (5, -5, 0)) / (10, 25, 12), axis=-1) < 1
    folds = 1 + 0.15 * np.prod(np.sin(places / (9, 7, 6)), axis=-1)
    tissues = [tumour, ventricle, outside < 0, skull & (outside < 7), skull & (outside < 15)]
    noise = np.random.default_rng(0).normal(0, 2, (2, *SHAPE)) * (skull | (outside < 0))
    flair = np.select(tissues, [190, 20, 100 * folds, 15, 170]) + noise[0]
    t1 = np.select(tissues, [60, 30, 100 / folds, 20, 220]) + noise[1]
    case = Case.from_arrays("head", {"flair": np.abs(flair), "t1": np.abs(t1)}, SPACING)
    return case, outside, tumour


def moved(name):
    turn = Rotation.from_rotvec(np.radians(5) * np.array([0.8, 0, 0.6])).as_matrix()
    case = head()[0]
    return replace(case, channels={**case.channels, name: head(PLACES @ turn + (0, 3, 4))[0].channels[name]})


def centre_of_tumour(channel, value):
    near = np.linalg.norm(PLACES - TUMOUR_AT, axis=-1) < 30
    blob = ndimage.binary_opening(near & (np.abs(channel - value) < 18), np.ones((1, 3, 3)))
    return PLACES[blob].mean(axis=0)


def test_aligned_channels_are_left_untouched():
    case = head()[0]
    assert all(data is case.channels[name] for name, data in register_channels(case).channels.items())


def test_a_moved_channel_comes_back_the_same_each_time():
    case, truth = moved("t1"), centre_of_tumour(head()[0].channels["t1"], 60)
    aligned = register_channels(case)
    assert aligned.channels["flair"] is case.channels["flair"]
    assert np.linalg.norm(centre_of_tumour(case.channels["t1"], 60) - truth) > 4
    assert np.linalg.norm(centre_of_tumour(aligned.channels["t1"], 60) - truth) < 1
    np.testing.assert_array_equal(register_channels(case).channels["t1"], aligned.channels["t1"])


def test_the_channel_that_gave_the_grid_stays():
    case = moved("flair")
    aligned = register_channels(replace(case, source=Source(case.grid, "nifti", (), native=("t1",))))
    assert aligned.channels["t1"] is case.channels["t1"]
    assert aligned.channels["flair"] is not case.channels["flair"]


def test_unrelated_channels_are_refused():
    case = head()[0]
    with pytest.raises(InputError, match="head: the channel t1 could not be aligned with flair"):
        register_channels(replace(case, channels={**case.channels, "t1": np.random.default_rng(1).random(SHAPE)}))


def test_skull_or_none():
    assert has_skull(head()[0])
    stripped, outside, _ = head(skull=False)
    assert not has_skull(stripped)
    scored = {name: np.where(outside < 0, (data - 100) / 20, 0) for name, data in stripped.channels.items()}
    assert not has_skull(replace(stripped, channels=scored))


@pytest.mark.parametrize("shape", [(1, 9, 9), (2, 2, 2), (12, 12, 12)])
@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_blank_scans(shape, value):
    case = Case.from_arrays("blank", dict.fromkeys("ab", np.full(shape, value)))
    assert not has_skull(case)
    assert register_channels(case).channels["b"] is case.channels["b"]
    with pytest.raises(InputError, match="blank: the brain could not be told"):
        brain_mask(case)


def test_brain_keeps_a_tumour_at_its_surface_in_any_stored_order():
    case, outside, tumour = head()
    brain = brain_mask(case)
    assert brain[tumour].mean() > 0.97
    assert brain[outside < -3].mean() > 0.99
    assert not brain[outside > 7].any()
    turned = Grid(SHAPE[::-1], case.grid.affine[:, [2, 1, 0, 3]])
    np.testing.assert_array_equal(brain_mask(case.resample_to(turned)).T, brain)


def test_a_real_head(real_data):
    (case,) = load_dataset(real_data / "brain-with-skull", spacing=(7, 1, 1))
    case = replace(case, channels={name: case.channels[name] for name in ("green", "blue")})
    assert has_skull(case)
    brain = brain_mask(case)
    assert brain[case.labels > 0].all()
    skin = [ndimage.distance_transform_edt(ndimage.binary_fill_holes(plane > 20)) for plane in case.channels["green"]]
    assert np.array(skin)[9:][brain[9:]].min() > 4


def test_real_stripped_brains_need_nothing(real_data):
    for case in load_dataset(real_data / "brain-tumour-zscored") + load_dataset(real_data / "brain-tumour")[:2]:
        assert not has_skull(case)
        assert register_channels(case).channels["t1ce"] is case.channels["t1ce"]
