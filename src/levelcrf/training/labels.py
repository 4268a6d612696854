"""The structures that the settings ask for, and what a case's labels lack of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from levelcrf.core.case import Case
from levelcrf.core.errors import InputError
from levelcrf.core.segment import COLOURS, Classes
from levelcrf.core.volume import Array
from levelcrf.models.structure import Structure
from levelcrf.preprocessing.labels import target_of
from levelcrf.settings import TrainSettings

UNLABELLED_VALUES = (-1, 255, 65535)  # what tools write where nobody has judged


def structures_of(settings: TrainSettings) -> list[Structure]:
    """They keep the training labels' own values if each has exactly one, or if they overlap."""
    named = settings.structures or {"object": ()}
    holders: dict[int, tuple[str, ...]] = {}
    for name, group in named.items():
        holders |= {value: (*holders.get(value, ()), name) for value in group}
    if 0 in holders:
        raise InputError("Label 0 is the background, so it cannot be part of a structure.")
    if len(named) > 1 and not all(named.values()):
        raise InputError("With several structures, each needs its label values.")
    if len({frozenset(group) for group in named.values()}) < len(named):
        raise InputError("The same labels are listed twice, for two structures.")
    parts = {names: value for value, names in sorted(holders.items(), reverse=True)} or {(*named,): 1}
    overlap = any(len(names) > 1 for names in parts)
    if overlap and settings.kind == "superpixels":
        raise InputError("A superpixel belongs to one structure, so that kind of model cannot learn ones that overlap.")
    if not (overlap or len(holders) == len(named) > 1) or not all(0 < value < 255 for value in parts.values()):
        order = sorted(parts, key=lambda names: [list(named).index(name) for name in names])
        parts = {names: number for number, names in enumerate(order, 1)}

    def structure(k: int, name: str) -> Structure:
        label, *shared = (parts[names] for names in sorted(parts, key=len) if name in names)
        return Structure(
            name=name, values=named[name], label=label, shared=(*shared,), colour=COLOURS[k % len(COLOURS)]
        )

    return [structure(k, name) for k, name in enumerate(named)]


def problems(case: Case, settings: TrainSettings) -> list[str]:
    """What a user should know before training on this case, in plain words."""
    if case.labels is None:
        return ["It has no labels."]
    structures = structures_of(settings)
    absent = absent_from([target_of(case, structures)], structures)
    said = [f"Its labels hold no {name}." for name in absent]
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


def absent_from(targets: Iterable[Array], structures: Sequence[Structure]) -> list[str]:
    """The names of the structures, and of the background, that no map of classes holds."""
    classes = Classes.of(structures)
    held = np.any([[(target == k).any() for k in range(len(classes))] for target in targets], axis=0)
    found = [held[0], *(held @ classes.members)]
    return [
        name for name, there in zip(["background", *(one.name for one in structures)], found, strict=True) if not there
    ]
