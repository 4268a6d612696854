"""A second process, for work that holds the interpreter's lock and would freeze a window even from a thread.

It is started as a module. `multiprocessing` would run the user's script again, and with it a second viewer.
"""

import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from levelcrf.core.errors import Cancelled

R = TypeVar("R")


class ChildProcess:
    """Calls module-level functions in one child process, which starts at the first call."""

    def __init__(self) -> None:
        self._turn, self._starting = threading.Lock(), threading.Lock()
        self._child: Any = None
        self._closed = False

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def call(self, function: Callable[..., R], *arguments: object) -> R:
        with self._turn:
            with self._starting:
                if self._closed:
                    raise Cancelled
                if not self.running:
                    # -P keeps the working folder, which may hold anything, off the child's import path.
                    command = [sys.executable, "-P", "-m", __name__]
                    self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            try:
                pickle.dump((function, arguments), self._child.stdin, pickle.HIGHEST_PROTOCOL)
                self._child.stdin.flush()
                answer = pickle.load(self._child.stdout)
            except (EOFError, OSError, ValueError, pickle.UnpicklingError) as error:
                raise RuntimeError("The helper process stopped, perhaps for lack of memory.") from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        """End the child at once. A call that is under way fails, and no later one starts."""
        with self._starting:
            self._closed = True
            if self._child is not None:
                self._child.kill()
                with suppress(OSError), self._child:  # leaving it closes the pipes and waits
                    pass


_CHILD: ContextVar[ChildProcess | None] = ContextVar("aside", default=None)


@contextmanager
def use_child_process() -> Iterator[None]:
    """Within this, `call_off_gil` uses a child process."""
    token = _CHILD.set(child := ChildProcess())
    try:
        yield
    finally:
        _CHILD.reset(token)
        child.close()


def call_off_gil(function: Callable[..., R], *arguments: object) -> R:
    """Call a module-level function that keeps all other threads waiting."""
    return function(*arguments) if (child := _CHILD.get()) is None else child.call(function, *arguments)


def _serve() -> None:
    requests, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            function, arguments = pickle.load(requests)
            try:
                answer = function(*arguments)
            except Exception as error:
                answer = error
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


if __name__ == "__main__":
    _serve()
