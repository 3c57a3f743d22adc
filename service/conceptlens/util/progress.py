"""How long work tells of itself."""

from collections.abc import Callable
from typing import Protocol

Progress = Callable[[int, int | None], None]
"""Called with the number done, and the total if it is known."""


class Reporter(Protocol):
    def note(self, text: str) -> None: ...

    def task(self, title: str, done: int = 0) -> Progress:
        """Starts a progress bar."""
