"""The base of everything that goes into a model file: JSON values and plain arrays."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from levelcrf.core.volume import Array


def _set_aside(array: Array, info: SerializationInfo) -> int:
    arrays: Any = info.context
    arrays.append(array)
    return len(arrays) - 1


def _take_back(value: Any, info: ValidationInfo) -> Array:
    if isinstance(value, np.ndarray):
        return value
    arrays: Any = info.context or []
    if not isinstance(value, int) or not 0 <= value < len(arrays):
        raise ValueError("an array is missing")
    return arrays[value]


StoredArray = Annotated[Array, PlainValidator(_take_back), PlainSerializer(_set_aside, when_used="json")]
"""In JSON an array is its position in a list of arrays, which is passed as pydantic's `context`."""


class Stored(BaseModel):
    """A learned thing that can be saved. Fields hold JSON values, `StoredArray`s and other `Stored` things.

    Where a field has an alias, that is its key in files.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, populate_by_name=True)
