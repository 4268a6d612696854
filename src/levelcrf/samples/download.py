"""Fetching a listed set of files, checked against their hashes."""

import os
from pathlib import Path

import pooch

from levelcrf.core.errors import InputError
from levelcrf.core.parallel import Progress, quiet


def cache_folder() -> Path:
    return Path(os.environ.get("LEVELCRF_CACHE") or pooch.os_cache("levelcrf"))


def download(listing: Path, folder: Path, progress: Progress | None = None) -> Path:
    """Fetch whatever `folder` lacks of a pooch registry, and return where the data set is.

    An archive holds the data set in a folder of its own name.
    """
    store = pooch.create(folder, base_url="")
    store.load_registry(listing)
    pooch.get_logger().setLevel("WARNING")
    root = folder
    for done, name in enumerate(store.registry):
        (progress or quiet)(done / len(store.registry), f"Downloading {name}")
        archive = name.endswith(".tar")
        try:
            store.fetch(name, processor=pooch.Untar() if archive else None)
        except OSError as error:
            cause = error.strerror or type(error).__name__
            raise InputError(f"{store.get_url(name)}: cannot be downloaded to {folder} ({cause}).") from error
        except ValueError as error:
            raise InputError(f"{store.get_url(name)}: the download does not match its checksum.") from error
        if archive:
            root = folder / f"{name}.untar" / Path(name).stem
    return root
