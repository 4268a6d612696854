import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from levelcrf import InputError, load_model
from levelcrf.core.metrics import dice
from levelcrf.io.model_file import VERSION

KEPT = Path(__file__).with_name("saved")


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "heads.levelcrf"
    model.save(path)
    return path


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rezipped(path, content):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in content.items():
            archive.writestr(name, data)
    return path


def test_a_loaded_model_gives_the_same_mask(model, saved, head):
    loaded = load_model(str(saved))
    assert loaded.fingerprint == model.fingerprint == pickle.loads(pickle.dumps(model)).fingerprint
    np.testing.assert_array_equal(loaded.segment(head(10)).mask, model.segment(head(10)).mask)


@pytest.mark.parametrize("kind", ["default", "paper", "active-regions", "superpixels"])
def test_version_1_still_opens_and_segments(kind, head):
    case = head(10)
    assert dice(load_model(KEPT / f"{kind}-v1.levelcrf").segment(case).mask, case.labels > 0) > 0.85


def test_a_version_1_model_of_slices_still_opens_and_segments(head):
    case = head(10, (1, 36, 32))
    assert dice(load_model(KEPT / "slices-v1.levelcrf").segment(case).mask, case.labels > 0) > 0.85


def test_it_names_no_case(saved):
    assert not any(b"head-" in content for content in members(saved).values())


def test_a_newer_version_is_refused(saved, tmp_path):
    content = members(saved)
    content["model.json"] = json.dumps(json.loads(content["model.json"]) | {"version": VERSION + 1})
    with pytest.raises(InputError, match="newer"):
        load_model(rezipped(tmp_path / "new.levelcrf", content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.levelcrf: the model cannot be opened"):
        load_model(tmp_path / "gone.levelcrf")


@settings(max_examples=60)
@given(st.data())
def test_damage_is_refused_or_harmless(model, saved, data):
    content = bytearray(saved.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1) | st.integers(len(content) - 900, len(content) - 1))
    content[at : data.draw(st.sampled_from([at + 1, at + 40, None]))] = data.draw(st.binary(max_size=4))
    (damaged := saved.with_name("damaged.levelcrf")).write_bytes(content)
    try:
        outcome = load_model(damaged).fingerprint
    except InputError as error:
        outcome = str(error)
    assert outcome == model.fingerprint or outcome.startswith(f"{damaged}: ")


@given(st.data())
def test_a_changed_member_is_refused(saved, data):
    content = members(saved)
    name = data.draw(st.sampled_from(sorted(content)))
    changed = bytearray(content[name])
    changed[data.draw(st.integers(0, len(changed) - 1))] ^= 1
    with pytest.raises(InputError, match=r"changed\.levelcrf"):
        load_model(rezipped(saved.with_name("changed.levelcrf"), content | {name: bytes(changed)}))
