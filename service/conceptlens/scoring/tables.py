"""The result table: CSV, Parquet or JSON Lines."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..dicom import UID_TAGS
from ..errors import InvalidRequest
from ..pipeline.outputs import sheet_path
from ..pipeline.records import FileResult, Request, status_of
from ..runtime.assessment import HEADLINES
from ..runtime.classifier import Classification
from ..runtime.intended_use import OUTSIDE_INTENDED_USE
from ..runtime.model import Model
from ..runtime.results import Notice
from ..util.extras import need_extra
from ..util.files import as_cell
from ..util.text import printable

ColumnTypes = dict[str, type]
Block = list[list[Any]]
"""Some rows. None is an empty cell."""

_DIGITS = 6  # more would only show rounding that differs from batch to batch
_AGAINST_USE = "The file's tags contradict the model's intended use."


def _about_use(result: FileResult) -> list[Notice]:
    """A job of format 1 kept only that the tags contradict the intended use, and not how."""
    if OUTSIDE_INTENDED_USE not in result.warnings:
        return []
    return [Notice(code=OUTSIDE_INTENDED_USE, message=result.against_use or _AGAINST_USE)]


class ResultTable:
    """Turns a job's stored results into rows, under the concepts' present names."""

    def __init__(self, model: Model, request: Request) -> None:
        self._model = model
        self.request = request
        concepts = model.concepts
        labels = model.classifier.labels
        names = model.names.read()
        self._annotations = names
        self._names = [concepts.marked_name(concept, names) for concept in concepts.concepts]
        self._further = concepts.table_columns(names)
        self._unreliable = "|".join(each.name for each in model.manifest.labels if each.unreliable)
        self._sound = {each.name for each in model.manifest.labels if not each.unreliable}
        value_name, value_type = concepts.value_column
        self.columns: ColumnTypes = {
            **dict.fromkeys(("file", "status", "reason", "predicted"), str),
            "familiar": bool,
            **dict.fromkeys(("model_version", *UID_TAGS, *request.tags), str),
            **{f"probability.{label}": float for label in labels},
            **{f"{value_name}.{id}": value_type for id in concepts.ids},
            **{f"contribution.{label}.{id}": float for label in labels for id in concepts.ids},
            **dict.fromkeys(("warnings", "unreliable_labels"), str),
            **{f"name.{id}": str for id in concepts.ids},
            **{column.name: column.type for column in self._further},
        }
        if request.sheets:
            self.columns["sheet"] = str
        self.columns |= {"assessed": bool, "findings": str, "explanation": str, "uncertain": str}
        if model.manifest.task == "multilabel":
            self.columns["any_finding"] = float
        self.columns |= {"not_assessed": str, "answer": str}

    def block(self, files: Sequence[tuple[str, FileResult]]) -> Block:
        """A row for each named file."""
        no_code = (0.0,) * self._model.concepts.inputs
        codes = np.array([result.code or no_code for _, result in files], np.float32)
        classification = self._model.classifier.classify(codes)
        rows = []
        for row, (name, result) in enumerate(files):
            about_the_file = [printable(name), result.status, result.reason or None]
            identity = [result.familiar, self._model.id.version, *(t or None for t in result.tags)]
            if not result.code:
                cells: list[Any] = [*about_the_file, None, *identity]
                blanks = [None] * (len(self.columns) - len(cells) - 1)
                rows.append([*cells, *blanks, HEADLINES[status_of(result)]])
                continue
            values = self._model.concepts.values(codes[row])
            assessment, _, reason = self._model.judge(
                classification,
                row,
                values,
                bool(result.familiar),
                _about_use(result),
                self._annotations,
            )
            predicted = self._model.classifier.predicted(classification, row)
            predicted = [name for name in predicted if assessment.assessed and name in self._sound]
            cells = [*about_the_file, "|".join(predicted), *identity]
            cells += self._scored_cells(result, values, classification, row)
            if self.request.sheets:
                cells.append(sheet_path(name).as_posix() if result.status == "scored" else None)
            cells += [assessment.assessed, "|".join(assessment.findings), reason]
            cells.append("|".join(assessment.uncertain))
            if (score := self._model.classifier.any_finding(classification, row)) is not None:
                cells.append(round(score, _DIGITS))
            rows.append([*cells, "|".join(assessment.not_assessed), assessment.headline])
        return rows

    def _scored_cells(
        self, result: FileResult, values: list[float], classification: Classification, row: int
    ) -> list[Any]:
        return [
            *classification.probabilities[row].round(_DIGITS).tolist(),
            *(round(value, _DIGITS) for value in values),
            *classification.contributions[row].ravel().astype(float).round(_DIGITS).tolist(),
            "|".join(result.warnings) or None,
            self._unreliable or None,
            *self._names,
            *(column.cell(values[column.concept]) for column in self._further),
        ]


def _write_csv(path: Path, columns: ColumnTypes, blocks: Iterable[Block]) -> None:
    texts = [index for index, kind in enumerate(columns.values()) if kind is str]
    flags = [index for index, kind in enumerate(columns.values()) if kind is bool]

    def spreadsheet_rows() -> Iterator[list[Any]]:
        for row in (row for block in blocks for row in block):
            for index in texts:
                row[index] = row[index] and as_cell(row[index])
            for index in flags:
                row[index] = {True: "true", False: "false"}.get(row[index])
            yield row

    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(spreadsheet_rows())


def _write_json_lines(path: Path, columns: ColumnTypes, blocks: Iterable[Block]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for block in blocks:
            file.writelines(
                json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in block
            )


def _write_parquet(path: Path, columns: ColumnTypes, blocks: Iterable[Block]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {str: pa.string(), bool: pa.bool_(), int: pa.int32(), float: pa.float64()}
    schema = pa.schema({name: types[kind] for name, kind in columns.items()})
    with pq.ParquetWriter(path, schema) as writer:
        for block in blocks:
            writer.write_table(pa.table(list(map(list, zip(*block, strict=True))), schema=schema))


def writer_for(out: Path) -> Callable[[Path, ColumnTypes, Iterable[Block]], None]:
    writers = {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}
    suffix = out.suffix.lower()
    if suffix not in writers:
        raise InvalidRequest(f"{out.name} must end in {', '.join(writers)}.")
    if suffix == ".parquet":
        need_extra("parquet", "Parquet", "pyarrow")
    return writers[suffix]
