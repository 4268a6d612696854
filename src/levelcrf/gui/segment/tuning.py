"""The sliders that act while the contour runs."""

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QWidget

from levelcrf.gui.common.controls.basics import button, combo, labelled, plain_tip, stack
from levelcrf.gui.common.controls.forms import SettingsForm
from levelcrf.gui.segment.controller import SegmentController
from levelcrf.gui.segment.player import Player
from levelcrf.settings import Tuning

GENTLE = {"signed": 0.15, "squared": 0.01}  # the β that the switch gives a prior which training left at zero


class PriorSwitch(QWidget):
    """The structure that is being steered, its prior's switch, and β. Off is a β of zero."""

    def __init__(self, controller: SegmentController) -> None:
        super().__init__()
        self._controller = controller
        self._before = 0.0
        self.structure = combo(tip="The sliders, plots and table are for this structure.")
        self.structure.activated.connect(lambda index: controller.select(index))
        self._structures = labelled("Structure", self.structure)
        self.switch = QCheckBox("Use the shape prior")
        self.switch.toggled.connect(self._switched)
        self.form = SettingsForm(Tuning(), ["beta"])
        self.form.changed.connect(lambda: controller.tune(controller.tuning.changed(beta=self.form.value.beta)))
        stack(self, self._structures, self.switch, self.form)
        controller.retuned.connect(self._refresh)
        controller.changed.connect(self._refresh)
        self._refresh()

    def _switched(self, on: bool) -> None:
        controller = self._controller
        if not on:
            self._before = controller.tuning.beta
        if controller.model is not None:
            usual = (
                controller.model.structures[controller.index].trained.beta
                or GENTLE[controller.model.settings.shape_term]
            )
            controller.tune(controller.tuning.changed(beta=(self._before or usual) * on))

    def _refresh(self) -> None:
        controller = self._controller
        structures = controller.model.structures if controller.model else ()
        names = [structure.name for structure in structures]
        if names != [self.structure.itemText(place) for place in range(self.structure.count())]:
            self.structure.clear()
            self.structure.addItems(names)
        self.structure.setCurrentIndex(controller.index)
        self._structures.setVisible(len(names) > 1)
        usable = bool(structures) and (
            structures[controller.index].prior is not None or controller.index in controller.shapes
        )
        self.switch.setEnabled(usable)
        self.form.setEnabled(usable)
        plain_tip(self.switch, "" if usable else "The model has none. Under Shape prior, a labels layer can be one.")
        with QSignalBlocker(self.switch):
            self.switch.setChecked(usable and controller.tuning.beta > 0)
        self.form.value = controller.tuning


class TuningPanel(QWidget):
    """The other terms' weights, and how the level set runs."""

    def __init__(self, controller: SegmentController, player: Player) -> None:
        super().__init__()
        self._controller, self._player = controller, player
        self.form = SettingsForm(Tuning(), ["smoothness", "bias"])
        self.form.changed.connect(lambda: controller.tune(self.form.value))
        self.running = SettingsForm(player.settings)
        self.running.changed.connect(lambda: player.set_settings(self.running.value))
        self.trained_button = button("Back to the trained values", self._untune, "For β, smoothness and bias.")
        stack(self, self.form, self.trained_button, self.running)
        controller.retuned.connect(self._refresh)
        player.configured.connect(self._refresh)
        self._refresh()

    def _untune(self) -> None:
        if self._controller.model is not None:
            self._controller.tune(self._controller.model.structures[self._controller.index].trained)

    def _refresh(self) -> None:
        self.form.value, self.running.value = self._controller.tuning, self._player.settings
        self.form.setEnabled(self._controller.model is not None)
