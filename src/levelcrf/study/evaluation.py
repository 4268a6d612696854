"""Cross-validation by patient, with several methods side by side."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from levelcrf.batch.cohort import loaded, run_cohort
from levelcrf.core import metrics
from levelcrf.core.case import Case, Dataset, Entry, folds_by_patient
from levelcrf.core.errors import InputError
from levelcrf.core.parallel import Progress, part, quiet
from levelcrf.core.segment import Classes
from levelcrf.core.volume import Array
from levelcrf.io.channels import match_channels
from levelcrf.models.model import Model
from levelcrf.models.prediction import Prediction, Segmentation
from levelcrf.preprocessing.labels import target_of
from levelcrf.settings import EvolveSettings, Kind, Solver, TrainSettings, train_settings
from levelcrf.study.scores import Evaluation, Score
from levelcrf.training.labels import structures_of
from levelcrf.training.train import train


@dataclass(frozen=True)
class Method:
    """A way to segment. Methods of one kind share a trained model.

    Attributes
    ----------
    kind, beta
        None keeps what was asked for, and what training chose.
    smoothness
        Times the trained smoothness.
    """

    name: str
    solver: Solver = "level-set"
    kind: Kind | None = None
    beta: float | None = None
    smoothness: float = 1.0
    new_fronts: bool = True

    def solve(self, prediction: Prediction) -> Segmentation:
        for index, structure in enumerate(prediction.structures):
            tuning = structure.tuning
            prediction = prediction.tuned(
                index, tuning.changed(beta=self.beta, smoothness=tuning.smoothness * self.smoothness)
            )
        return prediction.solve(self.solver, settings=EvolveSettings(new_fronts=self.new_fronts))


LEVEL_SET = Method("level set")
GRAPH_CUT = Method("graph cut", "graph-cut")
ACTIVE_REGIONS = Method("active regions", kind="active-regions")


def evaluate(
    cases: Iterable[Entry],
    *,
    folds: int = 3,
    methods: Sequence[Method] | None = None,
    progress: Progress = quiet,
    scheduler: str | None = None,
    **choices: Any,
) -> Evaluation:
    """Score each case with models trained on the other folds' patients. A case that cannot be used is listed.

    Parameters
    ----------
    methods
        By default the level set and the graph cut of the chosen kind of model, and active regions.
    scheduler
        The address of a Dask cluster to run on.
    **choices
        As for `train`.
    """
    settings = train_settings(**choices)
    structures_of(settings)
    if folds < 2:
        raise InputError(f"Evaluation needs at least 2 folds, not {folds}.")
    if methods is None:
        methods = [ACTIVE_REGIONS] if settings.kind == "active-regions" else [LEVEL_SET, GRAPH_CUT, ACTIVE_REGIONS]
    entries, errors = _usable(Dataset(cases).entries, part(progress, 0, 0.05), scheduler)
    parts = folds_by_patient([entry.patient for entry in entries], folds)
    if len(parts) < 2:
        who = f"only {entries[0].patient} has" if entries else "none has"
        raise InputError(" ".join([*errors[:1], f"Evaluation needs at least two patients, but {who} usable labels."]))

    kinds = list(dict.fromkeys(method.kind or settings.kind for method in methods))
    scores: list[Score] = []
    notes: list[str] = []
    warnings = [f"There are only {len(parts)} patients, so there are {len(parts)} folds."] if len(parts) < folds else []
    jobs = [
        _FoldJob(f"Fold {fold}", [e for i, e in enumerate(entries) if i not in held], choices | {"kind": kind})
        for fold, held in enumerate(parts, 1)
        for kind in kinds
    ]
    learned = _learn(jobs, part(progress, 0.05, 0.8), scheduler)
    models = (model for model, _ in learned)
    notes += sorted(note for _, some in learned for note in some)
    for fold, held in enumerate(parts, 1):
        job = partial(_score, {kind: next(models) for kind in kinds}, methods, settings, fold)
        share = part(progress, 0.8 + 0.2 * (fold - 1) / len(parts), 0.8 + 0.2 * fold / len(parts))
        for outcome in run_cohort(job, [entries[i] for i in held], share, f"Fold {fold}, scoring", scheduler):
            if outcome.result is None:
                errors.append(outcome.error)
            else:
                scores += outcome.result.scores
                warnings += outcome.result.warnings
                notes += outcome.result.notes
    if not scores:
        raise InputError(errors[0])
    scores.sort(key=lambda score: score.case)
    return Evaluation(tuple(scores), tuple(warnings), tuple(errors), tuple(dict.fromkeys(notes)))


def _usable(entries: Sequence[Entry], progress: Progress, scheduler: str | None) -> tuple[list[Entry], list[str]]:
    """Set aside the cases that would stop every other fold's training, with a message for each."""
    first = run_cohort(_channels, entries, progress, "Checking cases", scheduler)
    forms = Counter(outcome.result for outcome in first if outcome.result)
    errors = {outcome.name: outcome.error for outcome in first if outcome.error}
    if len(forms) > 1:
        usual = max(forms, key=lambda form: (forms[form], len(form)))
        odd = [entry for entry, outcome in zip(entries, first, strict=True) if outcome.result not in (None, usual)]
        second = run_cohort(partial(_channels, usual=usual), odd, scheduler=scheduler)
        errors |= {outcome.name: outcome.error for outcome in second if outcome.error}
    return [entry for entry in entries if entry.name not in errors], list(errors.values())


