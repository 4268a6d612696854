"""The parts of the workbench that need no window."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

from levelcrf import Grid, InputError, Volume, graph_cut
from levelcrf.core.child_process import ChildProcess, call_off_gil, use_child_process
from levelcrf.core.errors import Cancelled
from levelcrf.core.metrics import dice
from levelcrf.core.parallel import in_parallel
from levelcrf.interactive.comparison import (
    Result,
    cut_result,
    disagreement,
    node_from_probability,
    scores_of,
    timed_cut,
)
from levelcrf.interactive.contour import Contour, distance_in_plane, surface
from levelcrf.interactive.movie import write_gif
from levelcrf.interactive.run import Run
from levelcrf.preprocessing.labels import target_of
from levelcrf.settings import EvolveSettings
from levelcrf.study.sweep import held_out_trials, sweep, unseen_trials

END = 10_000


def run_of(prediction, settings=None, **options):
    starts = [prediction.start(index) for index in range(len(prediction.structures))]
    return Run(
        prediction, starts, settings or EvolveSettings(), target_of(prediction.case, prediction.structures), **options
    )


@pytest.fixture(scope="module")
def prediction(model, cases):
    return model.prepare(cases[3])


def test_an_untouched_run_ends_at_the_models_own_answer(pair_model, cases):
    frame = run_of(pair_model.prepare(cases[3])).frame(END)
    expected = pair_model.segment(cases[3]).labels.data
    assert frame.settled
    assert set(np.unique(expected)) == {0, 1, 2}
    assert np.array_equal(frame.prediction.segmentation(frame.phis).labels.data, expected)
    assert frame.metrics[0].numbers[1]["dice"] < 0.3 < 0.8 < frame.metrics[-1].numbers[1]["dice"]


def test_scrubbing_gives_back_each_step_and_glides_between_them(prediction):
    run = run_of(prediction)
    seen = [run.frame(step).phis[0] for step in range(8)]
    run.frame(END)
    assert all(np.array_equal(run.frame(step).phis[0], seen[step]) for step in (5, 0, 7, 2))


def test_steering_goes_on_from_the_step_in_view(prediction):
    run = run_of(prediction)
    plain, before = run.frame(END), run.frame(6)
    run.steer(prediction.tuned(0, prediction.structures[0].tuning.changed(bias=3)), EvolveSettings(), 6)
    assert run.last == 6
    assert np.array_equal(run.frame(6).phis[0], before.phis[0])
    steered = run.frame(END)
    assert steered.states[0].volume > plain.states[0].volume
    assert [run.frame(step).prediction.structures[0].tuning.bias for step in (5, 6)] == [0, 3]


def test_a_run_stops_at_its_most_steps_and_survives_a_thinned_timeline(prediction):
    run = run_of(prediction, EvolveSettings(max_steps=9), max_bytes=1)
    frame = run.frame(END)
    assert (frame.step, frame.settled, frame.states[0].converged) == (9, True, False)
    assert np.array_equal(run.frame(4).states[0].mask, prediction.start())
    run.steer(prediction, EvolveSettings(), 4)
    assert np.array_equal(run.frame(END).states[0].mask, run_of(prediction).frame(END).states[0].mask)


def ball(radius=10.0):
    grid = Grid.regular((31, 31, 31), (1, 1, 1))
    return Volume((radius - np.linalg.norm(np.indices(grid.shape) - 15.0, axis=0)).astype("f4"), grid)


def test_the_line_keeps_its_width_where_a_slice_grazes_the_surface():
    phi = ball()
    grazing = distance_in_plane(phi, phi.grid.crop(np.s_[24:25, :, :]))[0, 15]
    assert abs(phi.data[24, 15, 20]) < 0.3
    assert grazing[20] == pytest.approx(np.sqrt(10**2 - 9**2) - 5, abs=0.06)


def test_the_surface_lies_on_the_zero_level():
    vertices, faces = surface(ball().data)
    assert len(faces) > 1000
    assert np.allclose(np.linalg.norm(vertices - 15, axis=1), 10, atol=0.05)
    assert not np.ptp(surface(ball(-1).data)[0])


def test_the_gif_shows_the_contour_closing_in(prediction, tmp_path):
    run, image = run_of(prediction), Volume(prediction.case.channels["a"], prediction.case.grid)
    with pytest.raises(InputError, match="not moved"):
        write_gif(tmp_path / "run.gif", run, image, (0, 200), 4)
    run.frame(END)
    write_gif(tmp_path / "run.gif", run, image, (0, 200), 4)
    with Image.open(tmp_path / "run.gif") as movie:
        widths = []
        for place in (0, movie.n_frames - 1):
            movie.seek(place)
            red, _, blue = np.array(movie.convert("RGB"), int).T
            widths.append(np.ptp(np.nonzero(red - blue > 150)[0]) * 60 / movie.width)
    assert widths == pytest.approx([52, 16], abs=4)


def test_the_cut_has_the_least_energy_and_the_same_mask_from_another_process(prediction):
    child = ChildProcess()
    cut = cut_result(prediction, partial(child.call, timed_cut))
    assert child.call(os.getpid) != os.getpid()
    with pytest.raises(ValueError, match="invalid literal"):
        child.call(int, "x")
    child.close()
    assert not child.running
    with pytest.raises(Cancelled):
        child.call(os.getpid)
    assert np.array_equal(cut.segmentation.mask, prediction.solve("graph-cut").mask)

    early = Result.of(prediction, run_of(prediction).frame(3).phis, 0)
    target = target_of(prediction.case, prediction.structures)
    best, other = (scores_of(result, prediction, 0, target) for result in (cut, early))
    assert best.energy < other.energy
    assert best.dice == dice(cut.segmentation.mask, prediction.case.labels == 1)
    assert np.array_equal(disagreement([cut, early, cut]).data, cut.segmentation.mask ^ early.segmentation.mask)


def test_probabilities_become_log_odds_and_other_layers_are_refused(prediction):
    grid = prediction.case.grid
    assert np.allclose(node_from_probability("p", Volume(np.full(grid.shape, 0.8), grid), prediction), np.log(4))
    with pytest.raises(InputError, match="flair: probabilities run from 0 to 1"):
        node_from_probability("flair", Volume(prediction.case.channels["a"], grid), prediction)
    with pytest.raises(InputError, match="does not lie over"):
        node_from_probability(
            "p", Volume(np.ones(grid.shape), replace(grid, affine=grid.affine + np.eye(4, k=3) * 500)), prediction
        )


def test_a_sweep_is_the_mean_of_fresh_runs(model, cases):
    tuning, values = model.structures[0].tuning, ((0.0, 3.0), (0.25, 1.0, 4.0))
    found = sweep(partial(unseen_trials, model, cases[3:], 0), 2, model.structures[0], values, EvolveSettings())
    tuned = model.with_tuning(0, tuning.changed(beta=3, smoothness=0.25))
    assert found.values.shape == (3, 2)
    assert found.values[0, 1] == np.mean([dice(tuned.segment(case).mask, case.labels == 1) for case in cases[3:]])


def test_held_out_cases_are_read_by_models_that_never_saw_them(model, cases, monkeypatch):
    taught = []
    monkeypatch.setattr("levelcrf.study.sweep.train", lambda rest, **_: taught.append({c.name for c in rest}) or model)
    read = []
    trials = held_out_trials(model, cases[:3], 0, lambda _, message: read.append(message.removeprefix("Reading ")))
    names = [(read[-1], taught[-1]) for _ in trials]
    assert len(names) == 3
    assert all(name not in seen and len(seen) == 2 for name, seen in names)


def test_a_cut_can_spare_the_window_from_any_thread(model, cases):
    energy = model.energy(cases[3])
    with use_child_process():
        (mask, process), _ = in_parallel(lambda _: (graph_cut(energy).mask, call_off_gil(os.getpid)), range(2))
    assert process != os.getpid() == call_off_gil(os.getpid)
    assert np.array_equal(mask, graph_cut(energy).mask)


@pytest.mark.parametrize("axis", range(3))
def test_a_line_drawn_from_the_front_lies_where_phi_puts_it(model, cases, axis):
    prediction = model.prepare(cases[3])
    state = run_of(prediction).frame(1000).states[0]
    middle = int(np.argwhere(state.mask).mean(axis=0)[axis])
    plane = prediction.grid.crop(tuple(slice(middle, middle + 1) if a == axis else slice(None) for a in range(3)))
    drawn = Contour(Volume(state.front, prediction.grid), state.spacing).resample_to(plane)
    expected = distance_in_plane(Volume(state.phi, prediction.grid), plane)
    near = np.abs(expected) < 1
    assert near.any()
    assert np.array_equal(drawn > 0, expected > 0)
    np.testing.assert_allclose(drawn[near], expected[near], atol=0.1)
