"""The result table: CSV, Parquet or JSON Lines."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InvalidRequest
from ..explain.predictor import Predictor
from ..extras import need_extra
from ..files import as_cell
from .ledger import printable
from .outputs import sheet_path
from .task import UID_TAGS, Request, Row

Columns = dict[str, type]
Block = list[list[Any]]
"""Some rows. None is an empty cell."""


def columns_of(predictor: Predictor, request: Request) -> Columns:
    space, labels = predictor.space, predictor.labels
    value, kind = ("slot", int) if predictor.manifest.has_slots else ("activation", float)
    return {
        **dict.fromkeys(("file", "status", "reason", "predicted"), str),
        "familiar": bool,
        **dict.fromkeys(("model_version", *UID_TAGS, *request.tags), str),
        **{f"probability.{label}": float for label in labels},
        **{f"{value}.{id}": kind for id in space.ids},
        **{f"contribution.{label}.{id}": float for label in labels for id in space.ids},
        **dict.fromkeys(("warnings", "unreliable_labels"), str),
        **{f"name.{id}": str for id in space.ids},
        **{f"slot_name.{each.id}": str for each in space.concepts if each.slots},
        **{f"value.{each.id}": float for each in space.concepts if each.scale},
        **({"sheet": str} if request.sheets else {}),
    }


def to_block(predictor: Predictor, request: Request, rows: Sequence[tuple[str, Row]]) -> Block:
    labels, width = predictor.labels, len(columns_of(predictor, request))
    unreliable = "|".join(each.name for each in predictor.manifest.labels if each.unreliable)
    codes = np.array([row.code or predictor.blank["code"] for _, row in rows], np.float32)
    scores, block = predictor.score(codes), []
    concepts, names = predictor.space.concepts, predictor.names()
    titles = [names.of(each.id).marked() or each.source for each in concepts]
    for index, (name, row) in enumerate(rows):
        cells: list[Any] = [printable(name), row.status, row.reason or None, None, row.familiar]
        cells += [predictor.id.version, *(each or None for each in row.tags)]
        if row.code:
            probabilities, decisions = scores["probabilities"][index], scores["decisions"][index]
            order = np.argsort(-probabilities, kind="stable")
            cells[3] = "|".join(labels[each] for each in order if decisions[each])
            contributions = scores["contributions"][index].ravel()
            # More digits would only show rounding that differs from batch to batch.
            cells += probabilities.round(6).tolist()
            values = list(zip(concepts, predictor.space.values(codes[index]), strict=True))
            cells += [round(value, 6) for _, value in values]
            cells += contributions.astype(float).round(6).tolist()
            cells += ["|".join(row.warnings) or None, unreliable or None, *titles]
            cells += [names.of(c.id, int(slot)).marked() or None for c, slot in values if c.slots]
            cells += [float(f"{c.measured(value):.6g}") for c, value in values if c.scale]
            if request.sheets and row.status == "scored":
                cells.append(sheet_path(name).as_posix())
        block.append(cells + [None] * (width - len(cells)))
    return block


def _write_csv(path: Path, columns: Columns, blocks: Iterable[Block]) -> None:
    texts = [index for index, kind in enumerate(columns.values()) if kind is str]
    familiar = list(columns).index("familiar")

    def spreadsheet_rows() -> Iterator[list[Any]]:
        for row in (row for block in blocks for row in block):
            for index in texts:
                row[index] = row[index] and as_cell(row[index])
            row[familiar] = {True: "true", False: "false"}.get(row[familiar])
            yield row

    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(spreadsheet_rows())


def _write_json_lines(path: Path, columns: Columns, blocks: Iterable[Block]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for block in blocks:
            file.writelines(
                json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in block
            )


def _write_parquet(path: Path, columns: Columns, blocks: Iterable[Block]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {str: pa.string(), bool: pa.bool_(), int: pa.int32(), float: pa.float64()}
    schema = pa.schema({name: types[kind] for name, kind in columns.items()})
    with pq.ParquetWriter(path, schema) as writer:
        for block in blocks:
            writer.write_table(pa.table(list(map(list, zip(*block, strict=True))), schema=schema))


def writer_for(out: Path) -> Callable[[Path, Columns, Iterable[Block]], None]:
    writers = {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}
    suffix = out.suffix.lower()
    if suffix not in writers:
        raise InvalidRequest(f"{out.name} must end in {', '.join(writers)}.")
    if suffix == ".parquet":
        need_extra("parquet", "Parquet", "pyarrow")
    return writers[suffix]
