"""The commands that take studies as they arrive, and look after the case store."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import InvalidRequest
from ..util.extras import need_extra
from ..util.terminal import note, say, show_table
from ..util.text import counted
from . import options as shared

app = typer.Typer()
cases_app = typer.Typer(help="Look after a case store.", no_args_is_help=True)
app.add_typer(cases_app, name="cases")

Store = Annotated[Path, Argument(help="The store's folder.")]


@app.command()
def listen(
    model: shared.ModelName,
    cases: Annotated[Path, Option(metavar="STORE", help="A folder that keeps the cases.")],
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None, Option(min=1, max=65535, help="Default: 11112; with --watch, none.")
    ] = None,
    title: shared.Title = "CONCEPTLENS",
    allow: Annotated[
        list[str] | None, Option(metavar="AE", help="A sender's title. Needed beyond loopback.")
    ] = None,
    watch: Annotated[Path | None, Option(help="A folder whose new files are taken.")] = None,
    dicom_out: shared.DicomOut = None,
    out_token_file: shared.OutTokenFile = None,
    settle: Annotated[
        float, Option(min=0, help="Seconds without a new image, until a study is reported.")
    ] = 30,
    certificate: shared.Certificate = None,
    key: shared.PrivateKey = None,
    authority: shared.Authority = None,
    database: shared.DatabaseUrl = None,
    review_share: shared.ReviewShare = None,
    keep_days: shared.KeepDays = None,
    keep_reviewed_days: shared.KeepReviewedDays = None,
    yes: shared.Yes = False,
    least_free: Annotated[
        float, Option(min=0, help="GiB. With less on the store's disk, images are turned away.")
    ] = 1,
    metrics_port: Annotated[int | None, Option(min=1, max=65535, help="For /metrics.")] = None,
    any_use: shared.AnyUse = False,
    workers: shared.Workers = None,
    file_seconds: shared.FileSeconds = 120,
    device: shared.DeviceName = "auto",
    annotations: shared.AnnotationFolder = None,
) -> None:
    """Be a DICOM node, or watch a folder: score what arrives, and send a result for each study."""
    need_extra("pacs", "listen", "highdicom", "pynetdicom", "requests")
    from ..dicom.credentials import Sender
    from ..listener.running import Listening, run_listener
    from ..scoring.asking import StoreOptions, credentials_from, target_place

    credentials = credentials_from(out_token_file, "CONCEPTLENS_OUT_TOKEN")
    tls = shared.tls_of(certificate, key, authority)
    changes = {"review_share": review_share, "keep_days": keep_days}
    changes["keep_reviewed_days"] = keep_reviewed_days
    settings = Listening(
        store=StoreOptions(cases, database, changes, shared.confirmation(yes)),
        host=host,
        port=port or (None if watch else 11112),
        allowed=allow or [],
        watch=watch,
        target=target_place(dicom_out) if dicom_out else None,
        sender=Sender(credentials=credentials, title=title, tls=tls),
        settle=settle,
        least_free=round(least_free * 2**30),
        metrics_port=metrics_port,
        any_use=any_use,
        workers=workers,
        file_seconds=file_seconds,
        device=device,
    )
    run_listener(shared.open_model(model, "cpu", annotations), settings)


@cases_app.command()
def export(
    store: Store,
    out: Annotated[Path, Option(help="The label table to write, as CSV.")],
    database: shared.DatabaseUrl = None,
) -> None:
    """Write the verdicts as a label table, with their sampling weights."""
    from ..labels.reviewed import WEIGHT, read_reviewed, write_reviewed

    if out.exists():
        raise InvalidRequest(f"{out} already exists. Choose a new file.")
    dataset = read_reviewed(store, database, weighted=False)
    write_reviewed(out, dataset)
    for text in dataset.notes:
        note(text)
    advice = f" Give it with --weight-column '{WEIGHT}'." if dataset.weight_column else ""
    note(f"Wrote {len(dataset.files):,} labelled images to {out}.{advice}")


@cases_app.command()
def show(store: Store, database: shared.DatabaseUrl = None) -> None:
    """Count the cases, list what has failed, and name the stations whose codes the metrics use."""
    from ..cases.opening import open_store
    from ..cases.worklist import Query

    with closing(open_store(store, database)) as opened:
        say(opened.in_words())
        counts = {
            "Cases": Query(),
            "Open": Query(state="open"),
            "Open, and drawn for review": Query(state="open", drawn=True),
            "Agreed": Query(state="agreed"),
            "Corrected": Query(state="corrected"),
            "Can't be judged": Query(state="undecided"),
            "Not assessed": Query(answer="unassessed"),
            "Failed": Query(answer="failed", state="unscored"),
            "Replaced by a correction": Query(state="replaced"),
        }
        rows = [[name, f"{opened.page(query).total:,}"] for name, query in counts.items()]
        info = opened.info()
        rows.append(["Images waiting to be scored", f"{info.waiting_images:,}"])
        show_table([["What", "Count"], *rows, ["Failed reports", f"{info.failed_reports:,}"]])
        failed = opened.page(Query(answer="failed", state="unscored", limit=10)).cases
        if failed:
            rows = [[str(each.id), each.name, each.why_not or ""] for each in failed]
            show_table([["Failed case", "Name", "Reason"], *rows])
        if info.failed_reports:
            rows = [[str(e.case or ""), e.name or "", e.problem] for e in info.first_failed_reports]
            show_table([["Failed report of case", "Name", "Reason"], *rows])
        stations = [[opened.folder.station_code(name), name] for name in opened.stations()]
        if stations:
            show_table([["Code", "Station"], *stations])


@cases_app.command()
def delete(
    store: Store,
    case: Annotated[int | None, Option(min=1, max=2**62, help="One case, by its id.")] = None,
    patient: Annotated[str | None, Option(help="All of this Patient ID.")] = None,
    name: Annotated[str | None, Option(help="All with this accession number or name.")] = None,
    expired: Annotated[bool, Option("--expired", help="All that are past their time.")] = False,
    failed: Annotated[bool, Option("--failed", help="All that failed, with their files.")] = False,
    database: shared.DatabaseUrl = None,
) -> None:
    """Delete cases for good, with their images and verdicts."""
    from ..cases import deleting
    from ..cases.opening import open_store
    from ..images import silence_decoders

    if sum(map(bool, (case, patient and patient.strip(), name, expired, failed))) != 1:
        raise InvalidRequest("Give one of --case, --patient, --name, --expired and --failed.")
    silence_decoders()
    with closing(open_store(store, database)) as opened:
        if case:
            deleting.delete_case(opened, case, rewrite=True)
            deleted = deleting.Deleted(cases=1)
        elif patient:
            deleted = deleting.delete_patient(opened, patient)
        elif name:
            deleted = deleting.delete_named(opened, name)
        else:
            deleted = (deleting.delete_failed if failed else deleting.delete_expired)(opened)
    waiting = f", and {counted(deleted.files, 'file')} from the inbox" if deleted.files else ""
    say(f"Deleted {counted(deleted.cases, 'case')}{waiting}.")
    for file in deleted.unreadable:
        note(f"Left, because its Patient ID can't be read: {file}")
