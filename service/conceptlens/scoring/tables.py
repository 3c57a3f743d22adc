"""The result table: CSV, Parquet or JSON Lines."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..concepts.names import Annotation
from ..concepts.results import ConceptInfo
from ..dicom import UID_TAGS
from ..errors import InvalidRequest
from ..pipeline.outputs import sheet_path
from ..pipeline.records import FileResult, Request, status_of
from ..runtime.assessment import FROM_THE_CODE, HEADLINES
from ..runtime.describing import describe_concepts
from ..runtime.intended_use import OUTSIDE_INTENDED_USE
from ..runtime.model import Model
from ..runtime.results import Notice, Prediction
from ..util.extras import need_extra
from ..util.files import as_cell
from ..util.text import printable, significant

ColumnTypes = dict[str, type]
Block = list[list[Any]]
"""Some rows. None is an empty cell."""

_DIGITS = 6  # more would only show rounding that differs from batch to batch
_CONCEPT_FIELDS = ("activation", "value", "share", "slot", "slot_name")
_AGAINST_USE = "The file's tags contradict the model's intended use."


def _about_use(result: FileResult) -> list[Notice]:
    """Return the notices about a file's tags. A table shows only the words of a contradiction."""
    words = result.against_use or _AGAINST_USE  # a job of format 1 didn't keep them
    return [
        Notice(code=code, message=words if code == OUTSIDE_INTENDED_USE else "")
        for code in result.warnings
        if code and code not in FROM_THE_CODE
    ]


def _concept_columns(concept: ConceptInfo) -> ColumnTypes:
    """Return the fields of a concept's result that get a column, each with its type."""
    if concept.slots:
        return {"slot": int, "slot_name": str}
    if concept.values:
        return {"activation": float, "value": str}
    further = {"value": concept.scale, "share": concept.share_offset}
    return {"activation": float, **{name: float for name, applies in further.items() if applies}}


class ResultTable:
    """Turns a job's stored results into rows, under the concepts' present names."""

    def __init__(self, model: Model, request: Request) -> None:
        self._model = model
        self.request = request
        labels, ids, names = model.classifier.labels, model.concepts.ids, model.names.read()
        self._names = [concept.marked_name(names) for concept in model.concepts]
        self._unreliable = "|".join(each.name for each in model.manifest.labels if each.unreliable)
        self._sound = {each.name for each in model.manifest.labels if not each.unreliable}
        by_concept = map(_concept_columns, describe_concepts(model.manifest, names))
        fields = [(name, n, kind) for n, own in enumerate(by_concept) for name, kind in own.items()]
        self._fields = sorted(fields, key=lambda field: _CONCEPT_FIELDS.index(field[0]))
        self.columns: ColumnTypes = {
            **dict.fromkeys(("file", "status", "reason", "answer", "predicted"), str),
            **dict.fromkeys(("familiar", "assessed"), bool),
            **dict.fromkeys(("findings", "uncertain", "not_assessed", "explanation"), str),
            **({"any_finding": float} if model.manifest.task == "multilabel" else {}),
            **({"check_first": str} if model.concepts.vocabulary else {}),
            **dict.fromkeys(("warnings", "unreliable_labels"), str),
            **({"sheet": str} if request.sheets else {}),
            **dict.fromkeys(("model_version", *UID_TAGS, *request.tags), str),
            **{f"probability.{label}": float for label in labels},
            **{f"contribution.{label}.{id}": float for label in labels for id in ids},
            **{f"name.{id}": str for id in ids},
            **{f"{name}.{ids[index]}": kind for name, index, kind in self._fields},
        }
        self._first_tag = list(self.columns).index("model_version")

    def block(self, files: Sequence[tuple[str, FileResult]]) -> Block:
        """Return a row for each named file."""
        scored = [result for _, result in files if result.code]
        predictions: Iterator[Prediction] = iter(())
        if scored:
            codes = np.array([result.code for result in scored], np.float32)
            familiar = [bool(result.familiar) for result in scored]
            predictions = iter(self._model.assemble(codes, familiar, list(map(_about_use, scored))))
        rows = []
        for name, result in files:
            row: list[Any] = [printable(name), result.status, result.reason or None]
            tags = [self._model.id.version, *(tag or None for tag in result.tags)]
            if result.code:
                prediction = next(predictions)
                row += self._answer_cells(prediction)
                if self.request.sheets:
                    row.append(sheet_path(name).as_posix() if result.status == "scored" else None)
                rows.append(row + tags + self._number_cells(prediction))
            else:
                row += [HEADLINES[status_of(result)], *[None] * (self._first_tag - 4), *tags]
                rows.append(row + [None] * (len(self.columns) - len(row)))
        return rows

    def _answer_cells(self, prediction: Prediction) -> list[Any]:
        assessment, score = prediction.assessment, prediction.any_finding
        predicted = [e for e in prediction.predicted if assessment.assessed and e in self._sound]
        return [
            assessment.headline,
            "|".join(predicted),
            prediction.familiar,
            assessment.assessed,
            *map("|".join, (assessment.findings, assessment.uncertain, assessment.not_assessed)),
            prediction.reason,
            *([] if score is None else [round(score, _DIGITS)]),
            *(["|".join(prediction.check_first)] if prediction.check_first else []),
            "|".join(dict.fromkeys(each.code for each in prediction.warnings)) or None,
            self._unreliable or None,
        ]

    def _number_cells(self, prediction: Prediction) -> list[Any]:
        by_name = {label.name: label for label in prediction.labels}
        labels = [by_name[name] for name in self._model.classifier.labels]
        numbers = [label.probability for label in labels]
        for label in labels:
            numbers += label.contributions.values()
        cells = [*np.round(numbers, _DIGITS).tolist(), *self._names]
        for name, index, kind in self._fields:
            cell = getattr(concept := prediction.concepts[index], name)
            if concept.reliable is False:  # its usual value would pass for a reading
                cell = None
            elif kind is float:
                cell = significant(cell, _DIGITS) if name == "value" else round(cell, _DIGITS)
            elif name == "slot_name":
                cell = (
                    Annotation(name=cell, model_labelled=bool(concept.slot_model_labelled)).marked()
                    or None
                )
            cells.append(cell)
        return cells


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
