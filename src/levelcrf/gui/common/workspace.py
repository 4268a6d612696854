"""What the widgets of one viewer share. It is plain Python, and needs no window."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from psygnal import Signal

if TYPE_CHECKING:
    from levelcrf.core.case import Case, Entry
    from levelcrf.models.model import Model


class Workspace:
    """The model and the scan in use. Assigning to `model`, `case` or `entries` emits its signal, with no arguments.

    Attributes
    ----------
    model
        Set it with `use_model` to give it a name too.
    case
        Upright. `layers.show_case` sets it and draws it.
    entries
        The scans of the folder or files that were opened last.
    training
        The labelled cases that `model` was trained on, if that was in this viewer.
    layers
        The layers that the plugin made, by role. See `levelcrf.gui.layers`.
    removing
        Within `layers.together`, what to call before a layer is removed.
    """

    model_changed = Signal()
    case_changed = Signal()
    entries_changed = Signal()

    def __init__(self) -> None:
        self._model: Model | None = None
        self._case: Case | None = None
        self._entries: tuple[Entry, ...] = ()
        self.model_name = ""
        self.training: tuple[Entry, ...] = ()
        self.layers: dict[str, Any] = {}
        self.removing: Callable[[], object] | None = None

    @property
    def model(self) -> Model | None:
        return self._model

    @model.setter
    def model(self, model: Model | None) -> None:
        self.use_model(model, "Trained here, not saved")

    def use_model(self, model: Model | None, name: str, training: Iterable[Entry] = ()) -> None:
        """Make `model` the one in use. `name` is what the pickers show, such as its file's name."""
        self._model, self.model_name, self.training = model, name, tuple(training)
        self.model_changed.emit()

    @property
    def case(self) -> Case | None:
        return self._case

    @case.setter
    def case(self, case: Case | None) -> None:
        self._case = case if case is None or case.grid.matches(case.grid.upright()) else case.upright()
        self.case_changed.emit()

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self._entries

    @entries.setter
    def entries(self, entries: Iterable[Entry]) -> None:
        self._entries = tuple(entries)
        self.entries_changed.emit()


_WORKSPACES: dict[int, Workspace] = {}


def unwrapped(viewer: Any) -> Any:
    """napari hands plugins a proxy, whose layers are new proxies at each look and so have no identity."""
    return getattr(viewer, "__wrapped__", viewer)


def workspace(viewer: Any) -> Workspace:
    """The one workspace of a viewer."""
    viewer = unwrapped(viewer)
    if id(viewer) not in _WORKSPACES:
        _WORKSPACES[id(viewer)] = Workspace()
        weakref.finalize(viewer, _WORKSPACES.pop, id(viewer))
    return _WORKSPACES[id(viewer)]
