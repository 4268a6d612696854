"""Letting corrections move an outline that may also have been painted by hand."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from levelcrf.review.record import RunLengthMask

if TYPE_CHECKING:
    from levelcrf.core.case import Case
    from levelcrf.core.volume import Array
    from levelcrf.models.model import Model
    from levelcrf.models.prediction import Prediction
    from levelcrf.review.record import Review


class MaskEditor:
    """Solves one case again as its strokes change. Use it from one thread at a time.

    Each answer is the outline as it was last painted, with whatever the strokes since then have changed in the
    model's. So painting is kept, and undoing those strokes gives back that very outline.
    """

    def __init__(self, model: Model, case: Case) -> None:
        self._model, self._case = model, case
        self._painted: tuple[RunLengthMask, RunLengthMask | None] | None = None
        self._answers: set[tuple[RunLengthMask, RunLengthMask | None]] = set()
        self._solved: dict[RunLengthMask | None, RunLengthMask] = {}

    def mend(self, review: Review) -> RunLengthMask:
        """The review's outline once it has followed its strokes."""
        if self._painted is None or (review.labels, review.obeyed) not in self._answers:
            self._painted = review.labels, review.obeyed
            self._answers = {self._painted}
        self._solved[None] = review.proposed
        painted, obeyed = self._painted
        labels = painted.array()
        before, after = self._solve(obeyed), self._solve(review.strokes)
        old, new = (strokes.array() if strokes else np.zeros_like(labels) for strokes in (obeyed, review.strokes))
        np.copyto(labels, after, where=(labels == before) | ((new != old) & (new > 0)))
        answer = RunLengthMask.of(labels)
        self._answers.add((answer, review.strokes))
        return answer

    @cached_property
    def _prediction(self) -> Prediction:
        return self._model.prepare(self._case)

    def _solve(self, strokes: RunLengthMask | None) -> Array:
        from levelcrf.interactive.corrections import correct  # it loads the solvers, which a window should not wait for

        if strokes is not None and strokes not in self._solved:
            self._solved[strokes] = RunLengthMask.of(correct(self._prediction, strokes.array()).solve().labels.data)
        return self._solved[strokes].array()
