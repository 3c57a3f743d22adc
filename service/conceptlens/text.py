"""Small pieces of wording that cards, sheets and the terminal share."""

Table = list[list[str]]
"""Rows of cells. The first row is the header."""

NOT_A_DEVICE = "Research software, not a medical device. Don't use it to diagnose or treat anyone."


def label_text(name: str, reliable: bool) -> str:
    return name if reliable else f"{name} (unreliable)"


def counted(count: int, thing: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{count:,} {thing}" if count == 1 else f"{count:,} {thing}s"
