"""A patient's height, as people type it."""

import re

from levelcrf.core.errors import InputError

PLAUSIBLE = (100, 250)  # centimetres; a smaller number may be inches
INCH = 2.54

_NUMBER = r"(\d+(?:\.\d+)?)"
_INCHES = r"(?:inches|inch|in|\"|''|″|”)"
# Each form, and the centimetres that each of its numbers stands for.
_FORMS = {
    r"([12]\.\d+)": (100,),
    rf"{_NUMBER} ?(?:cm)?": (1,),
    rf"{_NUMBER} ?m": (100,),
    r"(\d) ?m ?(\d\d)": (100, 1),
    rf"{_NUMBER} ?{_INCHES}": (INCH,),
    rf"(\d) ?(?:feet|foot|ft|'|\u2032|’)(?: ?((?:1[01]|0?\d)(?:\.\d+)?) ?{_INCHES}?)?": (12 * INCH, INCH),
}


def plausible(centimetres: float) -> bool:
    return PLAUSIBLE[0] <= centimetres <= PLAUSIBLE[1]


def read_height(text: str) -> float:
    """Centimetres. A bare number is taken only where one unit alone makes it a height."""
    typed = " ".join(text.casefold().replace(",", ".").split())
    for form, units in _FORMS.items():
        if match := re.fullmatch(form, typed):
            height = round(sum(float(n or 0) * unit for n, unit in zip(match.groups(), units, strict=True)), 2)
            if plausible(height):
                return height
    raise InputError(
        f"give centimetres, from {PLAUSIBLE[0]} to {PLAUSIBLE[1]}, or add the unit: 1.75 m, 69 in or 5 ft 9."
    )
