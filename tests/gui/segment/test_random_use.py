"""Whatever the user does, in whatever order: no crash, no stale result and no worker left behind."""

import random

import numpy as np
import pytest

from levelcrf.gui.common import layers


@pytest.mark.parametrize("seed", range(3))
def test_random_clicks(seed, panel, qtbot, finish, cases, model, pair_model, slice_model):
    rng, viewer = random.Random(seed), panel.viewer

    def slide(form, name, low, high):
        return lambda: setattr(form.controls[name], "value", rng.uniform(low, high))

    def pick(box):
        return lambda: box.setCurrentIndex(rng.randrange(box.count()))

    actions = [
        *[panel.playback.play_button.click] * 5,
        panel.playback.step_button.click,
        panel.playback.reset_button.click,
        *[lambda: panel.playback.timeline.setValue(rng.randint(0, panel.playback.timeline.maximum()))] * 2,
        pick(panel.playback.start.box),
        panel.switch.switch.click,
        lambda: panel.switch.structure.activated.emit(rng.randrange(panel.switch.structure.count())),
        slide(panel.switch.form, "beta", 0, 2),
        slide(panel.tuning_panel.form, "smoothness", 0, 3),
        slide(panel.tuning_panel.form, "bias", -2, 2),
        slide(panel.prior.form, "turn", -30, 30),
        panel.results.cut_button.click,
        panel.comparison.pin_button.click,
        panel.comparison.disagree.click,
        pick(panel.feature_viewer.choice),
        panel.feature_viewer.show_button.click,
        lambda: panel.scans.show_entry(rng.choice(cases)),
        lambda: setattr(panel.workspace, "model", rng.choice([model, pair_model, slice_model])),
        lambda: viewer.layers and viewer.layers.pop(rng.randrange(len(viewer.layers))),
        lambda: setattr(viewer.dims, "ndisplay", rng.choice([2, 2, 3])),
    ]
    for _ in range(4):
        for _ in range(18):
            rng.choice(actions)()
            qtbot.wait(rng.choice([0, 0, 5, 30]))
        finish(panel)
        assert_nothing_is_stale(panel)

    panel.playback.play_button.click()
    panel.results.cut_button.click()
    qtbot.wait(rng.choice([0, 30]))
    panel.tasks.close()
    left = list(viewer.layers)
    qtbot.wait(50)
    assert list(viewer.layers) == left
    assert not any([panel.player.playing, panel.tasks.busy(), panel.results.child.running])


def assert_nothing_is_stale(panel):
    prediction, frame, results = panel.controller.prediction, panel.player.frame, panel.controller.results
    drawn = {name: layers.find(panel.viewer, f"segment.result.{name}") for name in ("level set", "graph cut")}
    if prediction is not None:
        assert prediction.case.name == panel.workspace.case.name
        assert [one.name for one in prediction.structures] == [one.name for one in panel.workspace.model.structures]
        assert [one.tuning for one in prediction.structures] == panel.controller.tunings
    if frame is not None:
        assert frame.prediction.case is prediction.case
        assert frame.metrics[-1].structures == prediction.structures
    if "level set" in results:
        assert np.array_equal(drawn["level set"].data, frame.prediction.segmentation(frame.phis).labels.data)
    else:
        assert drawn["level set"] is None or not drawn["level set"].data.any()
    if "graph cut" in results:
        assert np.array_equal(drawn["graph cut"].data, prediction.solve("graph-cut").labels.data)
    else:
        assert drawn["graph cut"] is None
    assert [row[0] for row in panel.results.table.texts()] == (panel.results.names if prediction else [])
