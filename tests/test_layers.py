"""Each package imports only from those below it."""

import ast
from pathlib import Path

import levelcrf

ROOT = Path(levelcrf.__file__).parent
LAYERS = """core < settings < io filters < samples phantoms solvers < shape < preprocessing < features augmentation
    < models < training < batch < study interactive < annotate review < gui < cli < __main__"""
LEVEL = {name: level for level, layer in enumerate(LAYERS.split("<")) for name in layer.split()}


def imports():
    """Each file's package with each module that it imports, also inside functions and for annotations."""
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"}:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    module = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                    yield path.relative_to(ROOT).parts[0].removesuffix(".py"), module.split(".")


def test_packages_import_only_downwards():
    edges = {(package, module[1]) for package, module in imports() if module[0] == "levelcrf"}
    assert ("solvers", "core") in edges
    assert not [(user, used) for user, used in edges if user != used and LEVEL[used] >= LEVEL[user]]


def test_only_the_gui_imports_napari_and_qt():
    toolkits = {"napari", "magicgui", "qtpy", "superqt", "PyQt6", "PySide6"}
    assert {package for package, module in imports() if module[0] in toolkits} == {"gui"}


def test_every_public_name_exists():
    assert all(getattr(levelcrf, name).__name__ == name for name in levelcrf.__all__)
