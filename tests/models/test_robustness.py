from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from levelcrf import Case, Grid, InputError
from levelcrf.core.metrics import dice


@pytest.fixture(scope="module")
def case(head):
    return replace(head(10), labels=None)


@pytest.fixture(scope="module")
def clean(model, case):
    return model.segment(case)


def recoloured(case, change):
    return replace(case, channels={name: change(data) for name, data in case.channels.items()})


@settings(max_examples=8)
@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_stored_order_does_not_move_the_mask(model, case, clean, order, signs):
    turn = np.c_[order, signs]
    images = {k: nib.Nifti1Image(v, case.grid.affine).as_reoriented(turn) for k, v in case.channels.items()}
    grid = Grid(images["t1"].shape, images["t1"].affine)
    mask = model.segment(Case("turned", {k: np.asarray(v.dataobj) for k, v in images.items()}, grid)).mask
    np.testing.assert_array_equal(mask, nib.apply_orientation(clean.mask, turn))


@settings(max_examples=6)
@given(st.sampled_from([1e-4, 0.01, 100, 1e4]), st.sampled_from([0, -80, 500]))
def test_an_mri_scale_does_not_change_the_mask(model, case, clean, gain, shift):
    assert dice(model.segment(recoloured(case, lambda data: gain * (data + shift))).mask, clean.mask) > 0.995


@pytest.mark.parametrize("outside", [0, np.nan])
def test_z_scoring_within_the_brain_does_not_change_the_mask(model, case, clean, outside):
    scored = recoloured(case, lambda data: np.where(data != 0, (data - 100) / 9, outside))
    assert dice(model.segment(scored).mask, clean.mask) > 0.995


def test_a_scan_with_no_spacing_is_sized_by_its_outline(model, case, clean):
    assert dice(model.segment(Case.from_arrays("pixels", case.channels)).mask, clean.mask) > 0.97


@settings(max_examples=20)
@given(st.tuples(*[st.sampled_from([1, 2, 3, 9])] * 3), st.sampled_from([0, 7, np.nan, np.inf, "noise", "holes"]))
def test_odd_images_give_a_result_or_a_message(model, shape, content):
    noise = np.random.default_rng(0).normal(size=shape)
    image = {"noise": noise, "holes": np.where(noise > 0, noise, np.nan)}.get(content, content) * np.ones(shape)
    try:
        result = model.segment(Case.from_arrays("odd", {"flair": image, "t1": image}, (4, 2, 2)))
    except InputError as error:
        said = [str(error)]
    else:
        assert result.labels.data.shape == shape
        said = result.warnings
    assert said
    assert all(text.startswith("odd: ") for text in said)


def test_a_like_scan_draws_no_warning(clean):
    assert clean.warnings == ()


def test_swapped_channels_are_named(model, case):
    swapped = replace(case, channels={"flair": case.channels["t1"], "t1": case.channels["flair"]})
    assert "flair and t1 look swapped" in model.segment(swapped).warnings[0]


def test_another_modality_is_named(model, case):
    ct = recoloured(case, lambda data: np.where(data != 0, data - 70, -1000))
    assert "unlike the training scans" in model.segment(ct).warnings[0]


def test_an_empty_result_is_named(model, case):
    result = model.segment(recoloured(case, np.zeros_like))
    assert not result.mask.any()
    assert result.warnings[-1] == "head-10: no object was found; the result is empty."


def test_a_wrong_spacing_is_refused_before_it_takes_memory(model, case):
    with pytest.raises(InputError, match="Check its spacing"):
        model.segment(Case.from_arrays("metres", case.channels, (4000, 2000, 2000)))
