import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from levelcrf import load_model, train
from levelcrf.core.case import Case
from levelcrf.core.metrics import dice
from levelcrf.core.volume import Volume, bounding_box
from levelcrf.phantoms import vertebra
from levelcrf.solvers.graph_cut import graph_cut


def quickly(cases, **choices):
    return train(cases, kind="superpixels", preset="vertebra", effort=0.15, **choices)


@pytest.fixture(scope="module")
def model():
    return quickly([vertebra(1)])


@pytest.fixture(scope="module")
def prediction(model):
    return model.prepare(vertebra(2))


def test_the_level_set_improves_on_the_cut(prediction):
    cut, refined = (
        dice(prediction.solve(solver).mask, prediction.case.labels > 0) for solver in ("graph-cut", "level-set")
    )
    assert cut > 0.85
    assert 1 - refined < (1 - cut) / 2


def test_with_no_smoothness_the_cut_is_the_svms_verdict(model, prediction):
    plain = prediction.tuned(0, prediction.structures[0].tuning.changed(smoothness=0, bias=0))
    shown = {name: compute() for name, compute in model.features(prediction).items()}
    np.testing.assert_array_equal(graph_cut(plain.energy()).mask, shown["SVM probability"] > 0.5)
    cut = graph_cut(prediction.energy()).mask
    inside, outside = (set(shown["superpixels"][where]) for where in (cut, ~cut))
    assert inside.isdisjoint(outside)
    truth = Volume(prediction.case.labels, prediction.case.grid).resample_to(prediction.grid, labels=True).data[10] > 0
    assert np.nonzero(shown["matched contour"][10])[0].min() == pytest.approx(np.nonzero(truth)[0].min(), abs=2)


def test_a_stroke_far_from_the_spine_takes_only_a_small_region(prediction):
    fixed = np.zeros(prediction.grid.shape, np.int8)
    fixed[5, 1, 1] = 1
    potentials = prediction.potentials[0]
    assert potentials.node[5, 1, 1] < -5
    before, after = (
        graph_cut(replace(prediction, potentials=(replace(potentials, fixed=f),)).energy()) for f in (None, fixed)
    )
    assert 0 < (after.mask != before.mask).sum() <= 30


def test_the_stored_order_does_not_matter(model):
    case = vertebra(2)
    case = case.resample_to(case.grid.crop(np.s_[6:12, :, :]))
    turned = replace(case.grid, shape=case.grid.shape[::-1], affine=case.grid.affine[:, [2, 1, 0, 3]])
    found = model.segment(case.resample_to(turned)).mask
    assert found.any()
    np.testing.assert_array_equal(Volume(found, turned).resample_to(case.grid).data, model.segment(case).mask)


def test_a_tight_crop_and_a_single_slice(model):
    case = vertebra(3)
    middle = case.resample_to(case.grid.crop(np.s_[5:15, :, :]))
    for part in (middle.resample_to(middle.grid.crop(bounding_box(middle.labels > 0, 2))), case.axial_slice(10)):
        assert dice(model.segment(part).labels.data > 0, part.labels > 0) > 0.85


@pytest.mark.parametrize("shape", [(3, 40, 40), (2, 2, 2), (1, 3, 50)])
def test_a_blank_scan_gives_nothing(model, shape):
    case = Case.from_arrays("blank", {"ct": np.zeros(shape, np.int16)}, (3.5, 1.25, 1.25))
    assert not model.segment(case).mask.any()
    assert not model.segment(case, solver="graph-cut").mask.any()


def test_a_saved_model_segments_without_scikit_learn(model, tmp_path):
    model.save(path := tmp_path / "spine.levelcrf")
    assert load_model(path).fingerprint == model.fingerprint
    script = (
        "import sys; sys.modules['sklearn'] = None; import levelcrf, levelcrf.phantoms as phantoms;"
        "print(levelcrf.load_model(sys.argv[1]).segment(phantoms.vertebra(2).axial_slice(10)).mask.sum())"
    )
    printed = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True).stdout
    assert int(printed) == model.segment(vertebra(2).axial_slice(10)).mask.sum() > 0


def test_slices_with_two_channels_and_two_structures():
    def picture(seed):
        whole = vertebra(seed)
        case = whole.axial_slice(int((whole.labels > 0).sum(axis=(1, 2)).argmax()))
        front = np.arange(128)[:, None] < np.nonzero(case.labels)[1].min() + 29
        noise = np.random.default_rng(seed).normal(size=case.grid.shape).astype(np.float32)
        return replace(case, channels={**case.channels, "noise": noise}, labels=case.labels * np.where(front, 1, 2))

    model = quickly([picture(seed) for seed in (1, 2, 3)], structures={"body": (1,), "arch": (2,)})
    case = picture(4)
    found = model.segment(case).labels.data
    assert min(dice(found == k, case.labels == k) for k in (1, 2)) > 0.75
    assert [len(weights.node) for weights in model.weights()] == [6, 6]
