"""One loop over many cases: in threads or on a Dask cluster, within bounded memory, and on past a bad case."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from levelcrf.core.case import Case, Entry
from levelcrf.core.errors import Cancelled, InputError
from levelcrf.core.parallel import Progress, in_parallel, quiet
from levelcrf.io.channels import WORKER_CHANNEL_NAMES, Names, remembered_channels

MAX_OPEN_VOXELS = 20_000_000  # voxels, over all channels; while more than this are open, no further case is loaded
CONNECT_SECONDS = 10


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)
R = TypeVar("R")


@dataclass(frozen=True)
class Outcome(Generic[R]):
    """What became of one case: a result, or else a message that names the case and the cause."""

    name: str
    result: R | None = None
    error: str = ""


def run_cohort(
    job: Callable[[T], R],
    entries: Sequence[T],
    progress: Progress = quiet,
    message: str = "",
    scheduler: str | None = None,
) -> list[Outcome[R]]:
    """Run `job` on each entry, and return the outcomes in order.

    A job opens its case with `loaded`. With the address of a Dask `scheduler`, it runs on workers that must see the
    same files, and runs again if its worker dies.
    """

    def counted(done: float, _: str) -> None:
        progress(done, f"{message}: {round(done * len(entries))} of {len(entries)}")

    if scheduler is None:
        return in_parallel(partial(_attempt, job), entries, counted)
    return _on_cluster(job, entries, counted, scheduler)


_room = threading.Condition()
_open_voxels: list[int] = []


@contextmanager
def loaded(entry: Entry) -> Iterator[Case]:
    """Load a case once there is room. Only then is its size known, so cases load one at a time."""
    with _room:
        _room.wait_for(lambda: sum(_open_voxels) <= MAX_OPEN_VOXELS)
        case = entry.load()
        voxels = sum(channel.size for channel in case.channels.values())
        _open_voxels.append(voxels)
    try:
        yield case
    finally:
        with _room:
            _open_voxels.remove(voxels)
            _room.notify_all()


def _attempt(job: Callable[[T], R], entry: T) -> Outcome[R]:
    try:
        return Outcome(entry.name, job(entry))
    except Cancelled:
        raise
    except Exception as error:
        return _failure(entry.name, error)


def _on_worker(job: Callable[[T], R], names: Names, entry: T) -> Outcome[R]:
    context = copy_context()
    context.run(WORKER_CHANNEL_NAMES.set, names)
    return context.run(_attempt, job, entry)


def _failure(name: str, error: Exception) -> Outcome[R]:
    cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return Outcome(name, error=cause if name in cause else f"{name}: {cause}")


def _on_cluster(job: Callable[[T], R], entries: Sequence[T], progress: Progress, address: str) -> list[Outcome[R]]:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise InputError("A cluster needs Dask: install napari-levelcrf[cluster].") from None
    names = remembered_channels()
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there ({error}).") from error
    outcomes: dict[int, Outcome[R]] = {}
    try:
        progress(0, "")
        # The job may hold a model, so it travels once. It goes as a task, since scattered data dies with its worker.
        shared = client.submit(lambda: job, pure=False)
        places = {
            client.submit(_on_worker, shared, names, entry, pure=False): place for place, entry in enumerate(entries)
        }
        for future in as_completed(places, loop=client.loop):
            place = places[future]
            try:
                outcomes[place] = future.result()
            except Exception as error:
                outcomes[place] = _failure(entries[place].name, error)
            progress(len(outcomes) / len(entries), "")
    finally:
        client.close()
    return [outcomes[place] for place in range(len(entries))]
