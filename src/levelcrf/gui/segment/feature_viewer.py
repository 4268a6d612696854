"""Layers that show what the model sees, and a layer that stands in for its node potential."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image
from qtpy.QtWidgets import QWidget

from levelcrf.core.contrast import contrast_limits
from levelcrf.core.errors import InputError
from levelcrf.core.volume import Array, Floats, Volume
from levelcrf.gui.common import layers
from levelcrf.gui.common.controls.basics import button, combo, guarded, labelled, stack
from levelcrf.gui.common.controls.pickers import LayerBox
from levelcrf.gui.common.geometry import volume_of
from levelcrf.gui.common.tasks import notify
from levelcrf.gui.segment.controller import SegmentController
from levelcrf.gui.segment.player import Player

if TYPE_CHECKING:
    from levelcrf.core.parallel import Progress

PROBABILITY, EDGE, PHI = TERMS = ("probability", "edge weight", "Φ")
FEATURES = "features…"
FEATURE_COLOURS = {PROBABILITY: "magma", EDGE: "viridis", PHI: "twilight_shifted"}


class FeatureViewer(QWidget):
    """The layers of the three terms follow the sliders and the run."""

    def __init__(self, controller: SegmentController, player: Player) -> None:
        super().__init__()
        self._controller, self._player, self._panel = controller, player, controller.panel
        self._features: dict[str, Callable[[], Array]] = {}
        self._shown: set[str] = set()
        self._nodes: dict[int, object] = {}
        self.choice = combo([*TERMS, FEATURES], "The node potential as a probability, the cost of boundary, or Φ.")
        self.show_button = button("Add layer", lambda: controller.when_ready(self._show_chosen))
        self.node = LayerBox(self._panel, Image, ["The model's own"], "A layer of probabilities, from 0 to 1.")
        self.node.changed.connect(guarded(self._take_node))
        stack(self, labelled("Show", self.choice, self.show_button), labelled("Nodes", self.node))
        controller.cleared.connect(self._clear)
        controller.restored.connect(self._forget_node)
        controller.changed.connect(self._follow_prediction)
        controller.retuned.connect(self._follow_prediction)
        controller.retuned.connect(lambda: self.node.reflect(self._nodes.get(controller.index)))
        player.moved.connect(self._follow_run)

    def _show_chosen(self) -> None:
        name = self.choice.currentText()
        if name in (*TERMS, *self._features):
            self._show(name, asked=True)
        else:
            self.choice.showPopup()

    def _show(self, name: str, asked: bool = False) -> None:
        role, prediction, index = f"segment.inside.{name}", self._controller.prepared(), self._controller.index
        frame, feature = self._player.frame, self._features.get(name)
        if name == PHI and frame is None:
            raise InputError("There is no Φ yet. Press Play or Reset first.")

        def work(_: Progress) -> tuple[Array, tuple[float, float]]:
            from scipy.special import expit

            if name == PROBABILITY:
                return expit(prediction.energy(index).node), (0, 1)
            if name == PHI and frame is not None:
                return frame.phis[index], (-(reach := float(np.abs(frame.phis[index]).max())), reach)
            values = (
                feature() if feature else np.mean(prediction.energy(index).edge[int(prediction.grid.planar) :], axis=0)
            )
            return values, contrast_limits(values)

        def put(made: tuple[Array, tuple[float, float]]) -> None:
            viewer, volume = self._panel.viewer, Volume(made[0], prediction.grid)
            if not asked and layers.find(viewer, role) is None:
                return
            if volume.data.dtype.kind in "iu":
                layer = layers.put_labels(viewer, role, volume, name, contour=1)
            else:
                style: dict[str, Any] = {"colormap": FEATURE_COLOURS.get(name, "gray"), "contrast_limits": made[1]}
                layer = layers.put_image(viewer, role, volume, name, opacity=0.7 if name in TERMS else 1, **style)
            if asked:
                layer.visible = True
                layers.lower(viewer, layer)

        self._shown.add(name)
        self._panel.tasks.run(role, work, put)

    def _is_shown(self, name: str) -> bool:
        return layers.find(self._panel.viewer, f"segment.inside.{name}") is not None

    def _follow_prediction(self) -> None:
        controller = self._controller
        if controller.prediction is None or controller.model is None:
            return
        if not self._features:
            self._features = controller.model.features(controller.prediction)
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
        self._nodes[self._controller.index] = self.node.layer
        if self.node.layer is None:
            self._controller.set_node(self._controller.index, None)
        else:
            self._controller.when_ready(self._read_node)

    def _read_node(self) -> None:
        layer, prediction = self.node.layer, self._controller.prepared()

        def read(_: Progress) -> Floats:
            from levelcrf.interactive.comparison import node_from_probability

            return node_from_probability(layer.name, volume_of(layer, prediction.case.grid), prediction)

        def failed(error: Exception) -> None:
            self.node.box.setCurrentIndex(0)
            notify(error)

        if layer is not None:
            self._panel.tasks.run(
                "node", read, partial(self._controller.set_node, self._controller.index), failed=failed
            )

    def _forget_node(self) -> None:
        self._nodes.clear()
        self.node.reflect(None)

    def _clear(self) -> None:
        for name in self._shown:
            self._panel.tasks.cancel(f"segment.inside.{name}")
            layers.remove(self._panel.viewer, f"segment.inside.{name}")
        self._features, self._shown = {}, set()
        self._list([FEATURES])
