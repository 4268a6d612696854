"""Small cases and the paper's model, which trains in a moment."""

import numpy as np
import pytest
from scipy import ndimage

from levelcrf import Case, train
from levelcrf.gui.common.layers import show_case


def blobs(seed, shape=(10, 40, 40), spacing=(3.0, 1.5, 1.5)):
    """A body with a bright ball (label 1) and a dark one (label 2)."""
    rng = np.random.default_rng(seed)
    points = np.stack(
        np.meshgrid(
            *(step * (np.arange(n) - (n - 1) / 2) for n, step in zip(shape, spacing, strict=True)), indexing="ij"
        ),
        -1,
    )
    labels = np.zeros(shape, np.uint8)
    for value, side in ((1, -11), (2, 11)):
        labels[np.linalg.norm(points - (0, rng.uniform(-3, 3), side), axis=-1) < rng.uniform(7, 9)] = value
    body = np.linalg.norm(points * (0.3, 1, 1), axis=-1) < 26
    first, second = (
        body * (ndimage.gaussian_filter(100 + 60.0 * (labels == value), 0.5) + rng.normal(0, 14, shape))
        for value in (1, 2)
    )
    return Case.from_arrays(f"blobs-{seed}", {"a": first.astype("f4"), "b": second.astype("f4")}, spacing, labels)


@pytest.fixture(scope="session")
def make_case():
    return blobs


@pytest.fixture(scope="session")
def cases():
    return [blobs(seed) for seed in range(5)]


@pytest.fixture(scope="session")
def model(cases):
    return train(cases[:3], paper=True, shape_term="signed", structures={"bright": (1,)})


@pytest.fixture(scope="session")
def pair_model(cases):
    return train(cases[:3], paper=True, prior=False, structures={"bright": (1,), "dark": (2,)})


@pytest.fixture(scope="session")
def slice_model(cases):
    return train([case.axial_slice(4) for case in cases[:3]], paper=True, prior=False, structures={"bright": (1,)})


@pytest.fixture
def panel(dock, viewer, model, cases):
    """The Segment widget with a model and an unseen scan, at its fastest playback."""
    from levelcrf.gui.segment.widget import SegmentWidget

    made = dock(SegmentWidget)
    made.workspace.use_model(model, "blobs", cases[:3])
    show_case(viewer, cases[3])
    made.playback.speed.setCurrentIndex(made.playback.speed.count() - 1)
    return made


@pytest.fixture
def finish(qtbot):
    """`finish(panel)` waits until the contour is still and everything that follows from it is in."""

    def wait(panel):
        qtbot.waitUntil(lambda: not panel.player.playing and not panel.tasks.busy(), timeout=180_000)

    return wait
