"""Learn to segment medical scans with a CRF embedded in a level set.

Names load on first use, so that the command line and napari start quickly.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Case": "core.case",
    "Energy": "core.energy",
    "Grid": "core.volume",
    "InputError": "core.errors",
    "Model": "models.model",
    "Segmentation": "models.prediction",
    "Tuning": "settings",
    "Volume": "core.volume",
    "dice": "core.metrics",
    "evaluate": "study.evaluation",
    "evolve": "solvers.level_set",
    "graph_cut": "solvers.graph_cut",
    "load_dataset": "io.dataset",
    "load_model": "models.model",
    "train": "training.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'levelcrf' has no attribute {name!r}")
    return getattr(import_module(f"levelcrf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
