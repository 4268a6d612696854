from dataclasses import replace

import numpy as np
import pytest

from levelcrf import Case, InputError, evolve, graph_cut
from levelcrf.core.errors import Cancelled
from levelcrf.core.metrics import dice


def score(model, case, **options):
    return dice(model.segment(case, **options).labels.data > 0, case.labels > 0)


@pytest.mark.parametrize("solver", ["level-set", "graph-cut"])
def test_the_default_model_segments_a_new_patient(model, head, solver):
    assert score(model, head(10), solver=solver) > 0.9


def test_the_reported_score_is_near_the_real_one(model, head):
    assert model.structures[0].score == pytest.approx(np.mean([score(model, head(s)) for s in (10, 11)]), abs=0.06)


@pytest.mark.parametrize(
    "choices",
    [{"preset": "brain-tumour"}, {"preset": "brain-tumour", "paper": True}, {"kind": "active-regions"}],
    ids=str,
)
def test_the_other_models_segment_a_new_patient(quick_train, heads, head, choices):
    assert score(quick_train(heads, **choices), head(10)) > 0.85


def test_the_energy_solves_without_the_model(model, head):
    energy = model.energy(head(10))
    *_, last = evolve(energy, np.ones(energy.node.shape, bool))
    assert dice(last.mask, graph_cut(energy).mask) > 0.95


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_cases_are_enough(quick_train, heads, head, count):
    model = quick_train(heads[:count])
    assert score(model, head(10)) > 0.8
    assert (model.structures[0].score is None) == (count == 1)


def test_the_same_cases_in_any_order_give_the_same_model(quick_train, heads, model):
    assert quick_train(heads[::-1]).fingerprint == model.fingerprint


def test_structures_share_one_label_map(quick_train, heads, head):
    case = head(10)
    result = quick_train(heads, structures={"back": (2,), "front": (1,)}).segment(case)
    assert [structure.label for structure in result.structures] == [2, 1]
    assert min(dice(result.labels.data == value, case.labels == value) for value in (1, 2)) > 0.8


def test_unknown_voxels_are_not_background(quick_train, head):
    case = head(3)
    known = np.zeros(case.grid.shape, bool)
    known[5:9:3] = True
    model = quick_train([replace(case, labels=case.labels * known, known=known)])
    assert score(model, case) > 0.85


def test_strokes_that_never_touch_still_give_smoothing(quick_train, head):
    case = head(3)
    z, y, x = np.argwhere(case.labels).mean(axis=0).round().astype(int)
    known = np.zeros(case.grid.shape, bool)
    known[z, y - 3 : y + 4, x] = known[z, y, x - 3 : x + 4] = known[z, 4:7] = known[z, -7:-4] = known[2, 18] = True
    model = quick_train([replace(case, labels=case.labels * known, known=known)], preset="brain-tumour")
    assert min(model.weights()[0].edge.values()) > 0
    assert score(model, case) > 0.6


def test_a_model_of_slices_takes_a_volume_slice_by_slice(slice_model, head):
    model, slices = slice_model, [head(seed, (1, 36, 32)) for seed in (10, 11)]
    channels = {name: np.concatenate([case.channels[name] for case in slices]) for name in model.channels}
    stack = model.segment(Case.from_arrays("stack", channels, (4, 2, 2))).mask
    np.testing.assert_array_equal(stack, [model.segment(case).mask for case in slices])
    assert dice(stack[0], slices[0].labels[0] > 0) > 0.85


@pytest.mark.parametrize(
    ("change", "choices", "message"),
    [
        (lambda case: replace(case, labels=None), {}, "head-0: the case has no labels"),
        (lambda case: replace(case, labels=0 * case.labels), {}, "hold no object"),
        (lambda case: replace(case, labels=0 * case.labels + 1), {}, "hold no background"),
        (lambda case: case, {"structures": {"core": (7,)}}, r"no core \(label 7\)"),
        (lambda case: case, {"structures": {"a": (2, 1), "b": (1, 2)}}, "listed twice"),
        (lambda case: case, {"preset": "liver"}, "preset = 'liver'"),
    ],
)
def test_what_cannot_train_is_named(quick_train, heads, change, choices, message):
    with pytest.raises(InputError, match=message):
        quick_train([change(case) for case in heads], **choices)


def test_progress_can_cancel(quick_train, heads):
    def stop(done, message):
        if done > 0.3:
            raise Cancelled

    with pytest.raises(Cancelled):
        quick_train(heads, progress=stop)


def test_one_piece_is_learned_where_the_labels_agree(model, quick_train, heads):
    labels = heads[0].labels.copy()
    labels[6:8, 4:9, 12:20] = 1
    assert model.structures[0].pieces == 1
    assert quick_train([replace(heads[0], labels=labels), *heads[1:]]).structures[0].pieces is None


def test_the_threshold_is_the_node_potential_alone(model, head):
    result = model.with_tuning(0, model.structures[0].tuning.changed(bias=9)).segment(head(10), solver="threshold")
    assert dice(result.mask, result.probability("object") > 0.5) > 0.99
