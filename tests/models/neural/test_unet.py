"""The default model with its pretrained U-Nets, trained for a few steps."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from levelcrf import Case, InputError, dice, load_model, train
from levelcrf.augmentation.settings import CropAugmentation
from levelcrf.core.errors import Cancelled
from levelcrf.core.parallel import quiet
from levelcrf.core.segment import Classes
from levelcrf.models.base import TrainingSet
from levelcrf.models.hyperparameters import UNetHyperparameters
from levelcrf.models.neural.model import _choose_share
from levelcrf.models.neural.slices import SliceStack
from levelcrf.models.neural.unet_ensemble import UNetEnsemble
from levelcrf.models.neural.unet_training import LabelledStack, loss
from levelcrf.preprocessing.labels import make_example
from levelcrf.preprocessing.pipeline import preprocess
from levelcrf.samples.weights import encoder_weights


@pytest.fixture(scope="module")
def trained(heads):
    return train(heads, effort=0.08)


@pytest.fixture(scope="module")
def training_set(model, heads):
    examples = [make_example(preprocess(case, model.plan), case, model.structures, False) for case in heads]
    return TrainingSet(examples, Classes.of(model.structures), model.settings.changed(effort=0.01))


def test_the_unets_alone_and_the_whole_model_segment_a_new_patient(trained, head):
    case = head(10)
    example = make_example(preprocess(case, trained.plan), case, trained.structures, False)
    assert dice(trained.potential_model.unets.logits(example.scan, None)[0] > 0, example.target > 0) > 0.8
    assert dice(trained.segment(case).mask, case.labels) > 0.9
    assert "pretrained U-Net" in trained.describe()


def test_a_saved_model_segments_with_no_pretrained_weights(trained, head, tmp_path, monkeypatch):
    mask = trained.segment(head(10)).mask
    trained.save(tmp_path / "m.levelcrf")
    monkeypatch.setenv("LEVELCRF_WEIGHTS", str(tmp_path / "none"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    for copy in (load_model(tmp_path / "m.levelcrf"), pickle.loads(pickle.dumps(trained))):
        assert copy.fingerprint == trained.fingerprint
        np.testing.assert_array_equal(copy.segment(head(10)).mask, mask)


def test_missing_or_wrong_weights_get_a_message_that_names_the_quick_model(heads, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError

    monkeypatch.setenv("LEVELCRF_WEIGHTS", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match=r"cannot be downloaded.*--quick"):
        train(heads)
    (tmp_path / "resnet18.a1_in1k").mkdir()
    (tmp_path / "resnet18.a1_in1k" / "model.safetensors").write_text("other")
    with pytest.raises(InputError, match="damaged or of another model"):
        train(heads)


def test_the_quick_model_never_imports_torch():
    program = """
import sys, levelcrf, levelcrf.phantoms
cases = [levelcrf.phantoms.abdomen(seed) for seed in range(2)]
levelcrf.train(cases, quick=True, effort=0.02, spacing=6, prior=False).segment(cases[0])
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_held_out_logits_come_from_a_member_that_never_saw_the_labels(training_set):
    def fit(first):
        examples = [first, *training_set.examples[1:]]
        return UNetEnsemble.fit(
            replace(training_set, examples=examples), len(examples), False, encoder_weights(), quiet
        )[1]

    first, threads = training_set.examples[0], torch.get_num_threads()
    before, after = fit(first), fit(replace(first, target=np.roll(first.target, 1, axis=1)))
    np.testing.assert_array_equal(before[0], after[0])
    assert not np.array_equal(before[1], after[1])
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("axis", [0, 1])
def test_a_crop_keeps_its_labels_on_its_image(training_set, axis):
    example, rng = training_set.examples[0], np.random.default_rng(0)
    stack = LabelledStack.of(SliceStack.of(example.scan, np.float32([example.target]), axis, 1.0), example)
    crops = [stack.crop(64, 2, UNetHyperparameters(), CropAugmentation(mirror=(True, True)), rng) for _ in range(12)]
    scores = [
        dice(images[1].numpy() > 0.5, shares[1].numpy() > 0.5) for images, _, shares in crops if shares[1].sum() > 50
    ]
    assert min(scores) > 0.93


def test_unknown_pixels_have_no_say():
    scores, shares = torch.randn(1, 2, 8, 8, requires_grad=True), torch.zeros(1, 2, 8, 8)
    shares[0, 0, 0] = shares[0, 1, 1] = 1
    loss(scores, shares).backward()
    assert scores.grad[..., :2, :].all()
    assert not scores.grad[..., 2:, :].any()


def test_a_part_that_is_clearly_worse_gets_no_weight(training_set):
    right = {index: np.float32([one.target * 2 - 1]) for index, one in enumerate(training_set.examples)}
    wrong = {index: 8 * np.roll(logits, 5, axis=3) for index, logits in right.items()}
    assert [_choose_share(training_set, *parts) for parts in ((right, wrong), (wrong, right), (right, right))] == [
        0,
        1,
        0.6,
    ]


def test_pictures_in_colour_of_several_sizes(head):
    def picture(seed, size):
        case = head(seed, (1, size, 32))
        flair, t1 = (data[0].clip(0, 255) for data in case.channels.values())
        return Case.from_arrays(case.name, {"red": flair, "green": t1, "blue": flair / 2}, labels=case.labels[0])

    model, case = train([picture(seed, 33 + seed) for seed in range(3)], effort=0.05, prior=False), picture(9, 39)
    assert dice(model.segment(case).mask, case.labels[0]) > 0.85


def test_cancelling_stops_the_networks(heads):
    def stop(done, message):
        if "network" in message and done > 0.3:
            raise Cancelled

    with pytest.raises(Cancelled):
        train(heads, effort=0.05, progress=stop)
