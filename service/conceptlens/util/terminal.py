"""Output for people. Names and labels are users' text: never markup or control codes."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import typer
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .progress import Progress

_errors = Console(stderr=True, soft_wrap=True)


def plain(text: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def say(text: str) -> None:
    print(plain(text))


def note(text: str) -> None:
    _errors.print(Text(plain(text)))


def fail(text: str) -> None:
    note(f"error: {text}")


def show_table(rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in rows[0]:
        table.add_column(Text(plain(name)), overflow="fold")
    for row in rows[1:]:
        table.add_row(*(Text(plain(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table, "")


class _Rate(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.speed:,.1f}/s" if task.speed else "")


class Bars:
    """A `Reporter` that draws bars with the time left, on stderr, one at a time."""

    def __enter__(self) -> Self:
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            _Rate(),
            progress.TimeRemainingColumn(),
            console=_errors,
            transient=True,
            disable=not _errors.is_terminal,
            refresh_per_second=2,
            speed_estimate_period=120,
        )
        self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if _errors.is_terminal:
            self._bars.stop()

    def note(self, text: str) -> None:
        note(text)

    def task(self, title: str, done: int = 0) -> Progress:
        """Into a log, it writes a line every minute."""
        for old in self._bars.task_ids:
            self._bars.remove_task(old)
        id, logged = self._bars.add_task(title, total=None, completed=done), time.monotonic()
        if not _errors.is_terminal:
            note(f"{title}...")

        def advance(done: int, total: int | None) -> None:
            nonlocal logged
            self._bars.update(id, completed=done, total=total)
            if not _errors.is_terminal and time.monotonic() - logged > 60:
                task, logged = self._bars.tasks[-1], time.monotonic()
                left = (
                    f" of {total:,}, {(task.time_remaining or 0) / 60:.0f} min left"
                    if total
                    else ""
                )
                note(f"{title}: {done:,}{left}, {task.speed or 0:,.1f}/s")

        return advance


@contextmanager
def resumable(point: str) -> Iterator[Bars]:
    """For work that goes on from `point` after Ctrl-C."""
    try:
        with Bars() as bars:
            yield bars
    except KeyboardInterrupt:
        note(f"Stopped. Repeat the command to go on from {point}.")
        raise typer.Exit(130) from None
