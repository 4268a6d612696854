import re
import shlex
from pathlib import Path

from levelcrf.core.metrics import dice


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


def test_the_command_examples_run(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scans = ""
    for line in filter(None, examples("commands.md", "sh").splitlines()):
        kept = re.fullmatch(r"SCANS=\$\((.*)\)", line)
        program, *args = shlex.split(kept[1] if kept else line)
        ran = run(*(arg.replace("$SCANS", scans) for arg in args))
        assert (program, ran.code) == ("levelcrf", 0), ran.err
        scans = ran.out.strip() if kept else scans
    assert len(list((tmp_path / "masks").glob("*.nii.gz"))) == 12
    assert (tmp_path / "cut" / "synthetic-abdomen-01.nrrd").exists()
    assert (tmp_path / "reports" / "synthetic-abdomen-01.html").exists()
    assert (tmp_path / "scores" / "scores.png").exists()
