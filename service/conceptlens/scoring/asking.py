"""From what a user gave to a job. The command and the Python function both come here."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from pydicom.datadict import dictionary_VR, keyword_dict

from ..choices import Device
from ..dicom import UID_TAGS
from ..dicom.credentials import Credentials, Sender, Tls
from ..errors import DeviceUnavailable, InvalidRequest
from ..pipeline.records import WorkerSpec
from ..pipeline.sources import is_url
from ..runtime.model import Model
from ..runtime.reference import warm_and_check
from ..runtime.sessions import why_no_cuda
from ..util.extras import need_extra
from ..util.machine import usable_cores
from ..util.progress import Reporter
from ..util.textfiles import read_text
from .job import Summary, run_job

if TYPE_CHECKING:
    from ..cases.opening import StorePlan


def source_place(text: str) -> str:
    if not is_url(text):
        if re.match(r"[a-z][a-z0-9+.-]+://", text, re.IGNORECASE):
            raise InvalidRequest(
                f"{text.partition(':')[0]}:// isn't supported. Give a folder, or a DICOMweb URL."
            )
        return os.path.abspath(text)
    if "@" in urlsplit(text).netloc or "?" in text:
        raise InvalidRequest("Give the server's base URL alone; use --query and --token-file.")
    need_extra("pacs", "A DICOMweb URL", "requests")
    return text.rstrip("/")


def target_place(text: str) -> str:
    need_extra("pacs", "--dicom-out", "highdicom", "pynetdicom", "requests")
    if text.lower().startswith(("dicom://", "dicoms://")):
        from ..dicom.dimse import Address

        Address.parse(text)
        return text
    return source_place(text)


def credentials_from(file: Path | None, variable: str) -> Credentials | None:
    secret = (read_text(file).content if file else os.environ.get(variable, "")).strip()
    if not secret:
        return None
    credentials = Credentials(secret=secret, file=str(file.absolute()) if file else None)
    credentials.header()  # refused now, if it is malformed
    return credentials


def _keywords(names: Iterable[str]) -> list[str]:
    known = {keyword.lower(): keyword for keyword in keyword_dict if keyword}
    keywords = []
    for name in names:
        if name.lower() not in known:
            raise InvalidRequest(f"{name!r} isn't a DICOM keyword, such as AccessionNumber.")
        if {"SQ", "OB", "OW", "OF", "OD", "UN"} & set(dictionary_VR(known[name.lower()]).split()):
            raise InvalidRequest(f"{name} isn't text or a number, so it doesn't fit a table.")
        keywords.append(known[name.lower()])
    return keywords


@dataclass(frozen=True)
class StoreOptions:
    folder: Path
    database: str | None = None
    changes: Mapping[str, float | None] = field(default_factory=dict)
    """To the store's settings."""
    confirm: Callable[[str], bool] = lambda warning: False
    """It is asked before a change may delete cases."""

    def plan(self, model: Model) -> "StorePlan":
        from ..cases.opening import plan_store  # slow to import

        return plan_store(model.manifest, self.folder, self.database, self.changes, self.confirm)


@dataclass(frozen=True)
class ScoreOptions:
    """Those of `conceptlens score`."""

    tags: Sequence[str] = ()
    query: Sequence[tuple[str, str]] = ()
    token_file: Path | None = None
    any_use: bool = False
    sheets: Path | None = None
    studies: Path | None = None
    dicom_out: str | None = None
    out_token_file: Path | None = None
    title: str = "CONCEPTLENS"
    tls: Tls = Tls()
    store: StoreOptions | None = None
    retry_failed: bool = False
    workers: int | None = None
    cluster: str | None = None
    file_seconds: float = 120
    file_column: str | None = None
    encoding: str | None = None
    device: Device = "auto"


def _spec(model: Model, source: str, options: ScoreOptions) -> WorkerSpec:
    keys = _keywords(key for key, _ in options.query)
    if len(set(keys)) < len(keys):
        raise InvalidRequest("Each keyword may be in only one --query.")
    if options.dicom_out:
        model.classifier.need_labels()
    source = source_place(source)
    target = target_place(options.dicom_out) if options.dicom_out else None
    for_source = credentials_from(options.token_file, "CONCEPTLENS_TOKEN")
    for_target = credentials_from(options.out_token_file, "CONCEPTLENS_OUT_TOKEN")
    if target == source:  # a token goes to no other server
        for_target = for_target or for_source
    return WorkerSpec.for_model(
        model,
        source=source,
        query=dict(zip(keys, (value for _, value in options.query), strict=True)),
        file_column=options.file_column,
        encoding=options.encoding,
        tags=tuple(each for each in dict.fromkeys(_keywords(options.tags)) if each not in UID_TAGS),
        any_use=options.any_use,
        sheets=str(options.sheets.absolute()) if options.sheets else None,
        dicom_out=target,
        cases=os.path.abspath(options.store.folder) if options.store else None,
        device=options.device,
        credentials=for_source,
        sender=Sender(credentials=for_target, title=options.title, tls=options.tls),
        file_seconds=options.file_seconds,
    )


def check_model(model: Model, device: Device) -> None:
    """Refuse what the workers would refuse, before anything is written."""
    if device == "cuda" and (cause := why_no_cuda()):
        raise DeviceUnavailable(f"CUDA was asked for and can't be used: {cause}.")
    warm_and_check(model, only=model.graphs.opened)


def score_archive(
    model: Model, source: str, out: Path, options: ScoreOptions, reporter: Reporter
) -> Summary:
    spec = _spec(model, source, options)
    if options.studies and options.studies.absolute() == out.absolute():
        raise InvalidRequest("--studies needs another file than --out.")
    if options.dicom_out:
        from ..dicom.targets import open_target

        open_target(str(spec.dicom_out), spec.sender)  # its settings may be refused
    store = None
    if options.store:
        check_model(model, options.device)
        store = options.store.plan(model)
    workers = options.workers or usable_cores()
    return run_job(
        spec,
        model,
        out,
        workers,
        options.cluster,
        options.retry_failed,
        reporter,
        store,
        options.studies,
    )
