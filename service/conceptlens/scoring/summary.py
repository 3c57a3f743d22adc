"""What a scoring job tells its caller."""

from ..util.schema import Result


class Reason(Result):
    status: str
    reason: str
    files: int


class Summary(Result):
    files: int
    scored: int
    skipped: int
    failed: int
    unfamiliar: int
    """Of the scored."""
    seconds: float
    """Of this run of the command."""
    reasons: list[Reason]
    """The commonest."""
    advice: str | None = None
    """If most images are unfamiliar: how they differ from the model's own, and what to do."""
