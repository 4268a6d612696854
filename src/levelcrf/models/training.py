"""From labelled cases to a model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from levelcrf.case import Case, Dataset, Entry, folds_by_patient
from levelcrf.errors import InputError
from levelcrf.features.outline import IN_PLANE
from levelcrf.features.scan import Example
from levelcrf.models.active_regions import ActiveRegions
from levelcrf.models.balance import Trial, choose_balance, usual_balance
from levelcrf.models.cascade import Cascade
from levelcrf.models.familiarity import Familiar
from levelcrf.models.frame import Frame, target_of
from levelcrf.models.learner import Learner, fold_of, others
from levelcrf.models.linear import LinearCRF
from levelcrf.models.model import Model
from levelcrf.models.superpixel_crf import SuperpixelCRF
from levelcrf.presets import train_settings
from levelcrf.scene import Evidence
from levelcrf.settings import TrainSettings
from levelcrf.shape.prior import ShapePrior, learn_prior
from levelcrf.structure import COLOURS, Structure
from levelcrf.work import Progress, in_parallel, part, quiet

SURVEYED = (4, 16)  # the fewest and the most cases that the frame is chosen from
SURVEY_VOXELS = 20_000_000
MOST_SHAPES = 40  # more would hardly change their mean
TRIAL_VOXELS = 7_000_000  # over all the held-out scans that the balance is chosen on


def train(cases: Iterable[Entry], *, progress: Progress = quiet, **choices: Any) -> Model:
    """Learn a model from labelled cases.

    Parameters
    ----------
    cases
        Such as `load_dataset` gives.
    progress
        Told how far training has come. It may raise `Cancelled`.
    **choices
        Fields of `TrainSettings`, such as `preset="brain-tumour"` or `paper=True`.
    """
    settings = train_settings(**choices)
    structures = structures_of(settings)
    frame, examples = _read(Dataset(cases), structures, settings, part(progress, 0, 0.25))
    folds = folds_by_patient([example.patient for example in examples], settings.folds)
    learner, held_out = _kind(settings).fit(examples, len(structures), folds, settings, part(progress, 0.25, 0.8))

    count = max(TRIAL_VOXELS // max(example.target.size for example in examples), 2)
    finished = []
    for k, structure in enumerate(structures):
        holders = [index for index, example in enumerate(examples) if (example.target == k + 1).any()]
        # Strokes far from the boundary are right whatever the balance, so they can neither choose nor score it.
        outlined = [index for index in holders if _shows_boundary(examples[index], k)]
        tried = _spread(outlined or holders, count)
        validated = len(folds) > 1 and bool(outlined)
        *priors, prior = in_parallel(partial(_prior, examples, k, settings), [*others(folds), range(len(examples))])
        home = fold_of(folds)
        evidence = in_parallel(held_out, tried, part(progress, 0.8, 0.8), "Balancing the terms")
        trials = [
            _trial(examples[index], found[k], k, priors[home[index]], settings)
            for index, found in zip(tried, evidence, strict=True)
        ]
        as_learned = isinstance(learner, LinearCRF)
        share = part(progress, 0.8 + 0.2 * k / len(structures), 0.8 + 0.2 * (k + 1) / len(structures))
        alternatives = learner.alternatives() if k == 0 else []
        if validated or (outlined and not isinstance(learner, Cascade)):
            balance, score = choose_balance(learner, trials, as_learned, alternatives, share)
        else:  # a network fits its one patient too well for the fit to say anything about the balance
            balance, score = usual_balance(learner, trials), 0.0
        learner = balance.learner
        learned = {
            "prior": prior,
            "edge_scale": balance.edge_scale,
            "trained": balance.tuning,
            "tuning": balance.tuning,
            "score": score if validated else None,
        }
        finished.append(structure.model_copy(update=learned))
    progress(1, "Trained")
    return Model(
        settings=settings,
        frame=frame,
        familiar=Familiar.of([example.scan for example in examples]),
        learner=learner,
        structures=tuple(finished),
        training_cases=len(examples),
    )


def structures_of(settings: TrainSettings) -> list[Structure]:
    """The structures that the settings ask for. They keep their own label values if each has exactly one."""
    named = settings.structures or {"object": ()}
    values = [value for group in named.values() for value in group]
    if shared := sorted({value for value in values if values.count(value) > 1}):
        raise InputError(f"Label {shared[0]} is listed twice, but a voxel can belong to only one structure.")
    if 0 in values:
        raise InputError("Label 0 is the background, so it cannot be part of a structure.")
    if len(named) > 1 and not all(named.values()):
        raise InputError("With several structures, each needs its label values.")
    own = len(values) == len(named) > 1 and all(0 < value < 255 for value in values)
    return [
        Structure(name=name, values=group, label=group[0] if own else k + 1, colour=COLOURS[k % len(COLOURS)])
        for k, (name, group) in enumerate(named.items())
    ]


def problems(case: Case, settings: TrainSettings) -> list[str]:
    """What a user should know before training on this case, in plain words."""
    if case.labels is None:
        return ["It has no labels."]
    structures = structures_of(settings)
    target = target_of(case, structures)
    names = ["background", *(structure.name for structure in structures)]
    return [f"Its labels hold no {name}." for k, name in enumerate(names) if not (target == k).any()]


def _read(
    dataset: Dataset, structures: Sequence[Structure], settings: TrainSettings, progress: Progress
) -> tuple[Frame, list[Example]]:
    """Read each case once, and keep only its working form."""
    entries = sorted(dataset.entries, key=lambda entry: entry.name)
    if not entries:
        raise InputError("There are no cases to train on.")
    loaded = {0: entries[0].load()}
    chosen = _spread(range(len(entries)), int(np.clip(SURVEY_VOXELS // np.prod(loaded[0].grid.shape), *SURVEYED)))
    surveyed = in_parallel(lambda i: loaded.get(i, entries[i]).load(), chosen, part(progress, 0, 0.2), "Reading scans")
    frame = Frame.survey(surveyed, structures, settings, len(entries))
    loaded |= dict(zip(chosen, surveyed, strict=True))
    surveyed.clear()

    def example(index: int) -> Example:
        case = loaded.pop(index, entries[index]).load()
        if case.grid.planar != frame.planar:
            raise InputError(f"{case.name}: single slices and volumes cannot be trained on together.")
        return frame.example(case, structures, settings.stretch)

    examples = in_parallel(example, range(len(entries)), part(progress, 0.2, 1), "Reading scans")
    for number, name in enumerate(["background", *(structure.name for structure in structures)]):
        if not any(((example.target == number) & example.scan.reach).any() for example in examples):
            values = structures[number - 1].values if number else ()
            wanted = f" (label {', '.join(map(str, values))})" if values else ""
            where = entries[0].name + (f" and {len(entries) - 1} more" if entries[1:] else "")
            raise InputError(f"{where}: the labels hold no {name}{wanted}, and training needs more than one class.")
    return frame, [example for example in examples if ((example.target >= 0) & example.scan.reach).any()]


def _kind(settings: TrainSettings) -> type[Learner]:
    crf = LinearCRF if settings.paper else Cascade
    kinds: dict[str, type[Learner]] = {"crf": crf, "active-regions": ActiveRegions, "superpixels": SuperpixelCRF}
    return kinds[settings.kind]


def _spread(items: Sequence[int], count: int) -> list[int]:
    return [items[place] for place in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def _shows_boundary(example: Example, k: int) -> bool:
    """Whether much of the labelled structure's rim, within its slices, touches known labels of another class."""
    inside = example.target == k + 1
    rim = ndimage.binary_dilation(inside, IN_PLANE) & ~inside
    return bool(rim.any() and (example.target[rim] >= 0).mean() > 0.3)


def _prior(examples: Sequence[Example], k: int, settings: TrainSettings, chosen: Iterable[int]) -> ShapePrior | None:
    """The mean shape of those examples whose labels show the whole of it."""
    whole = [e for e in (examples[i] for i in chosen) if settings.prior and (e.target >= 0)[e.scan.body].all()]
    whole = [example for example in whole if (example.target == k + 1).any()]
    whole = [whole[place] for place in _spread(range(len(whole)), MOST_SHAPES)]
    if not whole:
        return None
    return learn_prior(
        [e.target == k + 1 for e in whole], [e.scan.body for e in whole], [e.scan.spacing for e in whole]
    )


def _trial(example: Example, evidence: Evidence, k: int, prior: ShapePrior | None, settings: TrainSettings) -> Trial:
    evidence = evidence.with_prior(prior, example.scan, settings.shape_term)
    start = evidence.start(example.scan) if settings.paper or settings.kind == "active-regions" else None
    return Trial(example, evidence, example.target == k + 1, start)
