"""What the commands print. Results go to standard output; progress, warnings and errors to standard error."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from levelcrf.core.parallel import Progress

LOG_SECONDS = 2  # between progress lines, where there is no terminal to draw a bar on


def say(message: str) -> None:
    Console().print(_text(message), soft_wrap=True)


def warn(messages: Iterable[str]) -> None:
    """Show each warning once."""
    for message in dict.fromkeys(messages):
        Console(stderr=True).print(_text(f"Warning: {message}", "yellow"), soft_wrap=True)


def show_notes(notes: Iterable[str]) -> None:
    """Show what the reader assumed. Notes that end alike share a line, so that they do not bury the warnings."""
    alike: dict[str, list[str]] = {}
    for note in notes:
        alike.setdefault(note[-30:], []).append(note)
    warn(first + (f" The same goes for {len(rest)} more." if rest else "") for first, *rest in alike.values())


def fail(messages: Iterable[str]) -> NoReturn:
    for message in messages:
        Console(stderr=True).print(_text(f"Error: {message}", "red"), soft_wrap=True)
    sys.exit(1)


def show_table(rows: Sequence[Mapping[str, Any]]) -> None:
    table = Table(box=None)
    for heading in rows[0]:
        table.add_column(_text(heading), overflow="fold")
    for row in rows:
        table.add_row(*(_text(str(value)) for value in row.values()))
    Console().print(table)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, and a line now and then in a log."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Bar(*columns, console=console, transient=True)
    task, logged = bar.add_task("Starting", total=1), -float(LOG_SECONDS)

    def log(done: float, message: str) -> None:
        nonlocal logged
        if time.monotonic() - logged >= LOG_SECONDS:
            logged = time.monotonic()
            console.print(_text(f"{done:4.0%} {message}"), soft_wrap=True)

    if console.is_terminal:
        with bar:
            yield lambda done, message: bar.update(task, completed=done, description=_text(message).plain)
    else:
        yield log


def _text(message: str, style: str = "") -> Text:
    """A file's name is never markup, and a control character in it never reaches the terminal."""
    return Text("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in message), style)
