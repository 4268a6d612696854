import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
import psutil
import pytest
import SimpleITK as sitk

import levelcrf
from levelcrf.samples import sample_folder
from levelcrf.settings import Tuning


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def segment(run, model, scans, out):
    return lambda *options, model=model: run("segment", model, scans, "-o", out, *options)


def masks(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.nii.gz")}


def rewrite(path, change):
    image = nib.load(path)
    nib.save(nib.Nifti1Image(change(np.asarray(image.dataobj)), image.affine), path)


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return found


def test_a_bad_case_is_listed_and_the_others_are_done(segment, scans, out):
    whole = (scans / "b/ct.nii.gz").read_bytes()
    (scans / "b/ct.nii.gz").write_bytes(whole[:5000])
    (scans / "c/label.nii.gz").write_bytes(b"segmenting needs no labels")
    ran = segment()
    assert (ran.code, sorted(masks(out))) == (1, ["a.nii.gz", "c.nii.gz"])
    assert [str(Path("b/ct.nii.gz")) in error for error in ran.errors] == [True]
    (scans / "b/ct.nii.gz").write_bytes(whole)
    assert "3 of 3 (2 already done)" in segment().out


@pytest.mark.parametrize("inside", ["out", "a"])
def test_masks_written_among_the_scans_are_not_taken_for_scans(run, model, scans, inside):
    run("segment", model, scans, "-o", scans / inside)
    assert "3 of 3 (3 already done)" in run("segment", model, scans, "-o", scans / inside).out


def test_other_options_and_other_models_are_not_taken_for_done(segment, model, out, tmp_path):
    segment()
    first = masks(out)
    assert "3 already done" in segment().out
    levelcrf.load_model(model).with_tuning(0, Tuning(bias=2)).save(tmp_path / "other.levelcrf")
    for options in [("--beta", 0), ("--solver", "graph-cut"), ("--start", "prior")]:
        assert "3 of 3." in segment(*options).out
    assert "3 of 3." in segment("--start", "prior", model=tmp_path / "other.levelcrf").out
    assert masks(out) != first
    segment()
    assert masks(out) == first


def test_a_changed_scan_is_done_again_even_with_its_old_date(segment, scans, out):
    segment()
    before, dates = masks(out), (scans / "a/ct.nii.gz").stat()
    rewrite(scans / "a/ct.nii.gz", lambda data: np.roll(data, 3, axis=0))
    os.utime(scans / "a/ct.nii.gz", ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert "2 already done" in segment().out
    assert masks(out)["a.nii.gz"] != before["a.nii.gz"]


def test_a_mask_cut_short_is_remade_but_an_edited_one_is_kept(segment, out):
    segment()
    whole = masks(out)
    (out / "a.nii.gz").write_bytes(whole["a.nii.gz"][:200])
    rewrite(out / "b.nii.gz", lambda data: 1 - data)
    edited = masks(out)["b.nii.gz"]
    assert ["--overwrite" in error for error in segment().errors] == [True]
    assert masks(out) == whole | {"b.nii.gz": edited}
    assert segment("--overwrite").code == 0
    assert masks(out) == whole


def test_a_stop_between_receipt_and_mask_leaves_the_old_mask_not_done(segment, out, monkeypatch):
    segment("--beta", 0)
    old, move = masks(out), Path.replace

    def fail_for_masks(source, target):
        if target.parent == out:
            raise OSError("stopped")
        return move(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_for_masks)
        assert len(segment().errors) == 3
    assert masks(out) == old
    assert "3 of 3." in segment().out
    assert masks(out) != old


def test_a_start_file_and_another_format(segment, model, scans, out):
    start = scans / "a/label.nii.gz"
    segment("--start", start, "--format", "nrrd")
    case = levelcrf.load_dataset(scans)[0]
    expected = levelcrf.load_model(model).segment(case, start=case.labels).labels.data
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(out / "a.nrrd")).T, expected)


def test_a_killed_run_resumes(run, model, out, tmp_path):
    args = ["segment", model, sample_folder("muscle"), "-o"]
    with subprocess.Popen([sys.executable, "-m", "levelcrf", *args, out], stderr=subprocess.DEVNULL) as process:
        wait_for(lambda: masks(out) or process.poll() is not None)
        process.kill()
    done = len(masks(out))
    assert 0 < done < 12
    assert f"12 of 12 ({done} already done)" in run(*args, out).out
    run(*args, tmp_path / "clean")
    assert masks(out) == masks(tmp_path / "clean")


def test_a_cluster_gives_the_local_results_though_a_worker_is_killed(run, model, scans, out, tmp_path):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **loopback) as cluster,
        ThreadPoolExecutor() as pool,
    ):

        def kill_a_busy_worker():
            wait_for(lambda: masks(out))
            busy = wait_for(lambda: [w for w in list(cluster.scheduler.workers.values()) if w.processing])[0]
            psutil.Process(cluster.workers[busy.name].pid).kill()
            return len(masks(out))

        killed = pool.submit(kill_a_busy_worker)
        args = ["segment", model, sample_folder("muscle"), "-o"]
        assert run(*args, out, "--scheduler", cluster.scheduler_address).code == 0
        assert killed.result() < 12
        run(*args, tmp_path / "local")
        assert masks(out) == masks(tmp_path / "local")

        shutil.rmtree(scans / "c")
        args = ["evaluate", scans, "--paper", "--no-prior", "--working-spacing", 4, "-o"]
        assert run(*args, out, "--scheduler", cluster.scheduler_address).code == 0
        run(*args, tmp_path / "local")
        assert (out / "scores.csv").read_bytes() == (tmp_path / "local/scores.csv").read_bytes()


def test_a_scheduler_that_does_not_answer_is_named(segment, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("levelcrf.batch.cohort.CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert [address in error for error in segment("--scheduler", address).errors] == [True]
