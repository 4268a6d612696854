"""Time and memory: the whole job beside the forest baseline, at scale, and each feature through each interface.

    python -m benchmarks.speed DATA [--parts forest scale start features]

The features need a screen. On a server: xvfb-run -a -s "-screen 0 1366x768x24" python -m benchmarks.speed DATA
"""

import argparse
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.forest import Forest
from levelcrf import Volume, load_dataset, phantoms
from levelcrf.io.images import write_image
from levelcrf.io.masks import write_mask

BRAIN = ("--preset", "brain-tumour")
START_NAPARI = """
import time, npe2
began = time.perf_counter()
npe2.PluginManifest.from_distribution("napari-levelcrf")
print(time.perf_counter() - began)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    gib: float

    def cells(self, cases: int = 1) -> str:
        return f"{self.seconds / cases:.2f} s, {self.gib:.2f} GiB"


def python(*arguments: object) -> Cost:
    """The wall time and the peak memory of a new Python process."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak, status = 0, Path(f"/proc/{process.pid}/status")
    while process.poll() is None:  # a child's own rusage starts from its parent's peak, so it cannot be used
        peak = max([peak, *(int(line.split()[1]) for line in status.read_text().splitlines() if "VmHWM" in line)])
        time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost(time.perf_counter() - began, peak / 2**20)


def command(*arguments: object) -> Cost:
    return python("-m", "levelcrf", *arguments)


def train_forest(folder: str, file: str) -> None:
    Path(file).write_bytes(pickle.dumps(Forest.train(load_dataset(folder))))


def run_forest(file: str, folder: str, output: str) -> None:
    forest = pickle.loads(Path(file).read_bytes())
    for case in load_dataset(folder, labels=False):
        mask = Volume(forest.segment(case).astype(np.uint8), case.grid)
        write_mask(Path(output, f"{case.name}.nii.gz"), mask, case.source)


def call(function: str, *arguments: Path) -> Cost:
    return python("-c", f"import sys; from benchmarks.speed import {function} as f; f(*sys.argv[1:])", *arguments)


def against_forest(data: Path, scratch: Path) -> Iterator[str]:
    training, test, model = data / "brain-tumour" / "train", data / "brain-tumour" / "test", scratch / "12.levelcrf"
    count, forest = len(load_dataset(test)), call("train_forest", training, scratch / "forest")
    jobs = {
        "Train on 12 brains": (command("train", training, "-o", model, *BRAIN), forest, 1),
        "The same with `--quick`": (command("train", training, "-o", scratch / "q", *BRAIN, "--quick"), forest, 1),
        f"Segment a brain, file to file, in a batch of {count}": (
            command("segment", model, test, "-o", scratch / "ours"),
            call("run_forest", scratch / "forest", test, scratch / "theirs"),
            count,
        ),
    }
    yield "| Job | Ours | Forest | Times faster |\n|---|---|---|---|"
    for name, (ours, theirs, cases) in jobs.items():
        yield f"| {name} | {ours.cells(cases)} | {theirs.cells(cases)} | {theirs.seconds / ours.seconds:.1f} |"


def at_scale(data: Path, scratch: Path) -> Iterator[str]:
    training, many = data / "brain-tumour" / "train", scratch / "many"
    many.mkdir()
    for case in training.iterdir():
        for copy in range(10):
            (many / f"{case.name}-{copy}").symlink_to(case.resolve())
    few, lots = (command("train", folder, "-o", scratch / "m.levelcrf", *BRAIN) for folder in (training, many))
    yield "| Job | Cost | Against the small job |\n|---|---|---|"
    yield f"| Train on 120 brains | {lots.cells()} | {lots.seconds / few.seconds:.1f} times that of 12 |"

    slices = [phantoms.abdomen(seed) for seed in range(6)]
    (image,), grid = slices[0].channels.values(), slices[0].grid
    wide = Volume(image, grid).resample_to(grid.with_spacing(np.multiply(grid.spacing, grid.shape) / 512))
    for name, count in (("thin", 60), ("thick", 600)):
        stack = np.broadcast_to(wide.data.astype(np.int16), (count, 512, 512))
        write_image(scratch / f"{name}.nii", Volume(stack, grid.regular(stack.shape, (0.8, *wide.grid.spacing[1:]))))
    for kind in ("crf", "superpixels"):
        model = scratch / f"{kind}.levelcrf"
        command("train", data / "vertebra-ct", "-o", model, "--preset", "vertebra", "--kind", kind)
        thin, thick = (command("segment", model, scratch / f"{n}.nii", "-o", scratch / kind) for n in ("thin", "thick"))
        ratio = f"{thick.seconds / thin.seconds:.1f} times that of 60 slices"
        yield f"| Segment a 512x512x600 CT, {kind} | {thick.cells()} | {ratio} |"


def starting(data: Path, scratch: Path) -> Iterator[str]:
    bare = min(python("-c", "pass").seconds for _ in range(5))
    helped = min(command("--help").seconds for _ in range(5))
    found = min(float(subprocess.check_output([sys.executable, "-c", START_NAPARI])) for _ in range(3))
    yield "| Start | Seconds | Against bare Python |\n|---|---|---|"
    for name, seconds in (("`levelcrf --help`", helped), ("napari reads the plugin's manifest", found)):
        yield f"| {name} | {seconds:.3f} | {seconds / bare:.1f} |"


def features(data: Path, scratch: Path) -> Iterator[str]:
    from benchmarks.interfaces import table

    return table(data, scratch)


def main() -> None:
    parts = {"forest": against_forest, "scale": at_scale, "start": starting, "features": features}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        with TemporaryDirectory() as scratch:
            os.environ["LEVELCRF_REVIEWS"] = str(Path(scratch, "reviews"))
            print(*parts[name](options.data, Path(scratch)), sep="\n", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
