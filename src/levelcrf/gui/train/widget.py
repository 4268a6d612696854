"""Train a model on labelled scans, see what it learned, and score it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QTimer

from levelcrf.core.child_process import use_child_process
from levelcrf.core.errors import InputError
from levelcrf.core.parallel import Progress, part
from levelcrf.gui.common.controls.basics import Note, Panel, ProgressRow, button, row
from levelcrf.gui.common.controls.dialogs import ask_save
from levelcrf.gui.common.controls.pickers import ModelPicker
from levelcrf.gui.common.tasks import inform, notify
from levelcrf.gui.train.case_table import CaseTable
from levelcrf.gui.train.cases import Row, usable_rows
from levelcrf.gui.train.choices import Choices
from levelcrf.gui.train.results import EvaluationFold, WeightsFold, docked_plot

if TYPE_CHECKING:
    from levelcrf.models.model import Model
    from levelcrf.study.scores import Evaluation


class TrainWidget(Panel):
    """Cases, choices, Train and Evaluate, and then the model in use."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.cases, self.choices = CaseTable(self), Choices()
        self.train_button = button("Train", self.train, "Learn a model from the listed cases.")
        self.evaluate_button = button(
            "Evaluate", self.evaluate, "Score each method on patients that it was not trained on. It trains many times."
        )
        self.model = ModelPicker(self)
        self.save_button = button("Save…", self.save, "Save the model as one file, which holds no scan.")
        self.expected, self.weights, self.results = Note(), WeightsFold(), EvaluationFold(self)
        self.notes = Note(warning=True)
        self.results.hide()
        actions, self.progress = row(self.train_button, self.evaluate_button), ProgressRow(self.tasks, "learn")
        self.add(self.cases, self.choices, actions, self.progress)
        self.add(row(self.model, self.save_button), self.expected, self.notes, self.weights, self.results)

        # The results have their size only once they have been laid out.
        self._reveal = QTimer(self)
        self._reveal.setSingleShot(True)
        self._reveal.setInterval(100)
        self._reveal.timeout.connect(lambda: self.ensureWidgetVisible(self.results.save_button))
        self.cases.changed.connect(self._enable)
        self.cases.suggested.connect(lambda choices: self.choices.use(**choices))
        self.tasks.changed.connect(self._enable)
        self.choices.changed.connect(self._judge)
        self.choices.patients.returnPressed.connect(self._find_patients)
        self.listen(self.workspace.model_changed, self._describe_model)
        self._describe_model()

    def train(self) -> None:
        settings, rows = self.choices.settings(), list(self.cases.rows)

        def learn(progress: Progress) -> tuple[Model, list[Row]]:
            from levelcrf.training.train import train

            usable = usable_rows(rows, settings, part(progress, 0, 0.02))
            return train(usable, progress=part(progress, 0.02, 1), notify=notes.append, **dict(settings)), usable

        def learned(done: tuple[Model, list[Row]]) -> None:
            self.workspace.use_model(done[0], "Not saved yet", done[1])
            said = sorted(notes, key=lambda note: ("left out" not in note, note))
            self.notes.say(*said[:2], f"And {len(said) - 2} more." if said[2:] else "")

        notes: list[str] = []
        self.tasks.run("learn", learn, learned)

    def evaluate(self) -> None:
        settings, rows = self.choices.settings(), list(self.cases.rows)

        def score(progress: Progress) -> tuple[Evaluation, bytes]:
            from levelcrf.study.evaluation import evaluate

            usable = usable_rows(rows, settings, part(progress, 0, 0.02))
            choices = {name: value for name, value in settings if name != "folds"}
            with use_child_process():
                evaluation = evaluate(usable, progress=part(progress, 0.02, 1), **choices)
            return evaluation, docked_plot(evaluation)

        def scored(done: tuple[Evaluation, bytes]) -> None:
            self.results.describe(*done)
            self._reveal.start()

        self.tasks.run("learn", score, scored)

    def save(self) -> None:
        shared, model = self.workspace, self.workspace.model
        if model is None or not (
            path := ask_save(self, "Save the model", model.settings.preset, {".levelcrf": "Model"})
        ):
            return

        def saved(_: None) -> None:
            inform(f"Saved {path.name}.")
            if shared.model is model:
                shared.use_model(model, path.stem, shared.training)

        self.tasks.run("save model", lambda _: model.save(path), saved)

    def _judge(self) -> None:
        try:
            self.cases.judge_by(self.choices.settings(), self.choices.unlabelled_value())
        except InputError as error:
            notify(error)

    def _find_patients(self) -> None:
        try:
            self.cases.find_patients(self.choices.patients.text())
        except InputError as error:
            notify(error)

    def _enable(self) -> None:
        for action in (self.train_button, self.evaluate_button):
            action.setEnabled(bool(self.cases.rows) and not self.tasks.busy("learn"))

    def _describe_model(self) -> None:
        model = self.workspace.model
        self.save_button.setEnabled(model is not None)
        self.weights.setVisible(model is not None)
        self.expected.say()
        self.notes.say()
        if model is not None:
            self.expected.say(model.describe(), *model.expected_scores())
            self.weights.describe(model)
            if self.workspace.training and not self.cases.rows:
                self.choices.use(model.settings.preset, model.settings.structures)
                self.cases.add(self.workspace.training)
        self._enable()
