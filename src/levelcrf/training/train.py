"""From labelled cases to a model."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from levelcrf.core.case import Dataset, Entry
from levelcrf.core.errors import InputError
from levelcrf.core.parallel import Progress, in_parallel, part, quiet
from levelcrf.core.segment import Classes
from levelcrf.io.channels import match_channels
from levelcrf.models.active_regions import ActiveRegions
from levelcrf.models.base import PotentialModel, TrainingSet
from levelcrf.models.linear import LinearCRF
from levelcrf.models.model import Model
from levelcrf.models.neural.model import NeuralCRF
from levelcrf.models.ood import TrainingStatistics
from levelcrf.models.structure import Structure
from levelcrf.models.vertebra.model import SuperpixelCRF
from levelcrf.preprocessing.labels import make_example
from levelcrf.preprocessing.pipeline import preprocess
from levelcrf.preprocessing.plan import PreprocessingPlan, other_modalities
from levelcrf.preprocessing.scan import Example
from levelcrf.samples.weights import encoder_weights
from levelcrf.settings import TrainSettings, train_settings
from levelcrf.training.labels import absent_from, problems, structures_of
from levelcrf.training.structures import evenly_chosen, learn_structure

SURVEYED = (4, 16)  # the fewest and the most cases that the plan is made from
SURVEY_VOXELS = 20_000_000

Notify = Callable[[str], object]


def train(
    cases: Iterable[Entry], *, progress: Progress = quiet, notify: Notify = warnings.warn, **choices: Any
) -> Model:
    """Learn a model from labelled cases.

    Parameters
    ----------
    cases
        Such as `load_dataset` gives.
    progress
        Told how far training has come. It may raise `Cancelled`.
    notify
        Told of each case that is odd or left out, and of what was assumed in reading it.
    **choices
        Fields of `TrainSettings`, such as `preset="brain-tumour"` or `paper=True`.
    """
    settings = train_settings(**choices)
    structures = structures_of(settings)
    if _kind(settings) is NeuralCRF and not settings.quick:
        encoder_weights(part(progress, 0, 0))  # without them, fail before any long work
    plan, examples = _read(Dataset(cases), structures, settings, part(progress, 0, 0.1), notify)
    training_set = TrainingSet(examples, Classes.of(structures), settings)
    potential_model, held_out = _kind(settings).fit(training_set, part(progress, 0.1, 0.9))
    held_out = {index: cache(potentials) for index, potentials in held_out.items()}
    for k, structure in enumerate(structures):
        share = part(progress, 0.9 + 0.1 * k / len(structures), 0.9 + 0.1 * (k + 1) / len(structures))
        potential_model, learned = learn_structure(potential_model, held_out, training_set, k, share)
        structures[k] = structure.model_copy(update=learned)
    progress(1, "Trained")
    return Model(
        settings=settings,
        plan=plan,
        statistics=TrainingStatistics.of(
            [example.scan for example in examples], [example.patient for example in examples]
        ),
        potential_model=potential_model,
        structures=tuple(structures),
        training_cases=len(examples),
    )


def _read(
    dataset: Dataset, structures: Sequence[Structure], settings: TrainSettings, progress: Progress, notify: Notify
) -> tuple[PreprocessingPlan, list[Example]]:
    """Read each case once, and keep only its working form."""
    entries = sorted(dataset.entries, key=lambda entry: entry.name)
    if not entries:
        raise InputError("There are no cases to train on.")
    loaded = {0: entries[0].load()}
    chosen = evenly_chosen(range(len(entries)), int(np.clip(SURVEY_VOXELS // np.prod(loaded[0].grid.shape), *SURVEYED)))
    surveyed = in_parallel(lambda i: loaded.get(i, entries[i]).load(), chosen, part(progress, 0, 0.2), "Reading scans")
    loaded |= dict(zip(chosen, surveyed, strict=True))
    # The channels are those of most cases, so that one case's missing channel is not dropped from them all.
    forms = Counter(tuple(case.channels) for case in surveyed)
    counts = Counter(len(case.channels) for case in surveyed)
    surveyed.sort(key=lambda case: (-counts[len(case.channels)], -len(case.channels), -forms[tuple(case.channels)]))
    plan = PreprocessingPlan.from_cases(surveyed, structures, settings, len(entries))
    surveyed.clear()

    def example(index: int) -> Example | None:
        given = loaded.pop(index, entries[index]).load()
        if given.grid.planar != plan.planar:
            raise InputError(f"{given.name}: single slices and volumes cannot be trained on together.")
        case, said = match_channels(given, plan.channels), problems(given, settings)
        if len(given.channels) > len(plan.channels):
            said.append(f"It has more channels than most, and only {', '.join(plan.channels)} are used.")
        if odd := other_modalities(case, plan.ct, certain=True):
            said.append(f"It is left out: unlike in the other scans, {odd[0]}. If that is wrong, give --modality.")
        for line in (*case.notes, *(f"{case.name}: {problem}" for problem in said)):
            notify(line)
        return None if odd else make_example(preprocess(case, plan), case, structures, settings.stretch)

    examples = [*filter(None, in_parallel(example, range(len(entries)), part(progress, 0.2, 1), "Reading scans"))]
    if absent := absent_from((example.target[example.scan.roi] for example in examples), structures):
        values = next((structure.values for structure in structures if structure.name == absent[0]), ())
        wanted = f" (label {', '.join(map(str, values))})" if values else ""
        where = entries[0].name + (f" and {len(entries) - 1} more" if entries[1:] else "")
        raise InputError(f"{where}: the labels hold no {absent[0]}{wanted}, and training needs more than one class.")
    return plan, [example for example in examples if ((example.target >= 0) & example.scan.roi).any()]


def _kind(settings: TrainSettings) -> type[PotentialModel]:
    crf = LinearCRF if settings.paper else NeuralCRF
    kinds: dict[str, type[PotentialModel]] = {"crf": crf, "active-regions": ActiveRegions, "superpixels": SuperpixelCRF}
    return kinds[settings.kind]
