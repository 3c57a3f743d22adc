"""The `score` command."""

import os
import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
from typer import Argument, Option

from ..cores import usable_cores
from ..dicom import UID_TAGS
from ..errors import InvalidRequest
from ..extras import need_extra
from .options import AnnotationFolder, DeviceName, Encoding, FileColumn, Json, ModelName, open_model
from .terminal import resumable, say, show_table

app = typer.Typer()

SOME_FAILED = 3


def _place(text: str) -> str:
    from ..scoring.sources import is_url

    if not is_url(text):
        if re.match(r"[a-z][a-z0-9+.-]+://", text, re.IGNORECASE):
            raise InvalidRequest(
                f"{text.partition(':')[0]}:// isn't supported. Give a folder, or a DICOMweb URL."
            )
        return os.path.abspath(text)
    if "@" in urlsplit(text).netloc or "?" in text:
        raise InvalidRequest("Give the server's base URL alone; use --query and --token-file.")
    need_extra("pacs", "A DICOMweb URL", "dicomweb_client")
    return text.rstrip("/")


def _keywords(names: list[str]) -> list[str]:
    from pydicom.datadict import dictionary_VR, keyword_dict

    known = {keyword.lower(): keyword for keyword in keyword_dict if keyword}
    for name in names:
        if name.lower() not in known:
            raise InvalidRequest(f"{name!r} isn't a DICOM keyword, such as AccessionNumber.")
        if {"SQ", "OB", "OW", "OF", "OD", "UN"} & set(dictionary_VR(known[name.lower()]).split()):
            raise InvalidRequest(f"{name} isn't text or a number, so it doesn't fit a table.")
    return [known[name.lower()] for name in names]


def _query(terms: list[str]) -> dict[str, str]:
    if not all("=" in term for term in terms):
        raise InvalidRequest("A --query is KEYWORD=VALUE, such as StudyDate=20250101-20251231.")
    pairs = [term.split("=", 1) for term in terms]
    query = dict(zip(_keywords([key for key, _ in pairs]), (v for _, v in pairs), strict=True))
    if len(query) < len(pairs):
        raise InvalidRequest("Each keyword may be in only one --query.")
    return query


def _token(file: Path | None, variable: str) -> str | None:
    from ..textfiles import read_text

    return (read_text(file).content if file else os.environ.get(variable, "")).strip() or None


@app.command()
def score(
    source: Annotated[str, Argument(help="A folder, a zip, a table of paths, or a DICOMweb URL.")],
    model: ModelName,
    out: Annotated[Path, Option(help="The table: .csv, .parquet or .jsonl.")],
    tags: Annotated[list[str] | None, Option(help="More DICOM tags: AccessionNumber,...")] = None,
    query: Annotated[list[str] | None, Option(help="For a server: KEYWORD=VALUE.")] = None,
    token_file: Annotated[Path | None, Option(help="The source server's bearer token.")] = None,
    any_use: Annotated[
        bool, Option("--any-use", help="Also score files whose tags contradict the model's use.")
    ] = False,
    sheets: Annotated[Path | None, Option(help="A folder for a sheet for each image.")] = None,
    dicom_out: Annotated[
        str | None, Option(help="A folder or a DICOMweb URL for reports and captures.")
    ] = None,
    out_token_file: Annotated[Path | None, Option(help="That server's, if it is another.")] = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Try failed files again.")] = False,
    workers: Annotated[int | None, Option(min=1, help="Default: one for each core.")] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler.")] = None,
    file_seconds: Annotated[float, Option(min=0.1, help="The limit for decoding a file.")] = 120,
    file_column: FileColumn = None,
    encoding: Encoding = None,
    as_json: Json = False,
    device: DeviceName = "auto",
    annotations: AnnotationFolder = None,
) -> None:
    """Score a whole archive. Repeat the command to go on. The status is 3 if any file failed."""
    from ..scoring.job import run_job
    from ..scoring.records import Job, Request

    loaded = open_model(model, "cpu" if cluster or device == "auto" else device, annotations)
    if dicom_out:
        need_extra("pacs", "--dicom-out", "highdicom")
        loaded.classifier.need_labels()
    named = _keywords([name.strip() for each in tags or () for name in each.split(",") if name])
    request = Request(
        source=_place(source),
        query=_query(query or []),
        file_column=file_column,
        encoding=encoding,
        model_version=loaded.id.version,
        tags=tuple(name for name in dict.fromkeys(named) if name not in UID_TAGS),
        any_use=any_use,
        sheets=str(sheets.absolute()) if sheets else None,
        dicom_out=_place(dicom_out) if dicom_out else None,
    )
    token = _token(token_file, "CONCEPTLENS_TOKEN")
    same_server = request.dicom_out == request.source  # a token goes to no other
    job = Job(
        request=request,
        bundle=str(loaded.folder),
        annotations=str(annotations.absolute()) if annotations else None,
        device=device,
        token=token,
        out_token=_token(out_token_file, "CONCEPTLENS_OUT_TOKEN")
        or (token if same_server else None),
        file_seconds=file_seconds,
    )
    workers = workers or usable_cores()
    with resumable("here") as bars:
        summary = run_job(job, loaded, out, workers, cluster, retry_failed, bars)
    if as_json:
        print(summary.model_dump_json())
    else:
        say(
            f"{summary.files:,} files: {summary.scored:,} scored ({summary.unfamiliar:,} of them"
            f" unfamiliar), {summary.skipped:,} skipped, {summary.failed:,} failed."
            f" Wrote {out} after {summary.seconds:.0f} s."
        )
        if summary.reasons:
            rows = [[f"{each.files:,}", each.status, each.reason] for each in summary.reasons]
            show_table([["Files", "Status", "Reason"], *rows])
    raise typer.Exit(SOME_FAILED if summary.failed else 0)
