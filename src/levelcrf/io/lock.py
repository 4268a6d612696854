"""Taking turns at a folder with other windows and processes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from levelcrf.errors import InputError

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
