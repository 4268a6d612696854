import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from levelcrf.study.metrics import dice


def examples(page, language):
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    return "\n".join(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = {}
    exec(examples("python.md", "python"), made)
    assert dice(made["result"].mask, made["case"].labels) > 0.85
    assert dice(made["mask"], made["upright"].labels) > 0.85
    assert dice(made["last"].mask, made["disc"]) > 0.95
    assert {path.name for path in tmp_path.iterdir()} == {"tumour.levelcrf", "mask.nii.gz", "scores"}


@pytest.mark.skipif(not shutil.which("sh"), reason="the examples are for a POSIX shell")
def test_the_command_examples_run(tmp_path):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    subprocess.run(
        ["sh", "-ec", examples("commands.md", "sh")], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
    )
    assert len(list((tmp_path / "masks").glob("*.nii.gz"))) == 12
    assert (tmp_path / "cut" / "synthetic-abdomen-01.nrrd").exists()
    assert (tmp_path / "scores" / "scores.png").exists()
