"""A named part of a label map."""

from pydantic import Field

from levelcrf.core.stored import Stored

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#cc79a7", "#d55e00", "#0072b2")


class Segment(Stored):
    """`values` are the training label values that make it up, or none for all. `label` is its value in our maps."""

    name: str
    values: tuple[int, ...] = ()
    label: int = Field(1, ge=1, le=254)
    colour: str = Field(COLOURS[0], pattern="^#[0-9a-fA-F]{6}$")
