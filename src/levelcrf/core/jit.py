"""Compiling loops with numba. They let go of the interpreter's lock, so the window stays alive while they run."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

# The solvers' loops rely on infinity.
_KERNEL: dict[str, Any] = {"fastmath": {"arcp", "contract", "nsz"}}


def compiled(function: F, **options: Any) -> F:
    """Compile a loop on its first call, and keep the result on disk."""
    options = {"error_model": "numpy"} | options  # with no test for division by zero, loops run several at a time
    # numba checks only the loop's own file for changes, but files its cache under the loop's name.
    function.__qualname__ += f"_{_stamp(sys.modules[function.__module__])}"
    try:
        return cast(F, numba.njit(cache=True, nogil=True, **options)(function))
    except RuntimeError:  # neither the package nor the user's cache folder can be written
        return cast(F, numba.njit(nogil=True, **options)(function))


def kernel(function: F) -> F:
    """Compile a hot loop. It begins by making its arrays `borrowed`."""
    return compiled(function, **_KERNEL)


def inlined(function: F) -> F:
    """Compile a function into the kernels that use it. Python cannot call it."""
    _source_hash(sys.modules[function.__module__])  # as it was imported, should an upgrade replace it meanwhile
    options: dict[str, Any] = _KERNEL | {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(**options)(function))


@intrinsic
def _borrowed(_: Any, arguments: Any) -> Any:
    def strip(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, numba.types.Array):
            array = context.make_array(kind)(context, builder, value)
            return builder.insert_value(value, array.meminfo.type(None), 0)
        for place, part in enumerate(getattr(kind, "types", ())):
            value = builder.insert_value(
                value, strip(context, builder, part, builder.extract_value(value, place)), place
            )
        return value

    return arguments(arguments), lambda context, builder, _, values: strip(context, builder, arguments, values[0])


borrowed: Any = _borrowed
"""A kernel's arguments without reference counts, which slow its loops several times. None may outlive the call."""


def _stamp(module: ModuleType) -> str:
    """A hash of all that can be compiled into a module's loops: its source, that of its helpers, and constants."""
    return hashlib.sha256(ascii([_source_hash(sys.modules[__name__]), *_parts(module, set())]).encode()).hexdigest()[
        :12
    ]


def _parts(module: ModuleType, seen: set[ModuleType]) -> Iterator[object]:
    seen.add(module)
    yield _source_hash(module), _constants(module)
    for value in list(vars(module).values()):
        home = sys.modules.get(_home(value))
        if home is None or home in seen or home.__name__ == __name__ or _package(home.__name__) == "numba":
            continue
        if _has_loops(home):
            yield from _parts(home, seen)
        elif home is value and _package(home.__name__) == _package(module.__name__):
            yield _constants(home)


def _home(value: object) -> str:
    """The name of the module that a function or class comes from, or of a module itself."""
    if isinstance(value, ModuleType):
        return value.__name__
    return str(getattr(value, "__module__", "")) if callable(value) else ""


def _package(name: str) -> str:
    return name.partition(".")[0]


def _has_loops(module: ModuleType) -> bool:
    """Whether it imports a way to compile. A package gains each submodule that is imported, so those do not count."""
    own = f"{module.__name__}."
    homes = [
        _home(v) for v in list(vars(module).values()) if not (isinstance(v, ModuleType) and _home(v).startswith(own))
    ]
    return any(home == __name__ or _package(home) == "numba" for home in homes)


def _constants(module: ModuleType) -> list[tuple[str, object]]:
    """numba freezes these into a loop, wherever they were defined."""
    named = [(name, _frozen(value)) for name, value in list(vars(module).items()) if not name.startswith("__")]
    return [(name, value) for name, value in named if value is not None]


def _frozen(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, tuple):
        return [_frozen(item) for item in value]
    if isinstance(value, type):
        return value.__name__, getattr(value, "_fields", None)
    return value if isinstance(value, int | float | complex | str | bytes | np.generic) else None


@cache
def _source_hash(module: ModuleType) -> str:
    path = Path(getattr(module, "__file__", None) or "")
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
