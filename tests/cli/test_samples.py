import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from levelcrf.samples import SAMPLES, sample_dataset


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """`offer(sample, folder)` lists that folder's files as a sample's, on a loopback server."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    listings = tmp_path / "assets" / "sample_data" / "downloads"
    listings.mkdir(parents=True)
    monkeypatch.setattr("levelcrf.samples.files", lambda package: tmp_path / "assets")
    monkeypatch.setenv("LEVELCRF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def listed(sample, folder):
        lines = [
            f"{path.relative_to(folder).as_posix()} sha256:{hashlib.sha256(path.read_bytes()).hexdigest()} "
            f"http://127.0.0.1:{server.server_port}/{path.relative_to(tmp_path).as_posix()}"
            for path in folder.rglob("*.*")
        ]
        (listings / f"{sample}.txt").write_text("\n".join(lines))

    yield listed
    server.shutdown()
    server.server_close()


def test_the_list_gives_each_samples_terms(run):
    listed = run("samples").out
    assert all(name in listed and sample.terms in listed for name, sample in SAMPLES.items())


def test_a_download_shows_its_terms_and_is_fetched_once(run, scans, offer, tmp_path):
    offer("real-brain-tumour", scans)
    ran = run("samples", "real-brain-tumour")
    assert ran.out.strip() == str(tmp_path / "cache" / "real-brain-tumour")
    assert "CC BY-NC-SA" in ran.err
    assert "Menze" in ran.err
    shutil.rmtree(scans)
    assert [case.name for case in sample_dataset("real-brain-tumour")] == ["a", "b", "c"]


def test_an_archive_is_unpacked(scans, offer, tmp_path):
    shutil.make_archive(tmp_path / "served" / "scans", "tar", tmp_path, "scans")
    offer("real-hippocampus", tmp_path / "served")
    assert [case.name for case in sample_dataset("real-hippocampus")] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("spoil", "said"), [(lambda path: path.write_text("other"), "checksum"), (lambda path: path.unlink(), "cannot be")]
)
def test_a_failed_download_is_named_and_not_kept(run, scans, offer, tmp_path, spoil, said):
    offer("real-brain-tumour", scans)
    spoil(scans / "b" / "ct.nii.gz")
    (message,) = run("samples", "real-brain-tumour").errors
    assert said in message
    assert "b/ct.nii.gz" in message
    assert not (tmp_path / "cache" / "real-brain-tumour" / "b" / "ct.nii.gz").exists()
