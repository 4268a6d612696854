"""What training and evaluation found."""

from __future__ import annotations

from io import BytesIO
from typing import TYPE_CHECKING

from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import QLabel

from levelcrf.gui.common.controls.basics import WIDTH, Fold, Note, Panel, Table, button, combo
from levelcrf.gui.common.controls.dialogs import ask, ask_folder
from levelcrf.gui.common.tasks import inform
from levelcrf.study.scores import FALSE_FINDINGS, FILES, Evaluation

if TYPE_CHECKING:
    from levelcrf.models.base import Weights
    from levelcrf.models.model import Model

SHARPNESS = 2  # the plot's pixels to a pixel of an ordinary screen
DPI = 80


class WeightsFold(Fold):
    """The learned node and edge weights of one structure."""

    def __init__(self) -> None:
        self.structure = combo()
        self.table = Table(["Feature", "Node", "Edge"])
        self.off = Note()
        super().__init__("Learned weights", self.structure, self.table, self.off)
        self._weights: list[Weights] = []
        self.structure.currentIndexChanged.connect(self._fill)

    def describe(self, model: Model) -> None:
        self._weights = model.weights()
        self.structure.clear()
        self.structure.addItems([structure.name for structure in model.structures])
        self.structure.setVisible(len(model.structures) > 1)

    def _fill(self, index: int) -> None:
        if index < 0:
            return
        node, edge = self._weights[index].node, self._weights[index].edge
        edges = {name: f"{weight:.3g}" if weight else "off" for name, weight in edge.items()}
        nodes = {name: f"{weight:+.3g}" for name, weight in node.items()}
        self.table.fill([(name, nodes.get(name, ""), edges.get(name, "")) for name in edges | nodes])
        off = [name for name, weight in edge.items() if not weight]
        self.off.say(f"Edge features switched off: {', '.join(off) or 'none'}.")


class EvaluationFold(Fold):
    """The methods' scores and their plot."""

    def __init__(self, panel: Panel) -> None:
        self.table = Table(["Method", "Dice", "Jaccard", "HD95", "Best in"], most_rows=9)
        self.absent, self.plot = Note(), QLabel()
        self.notes = Note(warning=True)
        self.save_button = button("Save the tables and plot…", self._save, f"Write {', '.join(FILES)} in a folder.")
        super().__init__("Evaluation", self.table, self.absent, self.plot, self.notes, self.save_button)
        self._panel = panel
        self.evaluation = Evaluation(())

    def describe(self, evaluation: Evaluation, plot: bytes) -> None:
        self.evaluation = evaluation
        lines = evaluation.overview()
        false = [f"{line['Method']} in {line.pop(FALSE_FINDINGS)}" for line in lines if FALSE_FINDINGS in line]
        self.table.fill([list(line.values()) for line in lines])
        apart = f"Cases without the structure are not in the table. False findings among them: {'; '.join(false)}."
        self.absent.say(apart if false else "")
        picture = QPixmap()
        picture.loadFromData(plot)
        picture.setDevicePixelRatio(SHARPNESS)
        self.plot.setPixmap(picture)
        said = [*evaluation.errors, *evaluation.warnings]
        self.notes.say(*said[:3], f"And {len(said) - 3} more." if said[3:] else "")
        self.show()
        self.expand(animate=False)

    def _save(self) -> None:
        folder, evaluation = ask_folder(self, "Choose a folder for the results"), self.evaluation
        if folder is None:
            return
        there = [name for name in FILES if (folder / name).exists()]
        if not there or ask(self, "Save the results", f"Replace {', '.join(there)}?", {}):
            saved = f"Saved {', '.join(FILES)}."
            self._panel.tasks.run(
                "save results", lambda _: evaluation.save(folder, overwrite=bool(there)), lambda _: inform(saved)
            )


def docked_plot(evaluation: Evaluation) -> bytes:
    """The scores' plot as a PNG that fits the dock. Draw it off the window's thread."""
    from levelcrf.study.plots import scores_figure

    png = BytesIO()
    scores_figure(evaluation, (WIDTH - 36) / DPI, 2.6, names=False).savefig(png, format="png", dpi=DPI * SHARPNESS)
    return png.getvalue()
