"""The sliders that act while the contour runs."""

from __future__ import annotations

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QWidget

from levelcrf.gui.controls import SettingsForm, button, combo, labelled, plain_tip, stack
from levelcrf.gui.segment.bench import Bench
from levelcrf.gui.segment.player import Player
from levelcrf.settings import Tuning

GENTLE = {"signed": 0.15, "squared": 0.01}  # the β that the switch gives a prior which training left at zero


class PriorSwitch(QWidget):
    """The structure that is being steered, its prior's switch, and β. Off is a β of zero."""

    def __init__(self, bench: Bench) -> None:
        super().__init__()
        self._bench = bench
        self._before = 0.0
        self.structure = combo(tip="The sliders, plots and table are for this structure.")
        self.structure.activated.connect(lambda index: bench.select(index))
        self._structures = labelled("Structure", self.structure)
        self.switch = QCheckBox("Use the shape prior")
        self.switch.toggled.connect(self._switched)
        self.form = SettingsForm(Tuning(), ["beta"])
        self.form.changed.connect(lambda: bench.tune(bench.tuning.changed(beta=self.form.value.beta)))
        stack(self, self._structures, self.switch, self.form)
        bench.retuned.connect(self._refresh)
        bench.changed.connect(self._refresh)
        self._refresh()

    def _switched(self, on: bool) -> None:
        bench = self._bench
        if not on:
            self._before = bench.tuning.beta
        if bench.model is not None:
            usual = bench.model.structures[bench.index].trained.beta or GENTLE[bench.model.settings.shape_term]
            bench.tune(bench.tuning.changed(beta=(self._before or usual) * on))

    def _refresh(self) -> None:
        bench = self._bench
        structures = bench.model.structures if bench.model else ()
        names = [structure.name for structure in structures]
        if names != [self.structure.itemText(place) for place in range(self.structure.count())]:
            self.structure.clear()
            self.structure.addItems(names)
        self.structure.setCurrentIndex(bench.index)
        self._structures.setVisible(len(names) > 1)
        usable = bool(structures) and (structures[bench.index].prior is not None or bench.index in bench.shapes)
        self.switch.setEnabled(usable)
        self.form.setEnabled(usable)
        plain_tip(self.switch, "" if usable else "The model has none. Under Shape prior, a labels layer can be one.")
        with QSignalBlocker(self.switch):
            self.switch.setChecked(usable and bench.tuning.beta > 0)
        self.form.value = bench.tuning


class Steering(QWidget):
    """The other terms' weights, and how the level set runs."""

    def __init__(self, bench: Bench, player: Player) -> None:
        super().__init__()
        self._bench, self._player = bench, player
        self.form = SettingsForm(Tuning(), ["smoothness", "bias"])
        self.form.changed.connect(lambda: bench.tune(self.form.value))
        self.running = SettingsForm(player.settings)
        self.running.changed.connect(lambda: player.set_settings(self.running.value))
        self.trained_button = button("Back to the trained values", self._untune, "For β, smoothness and bias.")
        stack(self, self.form, self.trained_button, self.running)
        bench.retuned.connect(self._refresh)
        player.configured.connect(self._refresh)
        self._refresh()

    def _untune(self) -> None:
        if self._bench.model is not None:
            self._bench.tune(self._bench.model.structures[self._bench.index].trained)

    def _refresh(self) -> None:
        self.form.value, self.running.value = self._bench.tuning, self._player.settings
        self.form.setEnabled(self._bench.model is not None)
