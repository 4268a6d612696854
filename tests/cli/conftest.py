import shutil
from dataclasses import dataclass

import pytest

import levelcrf
from levelcrf.cli import main
from levelcrf.samples import sample_dataset, sample_folder
from levelcrf.settings import PRESETS


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def errors(self):
        return [line for line in self.err.splitlines() if line.startswith("Error:")]


@pytest.fixture
def run(capsys):
    """Run the command in this process. An exception that would be a traceback fails the test."""

    def command(*args):
        with pytest.raises(SystemExit) as ended:
            main([str(arg) for arg in args])
        return Ran(ended.value.code or 0, *capsys.readouterr())

    return command


@pytest.fixture(autouse=True)
def coarse_presets(monkeypatch):
    """These tests are of the commands, not of accuracy, so training works on a coarse grid."""
    for name in ("brain-tumour", "muscle"):
        monkeypatch.setitem(PRESETS, name, PRESETS[name] | {"spacing": 4})


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A quick muscle model, which has not seen the cases of `scans`."""
    path = tmp_path_factory.mktemp("model") / "muscle.levelcrf"
    levelcrf.train(sample_dataset("muscle")[-2:], preset="muscle", paper=True, shape_term="signed").save(path)
    return path


@pytest.fixture
def scans(tmp_path):
    """Cases a, b and c, each a folder with ct.nii.gz and label.nii.gz."""
    for name, case in zip("abc", sorted(sample_folder("muscle").iterdir()), strict=False):
        shutil.copytree(case, tmp_path / "scans" / name)
    return tmp_path / "scans"
