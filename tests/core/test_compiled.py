import subprocess
import sys

MODULES = {
    "__init__": "",
    "plain": "SCALE = 1\n",
    "inner": "from levelcrf.core.jit import inlined\n@inlined\ndef step(x):\n    return x + 1\n",
    "middle": (
        "from numba.extending import register_jitable\nfrom loops import inner\n"
        "@register_jitable\ndef twice(x):\n    return inner.step(inner.step(x))\n"
    ),
    "outer": (
        "from levelcrf.core.jit import kernel\nfrom loops.middle import twice\nfrom loops.plain import SCALE\n"
        "@kernel\ndef run(x):\n    return SCALE * twice(x)\n"
    ),
}
PROGRAM = "from loops.outer import run; print(run(0), 'cached' if run.stats.cache_hits else 'compiled')"


def test_a_loop_is_compiled_again_when_a_helper_or_constant_changes_and_only_then(tmp_path):
    def after(name, text):
        (tmp_path / "loops" / f"{name}.py").write_text(text)
        return subprocess.check_output([sys.executable, "-B", "-c", PROGRAM], cwd=tmp_path, text=True).strip()

    (tmp_path / "loops").mkdir()
    for name, text in MODULES.items():
        (tmp_path / "loops" / f"{name}.py").write_text(text)
    assert after("plain", "SCALE = 1\n") == "2 compiled"
    assert after("plain", "SCALE = 1\nOTHER = 5\n") == "2 cached"
    assert after("inner", MODULES["inner"].replace("+ 1", "+ 2")) == "4 compiled"
    assert after("plain", "SCALE = 3\n") == "12 compiled"
