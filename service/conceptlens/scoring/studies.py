"""The table with a row for each study, from the rows of its files."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from ..dicom import UID_TAGS
from .records import FileResult
from .tables import Block, ColumnTypes, ResultTable

Row = dict[str, Any]

_STUDY = UID_TAGS[0]
_BLOCK = 2000


def _labels(rows: Sequence[Row], column: str) -> list[str]:
    """Each once, the most probable first."""
    found = {label for row in rows for label in row[column].split("|") if label}
    return sorted(found, key=lambda name: (-_highest(rows, f"probability.{name}"), name))


def _highest(rows: Sequence[Row], column: str) -> Any:
    return max((row[column] for row in rows), default=None)


def _study_row(files: Sequence[Row], tags: Sequence[str], scores: Sequence[str]) -> list[Any]:
    """A label is a study's finding if it is one of any assessed image."""
    assessed = [row for row in files if row["status"] == "scored" and row["assessed"]]
    findings = _labels(assessed, "findings")
    uncertain = [name for name in _labels(assessed, "uncertain") if name not in findings]
    by_importance = [f"probability.{name}" for name in findings + uncertain] or scores
    leading = max(assessed, key=lambda row: [row[each] for each in by_importance], default={})
    return [
        *(next((row[tag] for row in [*assessed, *files] if row[tag]), None) for tag in tags),
        len(files),
        len(assessed),
        sum(row["status"] == "failed" for row in files),
        bool(assessed),
        "|".join(findings) if assessed else None,
        "|".join(uncertain) if assessed else None,
        leading.get("explanation"),
        leading.get("file"),
        files[0]["model_version"],
        *(_highest(assessed, column) for column in scores),
    ]


def study_table(
    table: ResultTable, files: Iterable[Sequence[tuple[str, FileResult]]]
) -> tuple[ColumnTypes, Iterator[Block]]:
    """The columns and the rows. `files` come study by study; those without one are left out."""
    tags = [_STUDY, *table.request.tags]
    scores = [name for name in table.columns if name.startswith(("probability.", "any_finding"))]
    columns: ColumnTypes = {
        **dict.fromkeys(tags, str),
        **dict.fromkeys(("files", "assessed_files", "failed_files"), int),
        "assessed": bool,
        **dict.fromkeys(("findings", "uncertain", "explanation", "file", "model_version"), str),
        **dict.fromkeys(scores, float),
    }
    cells = (row for some in files for row in table.block(some))
    rows = (dict(zip(table.columns, row, strict=True)) for row in cells)
    by_study = groupby(rows, key=lambda row: row[_STUDY])
    studies = (_study_row(list(own), tags, scores) for study, own in by_study if study)
    return columns, iter(lambda: list(islice(studies, _BLOCK)), [])
