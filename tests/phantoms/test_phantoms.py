from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from levelcrf import phantoms
from levelcrf.core.metrics import dice
from levelcrf.phantoms.__main__ import BUNDLED
from levelcrf.samples import sample_dataset


@pytest.mark.parametrize("name", BUNDLED)
def test_a_bundled_sample_is_what_its_seed_draws(name):
    make, count = BUNDLED[name]
    cases, drawn = sample_dataset(name), make(1)
    stored = cases[0].upright()
    assert (len(cases), stored.name) == (count, drawn.name)
    assert "synthetic" in stored.name
    assert stored.grid.matches(drawn.grid)
    assert dice(stored.labels, drawn.labels) > 0.999 > dice(make(2).labels, drawn.labels)
    for channel, values in drawn.channels.items():
        assert np.abs(stored.channels[channel] - values).mean() < 0.01


def test_the_samples_are_small():
    assert sum(path.stat().st_size for path in (Path(__file__).parents[2] / "sample_data").rglob("*")) < 5e6


@pytest.mark.parametrize("seed", range(4))
def test_a_tumour_has_its_three_parts_inside_the_brain(seed):
    case = phantoms.brain_tumour(seed)
    assert set(np.unique(case.labels)) == {0, 1, 2, 4}
    assert case.channels["flair"][case.labels > 0].all()


@pytest.mark.parametrize("seed", range(4))
def test_brightness_alone_cannot_tell_muscle_from_organs(seed):
    case = phantoms.abdomen(seed)
    image, muscle = ndimage.median_filter(case.channels["ct"][0], 3), case.labels[0] > 0
    alike = np.abs(image - np.median(image[muscle])) < 15
    assert (alike & ~muscle).sum() > 0.5 * (alike & muscle).sum()
