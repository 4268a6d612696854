import shutil
from pathlib import Path

import numpy as np
import pytest

from levelcrf.core.errors import InputError
from levelcrf.io.formats.common import receipt_path
from levelcrf.io.receipts import Receipt, receipt_of

SAVED = Path(__file__).with_name("receipt-1.json")


@pytest.fixture
def stored(tmp_path):
    path = receipt_path(tmp_path / "a.png")
    path.parent.mkdir()
    return Path(shutil.copy(SAVED, path))


def test_a_receipt_of_format_1_opens(tmp_path, stored):
    assert receipt_of(tmp_path / "a.png") == Receipt(recipe="ab12", mask="cd34", replaced=None, warnings=("a: empty.",))


def test_a_newer_receipt_is_refused(tmp_path, stored):
    stored.write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer version"):
        receipt_of(tmp_path / "a.png")


def test_a_receipt_cut_short_vouches_for_nothing_and_other_damage_never_crashes(tmp_path, stored):
    whole, rng = SAVED.read_bytes().strip(), np.random.default_rng(0)
    for place in range(len(whole)):
        stored.write_bytes(whole[:place])
        assert receipt_of(tmp_path / "a.png") is None
        stored.write_bytes(whole[:place] + bytes([rng.integers(58, 256)]) + whole[place + 1 :])
        assert isinstance(receipt_of(tmp_path / "a.png"), Receipt | None)
