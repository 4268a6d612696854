"""The U-Nets that learn from outlined slices."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.special import log_softmax

from levelcrf import Case, load_model
from levelcrf.augmentation.settings import AugmentationSettings
from levelcrf.core.errors import Cancelled
from levelcrf.core.metrics import dice
from levelcrf.core.parallel import quiet
from levelcrf.models.base import TrainingSet
from levelcrf.models.neural import slice_nets, unet
from levelcrf.models.neural.convolution import convolve
from levelcrf.models.neural.crops import CropSource
from levelcrf.preprocessing.labels import make_example
from levelcrf.preprocessing.pipeline import preprocess


@pytest.fixture(scope="module")
def examples(slice_model, slices):
    return [
        make_example(preprocess(case, slice_model.plan), case, slice_model.structures, stretch=False) for case in slices
    ]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(2, 2, 2, 3), (3, 70, 46, 5)])
def test_a_convolution_is_scipys(shape, stride):
    rng = np.random.default_rng(0)
    images, layer = rng.standard_normal(shape, np.float32), rng.standard_normal((9 * shape[3] + 1, 2), np.float32)
    found = convolve(images, layer, stride)
    for unit in range(2):
        kernel = layer[:-1, unit].reshape(1, 3, 3, -1)
        sums = ndimage.correlate(images, kernel, mode="constant")[:, ::stride, ::stride, shape[3] // 2]
        np.testing.assert_allclose(found[..., unit], np.maximum(sums + layer[-1, unit], 0), atol=1e-4)


def test_each_layers_slope_matches_finite_differences():
    rng = np.random.default_rng(1)
    images, classes = rng.standard_normal((2, 48, 32, 3), np.float32), rng.integers(-1, 3, (2, 48, 32))
    layers = unet.fit_unet(lambda: (images, classes), 3, 3, 4, rng, quiet).layers
    truth = classes[..., None] == np.arange(3)

    def loss(depth, change):
        changed = (*layers[:depth], layers[depth] + change, *layers[depth + 1 :])
        logs = log_softmax(unet.UNet(layers=changed).scores(images).astype(float), axis=3)
        probabilities = np.exp(logs) * (classes >= 0)[..., None]
        shared, sizes = (2 * probabilities * truth).sum(axis=(1, 2)), (probabilities + truth).sum(axis=(1, 2))
        overlap = (shared + unet.SOFTENING) / (sizes + unet.SOFTENING)
        return -unet.ENTROPY * logs[truth].sum() / classes.size - overlap[:, 1:].mean()

    for depth, slope in enumerate(unet.UNet(layers=layers).slopes(images, classes)[1]):
        step = 2e-3 * slope / np.linalg.norm(slope)
        assert loss(depth, step) - loss(depth, -step) == pytest.approx(2 * np.vdot(slope, step), rel=0.02)


def test_an_easy_task_takes_fewer_steps_than_a_hard_one():
    rng = np.random.default_rng(2)

    def steps_taken(noise):
        taken = []

        def batch():
            taken.append(classes := rng.integers(2, size=(2, 16, 16)))
            return (classes + rng.normal(0, noise, classes.shape)).astype(np.float32)[..., None], classes

        unet.fit_unet(batch, 1, 2, 400, rng, quiet)
        return len(taken)

    assert steps_taken(0.01) < 250 < 395 < steps_taken(1)


def test_a_crops_labels_move_with_its_image(examples):
    example, rng = examples[0], np.random.default_rng(3)
    drawn = replace(example.scan, image=np.stack([example.target.astype(np.float32)] * 2), ct=True)
    source, augmentation = (
        CropSource.of(replace(example, scan=drawn), 2.0),
        AugmentationSettings.of(examples, oriented=False),
    )
    crops = [source.crop(augmentation, rng) for _ in range(20)]
    assert all(dice(image[..., 0] > 0.45, classes > 0) > 0.95 for image, classes in crops if classes.any())
    assert len({int(classes.sum()) for _, classes in crops}) > 10


def test_a_slice_is_scored_by_a_u_net_that_never_saw_its_patient(examples, slice_model, monkeypatch):
    monkeypatch.setattr(slice_nets, "STEPS", 80)

    def held_out(first):
        taught = [first, *examples[1:]]
        _, potentials = slice_nets.SliceNets.fit(TrainingSet(taught, 1, slice_model.settings), quiet)
        return [potentials(index)[0].node for index in (0, 1)]

    # Unknown labels in a corner change neither the size nor the place that training measures.
    target = examples[0].target.copy()
    target[:, :5] = -1
    before, after = held_out(examples[0]), held_out(replace(examples[0], target=target))
    np.testing.assert_array_equal(before[0], after[0])
    assert not np.array_equal(before[1], after[1])


def test_the_same_slices_give_the_same_model_and_it_can_be_saved(slice_model, slices, quick_train, tmp_path):
    assert slice_model.potential_model.kind == "slice-nets"
    quick_train(slices[::-1]).save(tmp_path / "slices.levelcrf")
    assert load_model(tmp_path / "slices.levelcrf").fingerprint == slice_model.fingerprint


def test_several_structures_are_found_on_oblong_pixels(quick_train, head):
    def wide(seed):
        case = head(seed, (1, 144, 64), (4.0, 0.5, 1.0))
        channels = {name: np.pad(data, ((0, 0), (0, 0), (0, 3)), "edge") for name, data in case.channels.items()}
        return Case.from_arrays(case.name, channels, case.grid.spacing, np.pad(case.labels, ((0, 0), (0, 0), (0, 3))))

    model, case = quick_train([wide(seed) for seed in range(4)], structures={"front": (1,), "back": (2,)}), wide(10)
    found = model.segment(case).labels.data
    assert min(dice(found == label, case.labels == label) for label in (1, 2)) > 0.9


def test_strokes_on_slices_go_to_the_cascade(examples, slice_model):
    stroked = [replace(e, target=np.where(np.arange(e.target.shape[2]) % 8, -1, e.target)) for e in examples]
    assert not slice_nets.SliceNets.suit(TrainingSet(stroked, 1, slice_model.settings))


def test_its_weights_and_features_have_the_same_names(slice_model, slices):
    prediction = slice_model.prepare(slices[0])
    features = slice_model.features(prediction)
    assert list(features) == list(slice_model.weights()[0].node)
    assert {values().shape for values in features.values()} == {prediction.scan.grid.shape}


def test_cancelling_stops_the_u_nets_part_of_the_way(quick_train, slices):
    told = []

    def stop(done, message):
        told.append(done)
        if done > 0.28:
            raise Cancelled

    with pytest.raises(Cancelled):
        quick_train(slices, progress=stop)
    assert max(told) < 0.5
