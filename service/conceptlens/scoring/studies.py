"""The table with a row for each study, from the rows of its files."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from ..dicom import UID_TAGS
from ..pipeline.records import OWN_RESULT, FileResult
from ..runtime.study import ImageAnswer, summarise_study
from .tables import Block, ColumnTypes, ResultTable

Row = dict[str, Any]

_STUDY = UID_TAGS[0]
_BLOCK = 2000


def _answer(row: Row) -> ImageAnswer:
    if not row["assessed"]:
        return ImageAnswer("failed" if row["status"] == "failed" else "not_assessed")
    findings, uncertain = (
        {name: row[f"probability.{name}"] for name in row[column].split("|") if name}
        for column in ("findings", "uncertain")
    )
    return ImageAnswer("assessed", row["answer"], findings, uncertain)


def _highest(rows: Sequence[Row], column: str) -> Any:
    return max((row[column] for row in rows), default=None)


def _study_row(files: Sequence[Row], tags: Sequence[str], scores: Sequence[str]) -> list[Any]:
    answers = [_answer(row) for row in files]
    answer = summarise_study(answers)
    assessed = [row for row in files if row["assessed"]]
    leading = {} if answer.leading is None else files[answer.leading]
    return [
        *(next((row[tag] for row in [*assessed, *files] if row[tag]), None) for tag in tags),
        len(files),
        len(assessed),
        sum(each.status == "failed" for each in answers),
        bool(assessed),
        "|".join(answer.findings) if assessed else None,
        "|".join(answer.uncertain) if assessed else None,
        leading.get("explanation"),
        leading.get("file"),
        files[0]["model_version"],
        *(_highest(assessed, column) for column in scores),
        answer.text,
    ]


def study_table(
    table: ResultTable, files: Iterable[Sequence[tuple[str, FileResult]]]
) -> tuple[ColumnTypes, Iterator[Block]]:
    """The columns and the rows. `files` come study by study, and then patient by patient."""
    tags = [_STUDY, *table.request.tags]
    scores = [name for name in table.columns if name.startswith(("probability.", "any_finding"))]
    columns: ColumnTypes = {
        **dict.fromkeys(tags, str),
        **dict.fromkeys(("files", "assessed_files", "failed_files"), int),
        "assessed": bool,
        **dict.fromkeys(("findings", "uncertain", "explanation", "file", "model_version"), str),
        **dict.fromkeys(scores, float),
        "answer": str,
    }
    rows = (
        dict(zip(table.columns, cells, strict=True), patient=result.patient)
        for some in files
        for (_, result), cells in zip(some, table.block(some), strict=True)
        if result.tags and result.tags[0] and result.reason != OWN_RESULT
    )
    by_study = groupby(rows, key=lambda row: (row[_STUDY], row["patient"]))
    studies = (_study_row(list(own), tags, scores) for _, own in by_study)
    return columns, iter(lambda: list(islice(studies, _BLOCK)), [])
