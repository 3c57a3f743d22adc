"""What goes into a case store, and what comes out."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, StrictBool, StrictFloat, StrictStr

from ..choices import ImageStatus
from ..util.schema import Result, Strict

State = Literal["open", "agreed", "corrected", "undecided", "unscored", "replaced"]
"""Where a case stands in the review. One that is `undecided` has a verdict that knows no label, and
one that is `unscored` has no prediction to judge."""
REVIEWABLE: tuple[State, ...] = ("open", "agreed", "corrected", "undecided")
Answer = Literal["finding", "uncertain", "none", "unassessed", "failed"]
Order = Literal["date", "doubt", "finding", "state"]


def state_after(labels: Mapping[str, bool | None], agrees: bool) -> State:
    """Return the state of a case whose latest verdict is such."""
    if all(each is None for each in labels.values()):
        return "undecided"
    return "agreed" if agrees else "corrected"


class CaseMetadata(Strict):
    """What a file says of itself. Each identifier is a pseudonym, and empty if it isn't known."""

    image: str
    """Identifies the picture: its UIDs together with its pixels."""
    instance: str
    """Identifies its UIDs alone, which a corrected picture shares with the one that it replaces."""
    path: str = ""
    """Identifies its place in a watched folder."""
    tags: str = ""
    """Changes whenever a tag that matters to its case or its report does."""
    name: str
    """What a reviewer knows it by: the accession number, or else the file's name."""
    date: datetime | None = None
    """Of the study."""
    patient: str = ""
    issuer: str | None = ""
    """Of the Patient ID, which two issuers may give to different people. Format 1 has None."""
    study: str = ""
    station: str = ""
    is_image: bool = True
    """False for a DICOM object without pixels, such as someone else's report."""
    source: str | None = None
    """For a study's report: the image's UIDs, as JSON."""
    header: str | None = None
    """For a study's report: the patient's and the study's tags, as JSON."""


class CaseAnswer(Strict):
    """What became of an image."""

    model: str
    version: str
    status: ImageStatus
    headline: str
    why_not: str | None = None
    findings: tuple[str, ...] = ()
    uncertain: tuple[str, ...] = ()
    probabilities: dict[str, float] = {}
    score: float = 0
    doubt: float = 0
    prediction: str | None = None
    """As JSON. An image that was skipped or failed has none."""
    report: str | None = None
    """For a study's report: this image's part of it, as JSON."""


class NewCase(Strict):
    metadata: CaseMetadata
    answer: CaseAnswer
    staged: dict[Literal["image", "sheet", "failed", "reason"], str] = {}
    """The names of its files, which wait in the store's `staging` folder."""


class GivenVerdict(Strict):
    labels: dict[str, StrictBool | None]
    """Whether the image has each label. One that is null or left out isn't known."""
    concepts: dict[str, StrictStr | StrictFloat] = Field(default={}, max_length=1000)
    """By id, the values of supervised concepts that the reviewer has set or confirmed."""
    note: str = Field(default="", max_length=2000)


class Verdict(Result):
    labels: dict[str, bool | None]
    concepts: dict[str, str | float]
    note: str
    agrees: bool
    """No known label differs from the case's findings. Those that it left open don't count."""
    who: str
    when: datetime
    chance: float | None
    """That the case had of being drawn for review. None if it wasn't drawn."""


class CaseSummary(Result):
    id: int
    name: str
    date: datetime
    """Of the study; or without one, of the arrival."""
    station: str
    model: str
    version: str
    status: ImageStatus
    headline: str
    """The answer in a few words."""
    why_not: str | None
    """Why the image wasn't assessed, or failed."""
    assessed: bool
    findings: list[str]
    uncertain: list[str]
    score: float
    """`any_finding`, or the leading class's probability. In a label's list, that label's."""
    doubt: float
    """1 on a decision's edge, and towards 0 away from all of them."""
    drawn: bool
    """At random, for review."""
    state: State


class ReportStatus(Result):
    """Of the report for a case's study."""

    state: Literal["waiting", "sent", "failed"]
    problem: str | None
    """Why it hasn't been sent. It is tried again."""


class Case(CaseSummary):
    prediction: dict[str, Any] | None
    """As `/predict` gave it when the case arrived. An image that was skipped or failed has none."""
    report: ReportStatus | None
    verdicts: list[Verdict]
    """The latest is last, and counts."""
    etag: str
    """For `If-Match`, when a verdict is given."""


class CaseList(Result):
    cases: list[CaseSummary]
    total: int
    next: str | None
    """Give it as `after` for the next page."""


class Period(Result):
    start: str
    """The Monday of the week."""
    cases: int
    reviewed: int
    """Those whose verdict knows some label."""
    agreed: int
    drawn_reviewed: int
    drawn_agreed: int
    """Only the drawn cases are a fair sample."""


class Agreement(Result):
    weeks: list[Period]


class FailedReport(Result):
    case: int | None
    """One of the study's cases, if it still has any."""
    name: str | None
    problem: str


class StoreInfo(Result):
    task: str
    labels: list[str]
    review_share: float
    keep_days: float
    keep_reviewed_days: float | None
    waiting_images: int
    """Acknowledged, and not yet scored."""
    failed_images: int
    failed_reports: int
    first_failed_reports: list[FailedReport]
