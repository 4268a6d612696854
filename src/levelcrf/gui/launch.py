"""Opening napari with the plugin docked."""

from __future__ import annotations

from typing import Any

import napari

PLUGIN = "napari-levelcrf"
TABS = ("Train", "Segment", "Review", "Annotate")


def open_window(front: str = "Train") -> tuple[napari.Viewer, dict[str, Any]]:
    """A viewer with the four widgets as tabs, and the widgets by name."""
    viewer = napari.Viewer(title="Level-set CRF")
    docks, panels = {}, {}
    for name in TABS:
        try:
            docks[name], panels[name] = viewer.window.add_plugin_dock_widget(PLUGIN, name, tabify=True)
        except Exception as error:  # TEMPORARY until all four widgets exist
            print(name, error)
    docks[front].show()
    docks[front].raise_()
    return viewer, panels


def launch() -> None:
    open_window()
    napari.run()
