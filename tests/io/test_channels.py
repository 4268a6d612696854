import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.io.channels import MissingChannel, match_channels, remember_channels

SAVED = (Path(__file__).parent / "saved" / "channels-1.json").read_bytes()


def matched(found, wanted):
    """For each wanted channel, its place among those found."""
    case = Case.from_arrays("a", {name: np.full((2, 2), place) for place, name in enumerate(found)})
    channels = match_channels(case, wanted).channels
    assert list(channels) == wanted
    return [data.flat[0] for data in channels.values()]


def install(content):
    (Path(os.environ["LEVELCRF_CONFIG"]) / "channels.json").write_bytes(content)


def test_by_name_and_never_by_order():
    assert matched(["T1-CE", "t2", "Flair"], ["flair", "t1ce"]) == [2, 0]
    assert matched(["anything"], ["ct"]) == [0]
    with pytest.raises(MissingChannel, match="a: the channel t2 is missing") as caught:
        matched(["flair", "T2*"], ["flair", "t2"])
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.wanted, error.found) == (["flair", "t2"], ["flair", "T2*"])


def test_a_mapping_is_remembered_and_can_be_corrected():
    remember_channels({"red": "flair", "green": "t1ce"})
    remember_channels({"green": "flair", "blue": "t1ce"})
    remember_channels({"green": "t2f", "blue": "t1c"})
    assert matched(["red", "green", "blue"], ["flair", "t1ce"]) == [1, 2]
    assert matched(["red", "green", "blue"], ["t1c", "t2f"]) == [2, 1]
    assert matched(["green", "flair", "blue"], ["flair", "t1ce"]) == [1, 2]


def test_the_saved_format_still_opens_and_a_newer_one_is_refused():
    install(SAVED)
    assert matched(["AX T1+C", "AX T2 FLAIR"], ["flair", "t1ce"]) == [1, 0]
    install(b'{"format_version": 2, "other": 1}')
    with pytest.raises(InputError, match="newer version"):
        matched(["a", "b"], ["flair", "t1ce"])


def test_damage_never_gives_a_wrong_match():
    random = np.random.default_rng(0)
    refused = 0
    for _ in range(200):
        damaged = bytearray(SAVED)
        damaged[random.integers(len(SAVED))] = random.integers(256)
        install(damaged)
        try:
            assert matched(["AX T1+C", "AX T2 FLAIR"], ["flair", "t1ce"]) == [1, 0]
        except InputError:
            refused += 1
    assert refused > 150
