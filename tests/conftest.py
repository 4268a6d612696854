from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from scipy import ndimage

from levelcrf import Case, train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real scans are not beside this checkout")
    return folder


@pytest.fixture(autouse=True)
def own_config_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LEVELCRF_CONFIG", str(tmp_path_factory.mktemp("config")))
    monkeypatch.setenv("LEVELCRF_REVIEWS", str(tmp_path_factory.mktemp("reviews")))


def draw_head(seed, shape=(14, 36, 32), spacing=(4.0, 2.0, 2.0)):
    """An ellipsoid with a bright ball in it, whose front and back halves have labels 1 and 2."""
    rng = np.random.default_rng(seed)
    extent = np.multiply(shape, spacing)
    place = np.stack(
        np.meshgrid(*[(np.arange(n) + 0.5) * s for n, s in zip(shape, spacing, strict=True)], indexing="ij"), -1
    )
    body = (((place - extent / 2) / (0.45 * extent)) ** 2).sum(-1) < 1
    centre = extent / 2 + rng.uniform(-7, 7, 3) * (np.array(shape) > 1)
    ball = np.linalg.norm(place - centre, axis=-1) < rng.uniform(11, 14)
    labels = ball * np.where(place[..., 1] < centre[1], 1, 2)
    rim = body & ~ndimage.binary_erosion(body, np.ones((1, 3, 3)), iterations=2)
    tones = {"flair": 100 + 50 * ball, "t1": 100 + 40 * (labels == 2) - 45 * rim}
    channels = {name: (body * (tone + rng.normal(0, 8, shape))).astype(np.float32) for name, tone in tones.items()}
    return Case.from_arrays(f"head-{seed}", channels, spacing, labels.astype(np.uint8))


@pytest.fixture(scope="session")
def head():
    return draw_head


@pytest.fixture(scope="session")
def heads():
    return [draw_head(seed) for seed in range(4)]


@pytest.fixture(scope="session")
def quick_train():
    """The real training, with fewer samples and steps."""

    return partial(train, effort=0.065, quick=True)


@pytest.fixture(scope="session")
def model(heads, quick_train):
    return quick_train(heads)


@pytest.fixture(scope="session")
def slices():
    return [draw_head(seed, (1, 36, 32)) for seed in range(4)]


@pytest.fixture(scope="session")
def slice_model(slices, quick_train):
    return quick_train(slices)
