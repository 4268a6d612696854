"""Scans that a model cannot be right about."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.warnings import variants
from levelcrf import Case, load_dataset, train
from levelcrf.io.channels import remember_channels
from levelcrf.io.masks import CAUTION, write_mask
from levelcrf.samples import sample_dataset


@pytest.fixture(scope="module")
def brains():
    return list(sample_dataset("brain-tumour"))


@pytest.fixture(scope="module")
def brain_model(brains):
    return train(brains[2:], kind="active-regions", prior=False, spacing=3)


def test_each_fault_is_named_and_a_sound_scan_is_not(brain_model, brains):
    causes = {
        "sound": None,
        "spacing off by 2 or 4": "spacing",
        "another axis order": "order",
        "one image twice": "the same image",
    }
    for fault, case in variants(*brains[:2]):
        if fault in causes:
            said = " ".join(brain_model.prepare(case).warnings)
            assert causes[fault] in said if causes[fault] else not said, (fault, said)


def test_a_reversed_header_is_named():
    cases = list(sample_dataset("vertebra"))
    model, found = train(cases[1:], kind="active-regions", prior=False, spacing=4), dict(variants(*cases[:2]))
    assert not model.prepare(found["sound"]).warnings
    assert "front and back look reversed" in model.prepare(found["front and back reversed"]).warnings[0]


def test_real_brains(real_data):
    cases = list(load_dataset(real_data / "brain-tumour" / "train")[-5:])
    model = train(cases[2:], kind="active-regions", prior=False)
    found = dict(variants(*cases[:2]))
    assert not model.prepare(found["sound, at 5 mm"]).warnings
    assert "another patient" in model.prepare(found["another patient's channel"]).warnings[0]


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".tif"])
def test_the_mask_says_so(brain_model, brains, tmp_path, suffix):
    case = brains[0]
    for scan, warned in (
        (case, False),
        (replace(case, channels=dict.fromkeys(case.channels, case.channels["flair"])), True),
    ):
        result, path = brain_model.segment(scan), tmp_path / f"mask{suffix}"
        write_mask(path, result.labels, case.source, result.structures, result.warnings)
        assert (CAUTION.encode() in path.read_bytes()) == warned


def test_a_remembered_channel_name_is_announced(brain_model, brains):
    case = brains[0].upright()
    remember_channels({"0": "flair", "1": "t1ce"})
    other = Case.from_arrays("other", dict(zip("01", case.channels.values(), strict=True)), affine=case.grid.affine)
    result = brain_model.segment(other)
    assert "0 is read as flair, as you said earlier" in " ".join(result.warnings)
    assert np.array_equal(result.mask, brain_model.segment(case).mask)
