"""What is learned of each structure once the potentials are: its shape prior, its pieces and its tuning."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from levelcrf.augmentation.spatial import ball_of
from levelcrf.core.metrics import dice
from levelcrf.core.parallel import Progress, in_parallel, part
from levelcrf.core.volume import Mask
from levelcrf.models.base import HeldOut, PotentialModel, TrainingSet
from levelcrf.models.neural.model import NeuralCRF
from levelcrf.preprocessing.body_mask import IN_PLANE
from levelcrf.preprocessing.scan import Example
from levelcrf.shape.prior import ShapePrior, learn_prior
from levelcrf.solvers.topology import count_pieces
from levelcrf.training.tuning import WORTH, Trial, default_candidate, tune

MOST_SHAPES = 40  # more would hardly change their mean
FEWEST_PATIENTS = 4  # whose labels can show how many pieces a structure has
MOST_TRIALS = 40
TRIAL_VOXELS = 7_000_000  # over all the held-out scans that the balance is chosen on


def learn_structure(
    potential_model: PotentialModel, held_out: HeldOut, training_set: TrainingSet, k: int, progress: Progress
) -> tuple[PotentialModel, dict[str, Any]]:
    """The k-th structure's prior and tuning, as fields of `Structure`. The first may set the model's edges."""
    examples, settings = training_set.examples, training_set.settings
    holders = [index for index in held_out if training_set.truth(index, k).any()]
    # Strokes far from the boundary are right whatever the balance, so they can neither choose nor score it.
    outlined = [index for index in holders if _shows_boundary(examples[index], training_set.truth(index, k))]
    validated = len(training_set.folds) > 1 and bool(outlined)
    *priors, prior = in_parallel(partial(_prior, training_set, k), [*training_set.train_indices, range(len(examples))])

    def trial(index: int) -> Trial:
        example = examples[index]
        potentials = held_out[index]()[k].with_prior(
            priors[training_set.fold_of[index]], example.scan, settings.shape_term
        )
        start, truth = potentials.start(example.scan) if potential_model.local else None, training_set.truth(index, k)
        return Trial(example.scan, potentials, start, lambda end: dice(end.mask, truth, example.target >= 0), truth)

    count = min(max(TRIAL_VOXELS // max(example.target.size for example in examples), 2), MOST_TRIALS)
    trials = in_parallel(
        trial, evenly_chosen(outlined or holders or list(held_out), count), part(progress, 0, 0), "Balancing the terms"
    )
    if validated or (outlined and not potential_model.memorises):
        candidate, score = tune(potential_model, trials, potential_model.alternatives() if k == 0 else [], progress)
    else:
        candidate, score = default_candidate(potential_model, trials), 0.0
    lesions, pieces = isinstance(potential_model, NeuralCRF) and potential_model.lesions, None
    if (
        validated
        and isinstance(potential_model, NeuralCRF)
        and not lesions
        and (count := _pieces(training_set, k) or 0)
    ):
        held = [replace(one, potentials=replace(one.potentials, pieces=count)) for one in trials]
        if (better := float(candidate.scores(held, part(progress, 1, 1)).mean())) > score - WORTH:
            pieces, score = count, better
    learned = {"prior": prior, "pieces": pieces, "optional": lesions or _is_optional(training_set, k)}
    tunings = {"trained": candidate.tuning, "tuning": candidate.tuning, "edge_scale": candidate.edge_scale}
    return candidate.potential_model, {"score": score if validated else None, **learned, **tunings}


def evenly_chosen(items: Sequence[int], count: int) -> list[int]:
    return [items[place] for place in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def _shows_boundary(example: Example, inside: Mask) -> bool:
    """Whether much of the labelled structure's rim, within its slices, touches known labels of another class."""
    rim = ndimage.binary_dilation(inside, IN_PLANE) & ~inside
    return bool(rim.any() and (example.target[rim] >= 0).mean() > 0.3)


def _prior(training_set: TrainingSet, k: int, chosen: Iterable[int]) -> ShapePrior | None:
    """The mean shape of those examples whose labels show the whole of it."""
    examples = training_set.examples
    whole = [
        i for i in chosen if training_set.settings.prior and (examples[i].target >= 0)[examples[i].scan.body].all()
    ]
    whole = evenly_chosen([index for index in whole if training_set.truth(index, k).any()], MOST_SHAPES)
    scans = [examples[index].scan for index in whole]
    masks = [training_set.truth(index, k) for index in whole]
    return learn_prior(masks, [scan.body for scan in scans], [scan.spacing for scan in scans])


def _is_optional(training_set: TrainingSet, k: int) -> bool:
    """A part of another structure may be missing, and so may one that a training scan lacks."""
    members, whole = training_set.classes.members, [i for i, one in enumerate(training_set.examples) if not one.sparse]
    inner = any((members[:, k] <= members[:, other]).all() for other in range(members.shape[1]) if other != k)
    return inner or not all(training_set.truth(index, k).any() for index in whole)


def _pieces(training_set: TrainingSet, k: int) -> int | None:
    """Their number, if enough patients agree on it and the structure has a usual place. A lesion has none."""
    examples = training_set.examples
    masks = {
        i: training_set.truth(i, k) for i in evenly_chosen(range(len(examples)), MOST_SHAPES) if not examples[i].sparse
    }
    masks = {index: mask for index, mask in masks.items() if mask.any()}
    counts = {count_pieces(mask) for mask in masks.values()}
    if len({examples[index].patient for index in masks}) < FEWEST_PATIENTS or len(counts) > 1:
        return None
    places, radii = [], []
    for index, mask in masks.items():
        scan = examples[index].scan
        centre, radius = ball_of(np.argwhere(mask), np.array(scan.spacing), 3 - scan.grid.planar)
        places.append((centre - np.divide(scan.grid.shape, 2)) * scan.spacing)
        radii.append(radius)
    return counts.pop() if np.linalg.norm(np.std(places, axis=0)) < 1.5 * np.median(radii) else None
