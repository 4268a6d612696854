"""Whatever the user does, in whatever order: no crash, no stale result and no worker left behind."""

import random

import numpy as np
import pytest

from levelcrf.gui import layers


@pytest.mark.parametrize("seed", range(3))
def test_random_clicks(seed, panel, qtbot, finish, cases, model, pair_model, slice_model):
    rng, viewer = random.Random(seed), panel.viewer

    def slide(form, name, low, high):
        return lambda: setattr(form.controls[name], "value", rng.uniform(low, high))

    def pick(box):
        return lambda: box.setCurrentIndex(rng.randrange(box.count()))

    actions = [
        *[panel.transport.play_button.click] * 5,
        panel.transport.step_button.click,
        panel.transport.reset_button.click,
        *[lambda: panel.transport.timeline.setValue(rng.randint(0, panel.transport.timeline.maximum()))] * 2,
        pick(panel.transport.start.box),
        panel.switch.switch.click,
        lambda: panel.switch.structure.activated.emit(rng.randrange(panel.switch.structure.count())),
        slide(panel.switch.form, "beta", 0, 2),
        slide(panel.steering.form, "smoothness", 0, 3),
        slide(panel.steering.form, "bias", -2, 2),
        slide(panel.prior.form, "turn", -30, 30),
        panel.results.cut_button.click,
        panel.comparison.pin_button.click,
        panel.comparison.disagree.click,
        pick(panel.insides.choice),
        panel.insides.show_button.click,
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

    panel.transport.play_button.click()
    panel.results.cut_button.click()
    qtbot.wait(rng.choice([0, 30]))
    panel.tasks.close()
    left = list(viewer.layers)
    qtbot.wait(50)
    assert list(viewer.layers) == left
    assert not any([panel.player.playing, panel.tasks.busy(), panel.results.aside.running])


def assert_nothing_is_stale(panel):
    scene, frame, results = panel.bench.scene, panel.player.frame, panel.bench.results
    drawn = {name: layers.find(panel.viewer, f"segment.result.{name}") for name in ("level set", "graph cut")}
    if scene is not None:
        assert scene.case.name == panel.workspace.case.name
        assert [one.name for one in scene.structures] == [one.name for one in panel.workspace.model.structures]
        assert [one.tuning for one in scene.structures] == panel.bench.tunings
    if frame is not None:
        assert frame.scene.case is scene.case
        assert frame.readings[-1].structures == scene.structures
    if "level set" in results:
        assert np.array_equal(drawn["level set"].data, frame.scene.segmentation(frame.phis).labels.data)
    else:
        assert drawn["level set"] is None or not drawn["level set"].data.any()
    if "graph cut" in results:
        assert np.array_equal(drawn["graph cut"].data, scene.solve("graph-cut").labels.data)
    else:
        assert drawn["graph cut"] is None
    assert [row[0] for row in panel.results.table.texts()] == (panel.results.names if scene else [])
