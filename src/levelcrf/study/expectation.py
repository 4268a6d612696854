"""What a user can expect of a model, in words."""

from levelcrf.models.model import Model


def expected_scores(model: Model) -> list[str]:
    """A sentence for each structure."""
    if all(structure.score is None for structure in model.structures):
        return ["There is no expected score: that takes labels from at least two patients."]
    return [
        "Expected Dice on new patients"
        + (f", {structure.name}" if len(model.structures) > 1 else "")
        + (": unknown" if structure.score is None else f": {structure.score:.2f}")
        for structure in model.structures
    ]
