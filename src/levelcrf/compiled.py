"""Compiling loops with numba. They let go of the interpreter's lock, so the window stays alive while they run."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# The solvers' loops may not allocate, since counting references to their arrays would slow them. They rely on infinity.
_BARE: dict[str, Any] = {
    "fastmath": {"arcp", "contract", "nsz"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


def compiled(function: F, **options: Any) -> F:
    """Compile a loop on its first call, and keep the result on disk."""
    options = {"error_model": "numpy"} | options  # with no test for division by zero, loops run several at a time
    try:
        return cast(F, numba.njit(cache=True, nogil=True, **options)(function))
    except RuntimeError:  # neither the package nor the user's cache folder can be written
        return cast(F, numba.njit(nogil=True, **options)(function))


def kernel(function: F) -> F:
    """Compile a loop that makes no arrays."""
    return compiled(function, **_BARE)


def inlined(function: F) -> F:
    """Compile a function into the kernels that use it. Python cannot call it."""
    options: dict[str, Any] = {**_BARE, "forceinline": True, "no_cpython_wrapper": True}
    return cast(F, numba.njit(**options)(function))
