"""Small pieces of wording that cards, sheets and the terminal share."""

import html

Table = list[list[str]]
"""Rows of cells. The first row is the header."""

NOT_A_DEVICE = "Research software, not a medical device. Don't use it to diagnose or treat anyone."


def label_text(name: str, reliable: bool) -> str:
    return name if reliable else f"{name} (unreliable)"


def counted(count: int, thing: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{count:,} {thing}" if count == 1 else f"{count:,} {thing}s"


def as_html(*blocks: str | Table) -> str:
    """Paragraphs and tables, for a notebook. Users' text stays text."""
    parts = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(f"<p>{html.escape(block)}</p>")
            continue
        rows = []
        for number, row in enumerate(block):
            tag = "td" if number else "th"
            rows.append("".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row))
        parts.append(f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def printable(text: str) -> str:
    """Return a file's name with the bytes that aren't UTF-8 written as \\xe9 and the like."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def significant(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")
