"""Output for people. Names and labels are users' text: never markup or control codes."""

import sys
from collections.abc import Callable, Sequence
from typing import Self

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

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


class Progress:
    """Bars with the time left, on stderr, one at a time."""

    def __enter__(self) -> Self:
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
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

    def task(self, title: str) -> Callable[[int, int], None]:
        for old in self._bars.task_ids:
            self._bars.remove_task(old)
        task = self._bars.add_task(title, total=None)
        if not _errors.is_terminal:
            note(f"{title}...")
        return lambda done, total: self._bars.update(task, completed=done, total=total)
