"""From labelled cases to a model."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import ndimage

from levelcrf.core.case import Case, Dataset, Entry
from levelcrf.core.errors import InputError
from levelcrf.core.metrics import dice
from levelcrf.core.parallel import Progress, in_parallel, part, quiet
from levelcrf.core.segment import COLOURS
from levelcrf.io.channels import match_channels
from levelcrf.models.active_regions import ActiveRegions
from levelcrf.models.base import HeldOut, PotentialModel, TrainingSet
from levelcrf.models.linear import LinearCRF
from levelcrf.models.model import Model
from levelcrf.models.neural.cascade import Cascade
from levelcrf.models.neural.slice_nets import SliceNets
from levelcrf.models.ood import TrainingStatistics
from levelcrf.models.structure import Structure
from levelcrf.models.vertebra.model import SuperpixelCRF
from levelcrf.preprocessing.body_mask import IN_PLANE
from levelcrf.preprocessing.labels import make_example, target_of
from levelcrf.preprocessing.pipeline import preprocess
from levelcrf.preprocessing.plan import PreprocessingPlan, other_modalities
from levelcrf.preprocessing.scan import Example
from levelcrf.settings import TrainSettings, train_settings
from levelcrf.shape.prior import ShapePrior, learn_prior
from levelcrf.training.tuning import Trial, default_candidate, tune

SURVEYED = (4, 16)  # the fewest and the most cases that the plan is made from
SURVEY_VOXELS = 20_000_000
MOST_SHAPES = 40  # more would hardly change their mean
MOST_TRIALS = 40
TRIAL_VOXELS = 7_000_000  # over all the held-out scans that the balance is chosen on
UNLABELLED_VALUES = (-1, 255, 65535)  # what tools write where nobody has judged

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
    plan, examples = _read(Dataset(cases), structures, settings, part(progress, 0, 0.25), notify)
    training_set = TrainingSet(examples, len(structures), settings)
    potential_model, held_out = _kind(training_set).fit(training_set, part(progress, 0.25, 0.8))
    held_out = cache(held_out)
    for k, structure in enumerate(structures):
        share = part(progress, 0.8 + 0.2 * k / len(structures), 0.8 + 0.2 * (k + 1) / len(structures))
        potential_model, learned = _finish(potential_model, held_out, training_set, k, share)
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
    said = [f"Its labels hold no {name}." for k, name in enumerate(names) if not (target == k).any()]
    values = set(np.unique(case.labels[case.labels != 0]).tolist())
    listed = {value for structure in structures for value in structure.values}
    for value in values & set(UNLABELLED_VALUES) - listed:
        # Among grey levels such as 85, 170 and 255 it is a label like the others.
        if (others := values - {value}) and max(others) < 50:
            if not listed:
                raise InputError(
                    f"{case.name}: beside {min(others)}, the label {value} may mean unlabelled or be a part of the "
                    f"structure. Give --unlabelled {value}, or list the structure's values with --labels."
                )
            said.append(f"Its label {value} counts as background. If it means unknown, give --unlabelled {value}.")
    return said


def _read(
    dataset: Dataset, structures: Sequence[Structure], settings: TrainSettings, progress: Progress, notify: Notify
) -> tuple[PreprocessingPlan, list[Example]]:
    """Read each case once, and keep only its working form."""
    entries = sorted(dataset.entries, key=lambda entry: entry.name)
    if not entries:
        raise InputError("There are no cases to train on.")
    loaded = {0: entries[0].load()}
    chosen = _spread(range(len(entries)), int(np.clip(SURVEY_VOXELS // np.prod(loaded[0].grid.shape), *SURVEYED)))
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
    for number, name in enumerate(["background", *(structure.name for structure in structures)]):
        if not any(((example.target == number) & example.scan.roi).any() for example in examples):
            values = structures[number - 1].values if number else ()
            wanted = f" (label {', '.join(map(str, values))})" if values else ""
            where = entries[0].name + (f" and {len(entries) - 1} more" if entries[1:] else "")
            raise InputError(f"{where}: the labels hold no {name}{wanted}, and training needs more than one class.")
    return plan, [example for example in examples if ((example.target >= 0) & example.scan.roi).any()]


def _finish(
    potential_model: PotentialModel, held_out: HeldOut, training_set: TrainingSet, k: int, progress: Progress
) -> tuple[PotentialModel, dict[str, Any]]:
    """The k-th structure's prior and tuning, as fields of `Structure`. The first may set the model's edges."""
    examples, settings = training_set.examples, training_set.settings
    holders = [index for index, example in enumerate(examples) if (example.target == k + 1).any()]
    # Strokes far from the boundary are right whatever the balance, so they can neither choose nor score it.
    outlined = [index for index in holders if _shows_boundary(examples[index], k)]
    validated = len(training_set.folds) > 1 and bool(outlined)
    *priors, prior = in_parallel(
        partial(_prior, examples, k, settings), [*training_set.train_indices, range(len(examples))]
    )

    def trial(index: int) -> Trial:
        example = examples[index]
        potentials = held_out(index)[k].with_prior(
            priors[training_set.fold_of[index]], example.scan, settings.shape_term
        )
        start, truth = potentials.start(example.scan) if potential_model.local else None, example.target == k + 1
        return Trial(example.scan, potentials, start, lambda end: dice(end.mask, truth, example.target >= 0), truth)

    count = min(max(TRIAL_VOXELS // max(example.target.size for example in examples), 2), MOST_TRIALS)
    trials = in_parallel(trial, _spread(outlined or holders, count), part(progress, 0, 0), "Balancing the terms")
    if validated or (outlined and not potential_model.memorises):
        candidate, score = tune(potential_model, trials, potential_model.alternatives() if k == 0 else [], progress)
    else:
        candidate, score = default_candidate(potential_model, trials), 0.0
    tunings = {"trained": candidate.tuning, "tuning": candidate.tuning, "edge_scale": candidate.edge_scale}
    return candidate.potential_model, {"prior": prior, "score": score if validated else None, **tunings}


def _kind(training_set: TrainingSet) -> type[PotentialModel]:
    settings = training_set.settings
    crf = LinearCRF if settings.paper else SliceNets if SliceNets.suit(training_set) else Cascade
    kinds: dict[str, type[PotentialModel]] = {"crf": crf, "active-regions": ActiveRegions, "superpixels": SuperpixelCRF}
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
