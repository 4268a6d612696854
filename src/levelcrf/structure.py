"""One thing that a model outlines."""

from pydantic import Field

from levelcrf.settings import Tuning
from levelcrf.shape.prior import ShapePrior
from levelcrf.stored import Stored

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#cc79a7", "#d55e00", "#0072b2")


class Structure(Stored):
    """A named structure, and how its energy is balanced.

    Attributes
    ----------
    values
        The training label values that make it up. None listed means every non-zero value.
    label
        Its value in the label maps that we write.
    edge_scale
        What cross-validation multiplied the learned edge weights by. Smoothness 1 means this.
    trained, tuning
        The balance that training chose, and the one in use. They differ once a user has saved their own.
    score
        Mean Dice on training patients that the model had not seen, if there were enough to hold any out.
    """

    name: str
    values: tuple[int, ...] = ()
    label: int = Field(1, ge=1, le=254)
    colour: str = Field(COLOURS[0], pattern="^#[0-9a-fA-F]{6}$")
    prior: ShapePrior | None = Field(None, repr=False)
    edge_scale: float = Field(1.0, ge=0)
    trained: Tuning = Tuning()
    tuning: Tuning = Tuning()
    score: float | None = None
