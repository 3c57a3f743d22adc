"""What a job asks for, and what passes between it and its workers."""

import uuid
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field

from ..choices import Device, ImageStatus
from ..dicom.credentials import Credentials, Sender
from ..runtime.model import Model
from ..util.schema import Strict

Status = Literal["scored", "skipped", "failed"]
OWN_RESULT = "It is one of ConceptLens's own results."


class Request(Strict):
    """All that determines a job's results. A job goes on only with the same.

    A ledger stores it under these names, so they are part of its format.
    """

    source: str
    """An absolute path or a URL."""
    query: dict[str, str] = {}
    file_column: str | None = None
    encoding: str | None = None
    model_version: str
    tags: tuple[str, ...] = ()
    any_use: bool = False
    """Score files whose tags contradict the bundle, too."""
    sheets: str | None = None
    dicom_out: str | None = None
    cases: str | None = None


class WorkerSpec(Request):
    """All that a worker needs, for a job or for a listener."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    """Tells apart two jobs on one cluster that ask for the same."""
    bundle: str
    copy_of_bundle: str | None = None
    """Where the workers read the bundle, if the job must outlast a change to its folder."""
    annotations: str | None
    device: Device
    credentials: Credentials | None = None
    """For the source."""
    sender: Sender = Sender()
    file_seconds: float
    for_studies: bool = False
    """Whether each case also gets what its study's result will need."""

    @classmethod
    def for_model(cls, model: Model, **fields: Any) -> Self:
        names = model.names.elsewhere
        return cls(
            model_version=model.id.version,
            bundle=str(model.folder),
            annotations=str(names.absolute()) if names else None,
            **fields,
        )

    def request(self) -> Request:
        return Request(**{name: getattr(self, name) for name in Request.model_fields})


class Item(NamedTuple):
    name: str
    """As the table shows it. May hold undecodable bytes as surrogates."""
    place: str = ""
    """Where it is, if the source needs more than the name."""
    status: Status | None = None
    """Set if listing has settled it, or a crash. A worker then reads only its tags."""
    reason: str = ""
    stamp: str = ""
    """Changes when the file does, if the source can tell."""


class FileResult(NamedTuple):
    status: Status
    reason: str = ""
    tags: tuple[str, ...] = ()
    """`UID_TAGS`, then the requested ones."""
    code: tuple[float, ...] = ()
    """The head's input. Probabilities and contributions are worked out from it for the table."""
    familiar: bool | None = None
    warnings: tuple[str, ...] = ()
    """The codes of those that its tags gave rise to. In a job of format 1, of all."""
    traceback: str = ""
    """Where the worker was when this file crashed it."""
    out_of_reach: bool = False
    """It failed before a byte of it was read. Many such in a row mean that the source is lost."""
    machine_fault: bool = False
    """It failed for a reason that may pass, and that says nothing about the file."""
    patient: str = ""
    """A digest that tells apart two patients whose images have the same study UID."""
    against_use: str = ""
    """How its tags contradict the model's intended use, if it was scored all the same."""
    case: str = ""
    """For a case store: a `NewCase`, as JSON."""
    differences: tuple[str, ...] = ()
    """How it differs from the model's own images, if it is unfamiliar."""


def status_of(unscored: FileResult) -> ImageStatus:
    return "failed" if unscored.status == "failed" else "not_assessed"
