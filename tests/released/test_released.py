"""What release 0.1.0 saved, and what it made of the phantoms in `scans`. These files are never made again.

Each `.npz` has its model's fingerprint, node potential, every other row and column of its edge weights, and masks.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from levelcrf import load_dataset, load_model
from levelcrf.batch.segment import Batch
from levelcrf.review.store import Store
from levelcrf.review.worklist import Worklist

HERE = Path(__file__).parent
KINDS = ["brain", "ct", "structures", "slices", "paper", "active-regions", "superpixels"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_released_model_gives_its_potentials_and_masks(kind):
    golden, model = np.load(HERE / f"{kind}.npz"), load_model(HERE / f"{kind}.levelcrf")
    prediction = model.prepare(load_dataset(HERE / "scans" / str(golden["scan"]))[0])
    energies = [prediction.energy(index) for index in range(len(model.structures))]
    edges = np.array([energy.edge for energy in energies])[..., ::2, ::2]
    # Another processor rounds otherwise, which may move a few voxels across a threshold of the features.
    for found, kept in (([energy.node for energy in energies], golden["node"]), (edges, golden["edge"])):
        assert np.isclose(found, kept, rtol=0.005, atol=0.02).mean() > 0.9995
    for solver in ("level-set", "graph-cut"):
        kept = golden[solver.replace("-", "_")]
        assert (prediction.solve(solver).labels.data != kept).sum() <= 0.005 * np.count_nonzero(kept)


@pytest.mark.parametrize("kind", KINDS)
def test_a_released_model_keeps_its_fingerprint_until_it_is_changed(kind, tmp_path):
    released, model = str(np.load(HERE / f"{kind}.npz")["fingerprint"]), load_model(HERE / f"{kind}.levelcrf")
    tuning = model.structures[0].tuning
    model.with_tuning(0, tuning).save(tmp_path / "again.levelcrf")
    assert model.fingerprint == load_model(tmp_path / "again.levelcrf").fingerprint == released
    assert model.with_tuning(0, tuning.changed(bias=7)).fingerprint != released


def test_a_released_review_is_found_by_its_model_and_scan(tmp_path):
    store, cases = Store(shutil.copytree(HERE / "reviews", tmp_path / "r")), load_dataset(HERE / "scans" / "abdomen")
    worklist = Worklist(load_model(HERE / "paper.levelcrf"), cases.entries, store)
    worklist.fill()
    (line,) = worklist.lines()
    assert (line.status, line.review.note, line.review.height) == ("accepted", "Seen with 0.1.0", 172)
    assert line.review.labels.array()[0, 3:6, 3:9].all()


def test_a_released_receipt_still_vouches_for_its_mask(tmp_path):
    batch = Batch(load_model(HERE / "paper.levelcrf"), shutil.copytree(HERE / "masks", tmp_path / "masks"))
    (outcome,) = batch.run(load_dataset(HERE / "scans" / "abdomen", labels=False).entries)
    assert outcome.result.kept
