"""Pretrained weights: from a folder, or else downloaded into it from huggingface.co. No scan is ever sent."""

import os
import shutil
from pathlib import Path
from typing import Any

from levelcrf.core.errors import Cancelled, InputError
from levelcrf.core.parallel import Progress, quiet
from levelcrf.io.atomic import atomic
from levelcrf.io.receipts import file_hash
from levelcrf.samples.download import cache_folder

ENCODER = "timm/resnet18.a1_in1k"  # Apache-2.0
SHA256 = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
FILE = "model.safetensors"


def weights_folder() -> Path:
    return Path(os.environ.get("LEVELCRF_WEIGHTS") or cache_folder() / "weights")


def encoder_weights(progress: Progress = quiet) -> Path:
    """The encoder's file, checked against its hash."""
    path = weights_folder() / ENCODER.partition("/")[2] / FILE
    if path.is_file() and file_hash(path) == SHA256:
        return path
    ways = f"Put {FILE} of {ENCODER} in {path.parent}, or train with --quick (quick=True), which needs no weights."
    if path.exists():
        raise InputError(f"{path}: this file is damaged or of another model. Delete it to download it again. {ways}")
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm

    class Bar(tqdm):
        def __init__(self, *_: Any, total: int | None = None, initial: int = 0, **__: Any) -> None:
            super().__init__(total=total, initial=initial, disable=True)

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            progress(min(self.n / (self.total or 5e7), 1), "Downloading the pretrained weights, once")

    try:
        fetched = Path(hf_hub_download(ENCODER, FILE, tqdm_class=Bar))
    except Cancelled:
        raise
    except Exception as error:  # the hub, its HTTP library and the disk each have their own
        raise InputError(
            f"The pretrained weights cannot be downloaded from huggingface.co ({type(error).__name__}). {ways}"
        ) from error
    if file_hash(fetched) != SHA256:
        raise InputError(f"{fetched}: the download does not match its checksum. {ways}")
    with atomic(path) as draft:
        shutil.copyfile(fetched, draft)
    return path
