"""What lets a few scans stand for many, and what keeps their noise from choosing the balance."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from levelcrf import Case
from levelcrf.augmentation.intensity import random_lesion_contrast
from levelcrf.augmentation.settings import AugmentationSettings
from levelcrf.augmentation.spatial import random_warp
from levelcrf.core.metrics import dice
from levelcrf.core.parallel import quiet
from levelcrf.core.segment import Classes
from levelcrf.models.base import TrainingSet
from levelcrf.models.neural.cascade import CascadeTrainer
from levelcrf.preprocessing.labels import make_example
from levelcrf.preprocessing.pipeline import preprocess
from levelcrf.training.tuning import Candidate, Trial, tune


def disc(seed, radius):
    rng = np.random.default_rng(seed)
    inside = np.hypot(*(np.indices((64, 64)) - rng.uniform(29, 35, (2, 1, 1)))) < radius
    image = 100 + 60 * inside + rng.normal(0, 8, inside.shape)
    return Case.from_arrays(f"disc-{seed}", {"mr": image.astype(np.float32)}, labels=inside.astype(np.uint8))


@pytest.fixture(scope="module")
def discs():
    return [disc(seed, radius) for seed, radius in enumerate((7, 10, 14, 18))]


@pytest.fixture(scope="module")
def disc_model(quick_train, discs):
    return quick_train(discs, prior=False, landmarks=False)


@pytest.fixture(scope="module")
def examples(disc_model, discs):
    return [
        make_example(preprocess(case, disc_model.plan), case, disc_model.structures, stretch=False) for case in discs
    ]


def test_a_copys_labels_move_with_its_image_and_its_size_varies(examples):
    original, augmentation = examples[3], AugmentationSettings.of(examples, oriented=True)
    ct = replace(original, scan=replace(original.scan, ct=True))  # so that its tones stay
    level = original.scan.image[0][original.target > 0].mean() / 2
    copies = [random_warp(ct, augmentation, np.random.default_rng(seed)) for seed in range(12)]
    for copy in copies:
        assert dice(ndimage.gaussian_filter(copy.scan.image[0], 1) > level, copy.target > 0) > 0.85
    areas = [(copy.target > 0).sum() / (original.target > 0).sum() for copy in copies]
    assert min(areas) < 0.3
    assert max(areas) > 0.8


def test_a_faded_copy_changes_only_the_lesions_contrast(examples):
    original = examples[2]
    inside, far = original.target > 0, ndimage.distance_transform_edt(original.target == 0) > 6
    images = [
        random_lesion_contrast(
            original, AugmentationSettings.of(examples, True), np.random.default_rng(seed)
        ).scan.image[0]
        for seed in range(12)
    ]
    kept = [image[inside].mean() / original.scan.image[0][inside].mean() for image in images]
    assert 0.4 < min(kept) < 0.6 < 1 < max(kept) < 1.2
    assert all(np.array_equal(image[far], original.scan.image[0][far]) for image in images)


def test_no_network_guesses_at_a_patient_whose_copy_it_has_seen(examples, disc_model):
    trainer = CascadeTrainer(
        TrainingSet(examples, Classes.of(disc_model.structures), disc_model.settings),
        disc_model.potential_model.config.model_copy(update={"landmarks": True}),
        len(examples),
    )
    trainer.augment(quiet)
    training_set = trainer.training_set
    assert len(training_set.examples) > len(examples)
    for index, example in enumerate(training_set.examples):
        assert example.patient not in {
            training_set.examples[seen].patient for seen in training_set.train_indices[training_set.fold_of[index]]
        }


@pytest.mark.parametrize(("gains", "taken"), [([0.01, 0.012, 0.008, 0.01], True), ([0.1, -0.03, -0.02, -0.01], False)])
def test_a_gain_that_one_patient_makes_does_not_move_the_balance(disc_model, examples, monkeypatch, gains, taken):
    potentials = disc_model.potential_model.potentials(examples[0].scan)[0]
    trials = [Trial(examples[0].scan, potentials, None, None, examples[0].target > 0)] * 4
    monkeypatch.setattr(Candidate, "scores", lambda self, *_: 0.8 + np.array(gains) * (self.bias == 1))
    assert (tune(disc_model.potential_model, trials, [], quiet)[0].bias == 1) == taken