def _channels(entry: Entry, usual: tuple[str, ...] = ()) -> tuple[str, ...]:
    with loaded(entry) as case:
        if case.labels is None or (case.known is not None and not case.known.any()):
            raise InputError(f"{case.name}: the case has no labels.")
        return tuple((match_channels(case, usual) if usual else case).channels)


@dataclass(frozen=True)
class _FoldJob:
    name: str
    entries: list[Entry]
    choices: dict[str, Any]

    def learn(self, progress: Progress = quiet) -> tuple[Model, list[str]]:
        """The model, and what its training noted."""

        def named(done: float, message: str) -> None:
            progress(done, f"{self.name}. {message}")

        notes: list[str] = []
        return train(self.entries, progress=named, notify=notes.append, **self.choices), notes


def _learn(jobs: Sequence[_FoldJob], progress: Progress, scheduler: str | None) -> list[tuple[Model, list[str]]]:
    if scheduler is None:  # one training fills this machine's cores
        share = 1 / len(jobs)
        return [job.learn(part(progress, n * share, (n + 1) * share)) for n, job in enumerate(jobs)]
    outcomes = run_cohort(_FoldJob.learn, jobs, progress, "Training", scheduler)
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        raise InputError(errors[0])
    return [outcome.result for outcome in outcomes if outcome.result]


def _score(
    models: dict[Kind, Model], methods: Sequence[Method], settings: TrainSettings, fold: int, entry: Entry
) -> Evaluation:
    with loaded(entry) as case:
        case = replace(case, patient=entry.patient)
        predictions = {kind: model.prepare(case) for kind, model in models.items()}
        first = next(iter(predictions.values()))
        target, classes = target_of(case, first.structures, settings.stretch), Classes.of(first.structures)
        scores = []
        for method in methods:
            found = method.solve(predictions[method.kind or settings.kind]).labels.data
            scores += [
                Score(
                    case.name,
                    case.patient,
                    fold,
                    s.name,
                    method.name,
                    *_measure(case, s.inside(found), classes.inside(target, k), target >= 0),
                )
                for k, s in enumerate(first.structures)
            ]
    return Evaluation(tuple(scores), first.warnings, notes=case.notes)


def _measure(
    case: Case, found: Array, truth: Array, known: Array
) -> tuple[float, float, float | None, str, float | None]:
    return (
        metrics.dice(found, truth, known),
        metrics.jaccard(found, truth, known),
        metrics.hd95(found, truth, case.grid.spacing, known),
        "mm" if case.grid.measured else "pixels",
        metrics.volume_error(found, truth, known),
    )
