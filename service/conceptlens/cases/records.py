"""What goes into a case store, and what comes out."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field, StrictBool

from ..schema import Result, Strict

State = Literal["open", "agreed", "corrected"]
Answer = Literal["finding", "uncertain", "none", "unassessed"]
Order = Literal["date", "doubt", "finding", "state"]


class NewCase(Strict):
    """As a scoring worker hands it over, once its image is in the store's folder."""

    image: str
    """The pseudonym of its UIDs, or of its content."""
    name: str
    """What a reviewer knows it by: the accession number, or else the file's name."""
    date: datetime | None = None
    """Of the study."""
    patient: str = ""
    study: str = ""
    """Like `patient`, a pseudonym. Empty if it isn't known."""
    station: str = ""
    model: str
    version: str
    assessed: bool
    findings: tuple[str, ...]
    uncertain: tuple[str, ...]
    probabilities: dict[str, float]
    score: float
    doubt: float
    prediction: str
    """As JSON."""
    report: str | None = None
    """For a study's result: the image's part of it, as JSON."""
    header: str | None = None
    """And the patient's and the study's tags, which are kept only until that result is made."""


class GivenVerdict(Strict):
    labels: dict[str, StrictBool | None]
    """Whether the image has each label. One that is null or left out isn't known."""
    note: str = Field(default="", max_length=2000)


class Verdict(Result):
    labels: dict[str, bool | None]
    note: str
    agrees: bool
    """No known label differs from the case's findings. Uncertain ones don't count."""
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
    assessed: bool
    findings: list[str]
    uncertain: list[str]
    score: float
    """`any_finding`, or the leading class's probability."""
    doubt: float
    """1 on a decision's edge, and towards 0 away from all of them."""
    drawn: bool
    """At random, for review."""
    state: State


class Case(CaseSummary):
    prediction: dict[str, Any]
    """As `/predict` gave it when the case arrived."""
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
    agreed: int
    drawn_reviewed: int
    drawn_agreed: int
    """Only the drawn cases are a fair sample."""


class Agreement(Result):
    weeks: list[Period]


class StoreInfo(Result):
    task: str
    labels: list[str]
    review_share: float
    keep_days: float
