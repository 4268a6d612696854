"""One thing that a model outlines."""

from pydantic import Field

from levelcrf.core.segment import Segment
from levelcrf.settings import Tuning
from levelcrf.shape.prior import ShapePrior


class Structure(Segment):
    """A named structure, and how its energy is balanced.

    Attributes
    ----------
    edge_scale
        What cross-validation multiplied the learned edge weights by. Smoothness 1 means this.
    trained, tuning
        The balance that training chose, and the one in use. They differ once a user has saved their own.
    pieces
        How many it has, if all the training labels agree and holding results to that did no harm.
    optional
        Whether a scan may well have none of it, as with a lesion or a part of one.
    score
        Mean Dice on training patients that the model had not seen, if there were enough to hold any out.
    """

    prior: ShapePrior | None = Field(None, repr=False)
    edge_scale: float = Field(1.0, ge=0)
    trained: Tuning = Tuning()
    tuning: Tuning = Tuning()
    pieces: int | None = Field(None, ge=1)
    optional: bool = False
    score: float | None = None
