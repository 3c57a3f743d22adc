"""The `score` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import InvalidRequest
from ..util.terminal import resumable, say, show_table
from . import options as shared

app = typer.Typer()

SOME_FAILED = 3


def _query(terms: list[str]) -> list[tuple[str, str]]:
    if not all("=" in term for term in terms):
        raise InvalidRequest("A --query is KEYWORD=VALUE, such as StudyDate=20250101-20251231.")
    return [(key, value) for key, _, value in (term.partition("=") for term in terms)]


@app.command()
def score(
    source: Annotated[str, Argument(help="A folder, a zip, a table of paths, or a DICOMweb URL.")],
    model: shared.ModelName,
    out: Annotated[Path, Option(help="The table: .csv, .parquet or .jsonl.")],
    studies: Annotated[Path | None, Option(help="A second table, with a row a study.")] = None,
    tags: Annotated[list[str] | None, Option(help="More DICOM tags: AccessionNumber,...")] = None,
    query: Annotated[list[str] | None, Option(help="For a server: KEYWORD=VALUE.")] = None,
    token_file: Annotated[Path | None, Option(help="The source server's token.")] = None,
    any_use: shared.AnyUse = False,
    sheets: Annotated[Path | None, Option(help="A folder for a sheet for each image.")] = None,
    dicom_out: shared.DicomOut = None,
    out_token_file: shared.OutTokenFile = None,
    title: shared.Title = "CONCEPTLENS",
    certificate: shared.Certificate = None,
    key: shared.PrivateKey = None,
    authority: shared.Authority = None,
    cases: shared.CaseFolder = None,
    database: shared.DatabaseUrl = None,
    review_share: shared.ReviewShare = None,
    keep_days: shared.KeepDays = None,
    keep_reviewed_days: shared.KeepReviewedDays = None,
    yes: shared.Yes = False,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Try failed files again.")] = False,
    workers: shared.Workers = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler.")] = None,
    file_seconds: shared.FileSeconds = 120,
    file_column: shared.FileColumn = None,
    encoding: shared.Encoding = None,
    as_json: shared.Json = False,
    device: shared.DeviceName = "auto",
    annotations: shared.AnnotationFolder = None,
) -> None:
    """Score a whole archive. Repeat the command to go on. The status is 3 if any file failed."""
    from ..scoring.asking import ScoreOptions, StoreOptions, score_archive

    changes = {"review_share": review_share, "keep_days": keep_days}
    changes["keep_reviewed_days"] = keep_reviewed_days
    if not cases and (database or any(each is not None for each in changes.values())):
        raise InvalidRequest("--database, --review-share and the periods for keeping need --cases.")
    options = ScoreOptions(
        tags=[name.strip() for each in tags or () for name in each.split(",") if name],
        query=_query(query or []),
        token_file=token_file,
        any_use=any_use,
        sheets=sheets,
        studies=studies,
        dicom_out=dicom_out,
        out_token_file=out_token_file,
        title=title,
        tls=shared.tls_of(certificate, key, authority),
        store=StoreOptions(cases, database, changes, shared.confirmation(yes)) if cases else None,
        retry_failed=retry_failed,
        workers=workers,
        cluster=cluster,
        file_seconds=file_seconds,
        file_column=file_column,
        encoding=encoding,
        device=device,
    )
    loaded = shared.open_model(model, "cpu", annotations)
    with resumable("here") as bars:
        summary = score_archive(loaded, source, out, options, bars)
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
        if summary.advice:
            say(summary.advice)
    raise typer.Exit(SOME_FAILED if summary.failed else 0)
