"""A CSV or TSV file as rows of text. No stray quote can swallow a row unseen."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ..errors import InvalidData

DELIMITERS = ",;\t|"

Row = tuple[int, list[str]]
"""The line on which it starts, and its cells."""

_END = "\ue000"  # a last line of our own, which only an open quote takes into a cell
_MEND = 'Remove the quote, or put the cell in quotes and write its own as "".'


def split_rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    """Raises `InvalidData` at a quote that is never closed."""
    lines = chain(io.StringIO(text, newline=""), [_END])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise InvalidData(f"{path}, line {line}: a quote is never closed. {_MEND}")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InvalidData(
            f"{path}, line {line}: a cell has over {csv.field_size_limit():,} characters, perhaps"
            f" because a quote is never closed. {_MEND}"
        ) from None


def refuse_swallowed_rows(path: Path, row: Row, delimiter: str, key: int, width: int) -> None:
    """A note may have several lines. But two ditto marks make one cell of the rows between them.

    That shows in its lines, several of which have a file's name in the column `key`.
    """
    line, cells = row
    first, *further = delimiter.join(cells).splitlines()

    def name_in(text: str) -> str | None:
        """If the line, read without regard to quotes, could be a row of its own."""
        pieces = [piece.strip(' "') for piece in text.split(delimiter)]
        name = pieces[key] if key < len(pieces) else ""
        has_a_suffix = re.search(r"\w\.[A-Za-z]\w{1,4}$", name)
        is_an_id = len(pieces) >= width and re.fullmatch(r"\S*\d\S*", name)
        return name if has_a_suffix or is_an_id else None

    # A sound row has one name, on whichever of its lines.
    names = [name for text in (first, *further) if (name := name_in(text))]
    in_the_name = key < len(cells) and len(cells[key].splitlines()) > 2
    if in_the_name or len(names) > 1:
        raise InvalidData(
            f"{path}, line {line}: a quote opens a cell that runs to line {line + len(further)},"
            f" and would swallow the rows between. {_MEND}"
        )
