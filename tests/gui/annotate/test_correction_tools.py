import numpy as np
import pytest

from levelcrf.core.case import Case
from levelcrf.core.volume import Volume
from levelcrf.gui.common import layers
from levelcrf.gui.common.scribble_tools import CorrectionTools
from levelcrf.models.prediction import BACKGROUND
from levelcrf.models.structure import Structure

STRUCTURES = [Structure(name="core", label=4), Structure(name="oedema", label=2, colour="#56b4e9")]


@pytest.fixture
def tools(viewer, qtbot, notices):
    case = layers.show_case(viewer, Case.from_arrays("scan", {"image": np.zeros((6, 20, 20))}, (3, 1, 1)))
    result = np.zeros(case.grid.shape, np.uint8)
    result[1:4, 2:6, 2:6] = result[2:5, 10:16, 10:16] = 4
    made = CorrectionTools(viewer)
    qtbot.addWidget(made)
    made.attach(case, STRUCTURES, layers.put_labels(viewer, "result", Volume(result, case.grid), "result"))
    return made


def dab(tools, qtbot, at=(2, 8, 8)):
    with qtbot.waitSignal(tools.changed):
        tools.layer.paint(at, tools.layer.selected_label)


def test_each_brush_paints_its_own_value(tools, qtbot):
    tools.buttons["outside"].click()
    dab(tools, qtbot)
    tools.structure.setCurrentIndex(1)
    tools.buttons["inside"].click()
    dab(tools, qtbot, (3, 1, 1))
    assert (tools.strokes[2, 8, 8], tools.strokes[3, 1, 1]) == (BACKGROUND, 2)
    assert [name for name, button in tools.buttons.items() if button.isChecked()] == ["inside"]
    tools.layer.selected_label = 9
    assert tools.layer.selected_label == 2


def test_naparis_undo_and_redo_take_an_island_back_and_forth(tools, qtbot):
    with qtbot.waitSignal(tools.changed):
        tools.remove_island((2, 3, 3))
    assert np.count_nonzero(tools.strokes) == np.count_nonzero(tools.strokes[1:4, 2:6, 2:6] == BACKGROUND) == 48
    with qtbot.waitSignal(tools.changed):
        tools.layer.undo()
    assert tools.strokes is None
    with qtbot.waitSignal(tools.changed):
        tools.layer.redo()
    assert np.count_nonzero(tools.strokes) == 48


def test_a_click_beside_the_result_says_so(tools, notices):
    tools.remove_island((0, 0, 0))
    tools.remove_island((0, -5, 99))
    assert len(notices) == 2
    assert tools.layer is None


def test_scrolling_is_no_change(tools, viewer, qtbot):
    tools.use("inside")
    dab(tools, qtbot)
    with qtbot.assertNotEmitted(tools.changed, wait=20):
        viewer.dims.set_current_step(0, 5)


def test_attaching_again_keeps_the_history_and_deleting_the_layer_keeps_the_strokes(tools, viewer, qtbot):
    tools.use("inside")
    dab(tools, qtbot)
    layer = tools.layer
    tools.attach(layers.workspace(viewer).case, STRUCTURES, tools.result_layer, tools.strokes)
    assert tools.layer is layer
    viewer.layers.remove(layer)
    tools.use("outside")
    assert tools.layer.data[2, 8, 8] == 4
