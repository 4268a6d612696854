"""Safe saving: a file is either whole or as it was before, and windows take turns at a folder."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from levelcrf.core.errors import InputError

WAIT_SECONDS = 60


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder for one save. It cannot be nested. The system lets go of it if the process dies."""
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / ".lock", timeout=WAIT_SECONDS))
        except Timeout as error:
            raise InputError(f"{folder}: another window is still saving here. Try again, or close it.") from error
        except OSError as error:
            raise InputError(f"{folder}: cannot be written ({error.strerror or error}).") from error
        yield


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, with the same extension. What is written there then takes its place."""
    draft = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror or error}).") from error
    finally:
        with suppress(OSError):
            draft.unlink()
