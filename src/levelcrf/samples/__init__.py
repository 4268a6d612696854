"""Scans to try the program on: synthetic ones that come with it, and real ones that download on request."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from levelcrf.core.errors import InputError

if TYPE_CHECKING:
    from levelcrf.core.case import Dataset
    from levelcrf.core.parallel import Progress
    from levelcrf.settings import Preset


@dataclass(frozen=True)
class Sample:
    """A labelled data set. One with a `citation` is real, and its files are listed in `sample_data/downloads`."""

    description: str
    preset: Preset
    licence: str = "GPL-3.0-or-later"
    citation: str = ""

    @property
    def bundled(self) -> bool:
        return not self.citation

    @property
    def terms(self) -> str:
        return f"Licence: {self.licence}." + ("" if self.bundled else f" Cite: {self.citation}")


SAMPLES = {
    "brain-tumour": Sample("Synthetic brain MRI with a glioma: FLAIR and T1 with contrast", "brain-tumour"),
    "muscle": Sample("Synthetic abdominal CT slices with the skeletal muscle labelled", "muscle"),
    "vertebra": Sample("Synthetic CT of the lumbar spine", "vertebra"),
    "real-brain-tumour": Sample(
        "Five gliomas of BraTS 2015: FLAIR and T1 with contrast",
        "brain-tumour",
        "CC BY-NC-SA 3.0 CH",
        "Menze et al., The Multimodal Brain Tumor Image Segmentation Benchmark (BRATS), IEEE TMI, 2015.",
    ),
    "real-hippocampus": Sample(
        "Hippocampus MRI of the Medical Segmentation Decathlon, task 4",
        "generic",
        "CC BY-SA 4.0",
        "Simpson et al., A large annotated medical image dataset for the development and evaluation of "
        "segmentation algorithms, 2019.",
    ),
}


def sample(name: str) -> Sample:
    if name not in SAMPLES:
        raise InputError(f"There is no sample called {name!r}: choose from {', '.join(SAMPLES)}.")
    return SAMPLES[name]


def sample_folder(name: str, progress: Progress | None = None) -> Path:
    """Where a sample's files are. A real one is downloaded to the user's cache first: show its `terms`."""
    assets = Path(str(files("levelcrf_assets") / "sample_data"))
    if sample(name).bundled:
        return assets / name
    from levelcrf.samples.download import cache_folder, download

    return download(assets / "downloads" / f"{name}.txt", cache_folder() / name, progress)


def sample_dataset(name: str, progress: Progress | None = None) -> Dataset:
    from levelcrf.io.dataset import load_dataset

    return load_dataset(sample_folder(name, progress))
