"""Layers that show what the model sees, and a layer that stands in for its node potential."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image
from qtpy.QtWidgets import QWidget

from levelcrf.errors import InputError
from levelcrf.gui import layers
from levelcrf.gui.controls import LayerBox, button, combo, guarded, labelled, stack
from levelcrf.gui.geometry import volume_of
from levelcrf.gui.segment.bench import Bench
from levelcrf.gui.segment.player import Player
from levelcrf.gui.tasks import notify
from levelcrf.study.contrast import contrast_limits
from levelcrf.volume import Array, Floats, Volume

if TYPE_CHECKING:
    from levelcrf.work import Progress

PROBABILITY, EDGE, PHI = TERMS = ("probability", "edge weight", "Φ")
FEATURES = "features…"
COLOURS = {PROBABILITY: "magma", EDGE: "viridis", PHI: "twilight_shifted"}


class Insides(QWidget):
    """The layers of the three terms follow the sliders and the run."""

    def __init__(self, bench: Bench, player: Player) -> None:
        super().__init__()
        self._bench, self._player, self._panel = bench, player, bench.panel
        self._features: dict[str, Callable[[], Array]] = {}
        self._shown: set[str] = set()
        self._nodes: dict[int, object] = {}
        self.choice = combo([*TERMS, FEATURES], "The node potential as a probability, the cost of boundary, or Φ.")
        self.show_button = button("Add layer", lambda: bench.when_ready(self._show_chosen))
        self.node = LayerBox(self._panel, Image, ["The model's own"], "A layer of probabilities, from 0 to 1.")
        self.node.changed.connect(guarded(self._take_node))
        stack(self, labelled("Show", self.choice, self.show_button), labelled("Nodes", self.node))
        bench.cleared.connect(self._clear)
        bench.restored.connect(self._forget_node)
        bench.changed.connect(self._follow_scene)
        bench.retuned.connect(self._follow_scene)
        bench.retuned.connect(lambda: self.node.reflect(self._nodes.get(bench.index)))
        player.moved.connect(self._follow_run)

    def _show_chosen(self) -> None:
        name = self.choice.currentText()
        if name in (*TERMS, *self._features):
            self._show(name, asked=True)
        else:
            self.choice.showPopup()

    def _show(self, name: str, asked: bool = False) -> None:
        role, scene, index = f"segment.inside.{name}", self._bench.prepared(), self._bench.index
        frame, feature = self._player.frame, self._features.get(name)
        if name == PHI and frame is None:
            raise InputError("There is no Φ yet. Press Play or Reset first.")

        def work(_: Progress) -> tuple[Array, tuple[float, float]]:
            from scipy.special import expit

            if name == PROBABILITY:
                return expit(scene.energy(index).node), (0, 1)
            if name == PHI and frame is not None:
                return frame.phis[index], (-(reach := float(np.abs(frame.phis[index]).max())), reach)
            values = feature() if feature else np.mean(scene.energy(index).edge[int(scene.grid.planar) :], axis=0)
            return values, contrast_limits(values)

        def put(made: tuple[Array, tuple[float, float]]) -> None:
            viewer, volume = self._panel.viewer, Volume(made[0], scene.grid)
            if not asked and layers.find(viewer, role) is None:
                return
            if volume.data.dtype.kind in "iu":
                layer = layers.put_labels(viewer, role, volume, name, contour=1)
            else:
                style: dict[str, Any] = {"colormap": COLOURS.get(name, "gray"), "contrast_limits": made[1]}
                layer = layers.put_image(viewer, role, volume, name, opacity=0.7 if name in TERMS else 1, **style)
            if asked:
                layer.visible = True
                layers.lower(viewer, layer)

        self._shown.add(name)
        self._panel.tasks.run(role, work, put)

    def _is_shown(self, name: str) -> bool:
        return layers.find(self._panel.viewer, f"segment.inside.{name}") is not None

    def _follow_scene(self) -> None:
        bench = self._bench
        if bench.scene is None or bench.model is None:
            return
        if not self._features:
            self._features = bench.model.features(bench.scene)
            self._list([name for name in self._features if name not in TERMS])
        for name in filter(self._is_shown, (PROBABILITY, EDGE)):
            self._show(name)

    def _follow_run(self) -> None:
        if self._player.frame is not None and self._is_shown(PHI):
            self._show(PHI)

    def _list(self, features: list[str]) -> None:
        chosen = min(self.choice.currentIndex(), len(TERMS))
        self.choice.clear()
        self.choice.addItems([*TERMS, *features])
        self.choice.setCurrentIndex(chosen)

    def _take_node(self) -> None:
        self._panel.tasks.cancel("node")
        self._nodes[self._bench.index] = self.node.layer
        if self.node.layer is None:
            self._bench.set_node(self._bench.index, None)
        else:
            self._bench.when_ready(self._read_node)

    def _read_node(self) -> None:
        layer, scene = self.node.layer, self._bench.prepared()

        def read(_: Progress) -> Floats:
            from levelcrf.study.comparison import node_from_probability

            return node_from_probability(layer.name, volume_of(layer, scene.case.grid), scene)

        def failed(error: Exception) -> None:
            self.node.box.setCurrentIndex(0)
            notify(error)

        if layer is not None:
            self._panel.tasks.run("node", read, partial(self._bench.set_node, self._bench.index), failed=failed)

    def _forget_node(self) -> None:
        self._nodes.clear()
        self.node.reflect(None)

    def _clear(self) -> None:
        for name in self._shown:
            self._panel.tasks.cancel(f"segment.inside.{name}")
            layers.remove(self._panel.viewer, f"segment.inside.{name}")
        self._features, self._shown = {}, set()
        self._list([FEATURES])
