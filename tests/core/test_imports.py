import re
from pathlib import Path

import levelcrf


def test_only_the_gui_imports_napari_and_qt():
    root = Path(levelcrf.__file__).parent
    pattern = re.compile(r"^\s*(from|import) (napari|magicgui|qtpy|superqt|PyQt|PySide)", re.MULTILINE)
    importers = {
        path.relative_to(root).parts[0] for path in root.rglob("*.py") if pattern.search(path.read_text("utf-8"))
    }
    assert importers == {"gui"}


def test_every_public_name_exists():
    assert all(getattr(levelcrf, name).__name__ == name for name in levelcrf.__all__)
