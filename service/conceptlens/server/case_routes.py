"""The routes of the case store. They need the role review, and deleting needs admin."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from ..cases.records import (
    Agreement,
    Answer,
    Case,
    CaseList,
    GivenVerdict,
    Order,
    State,
    StoreInfo,
)
from .options import IfMatch
from .responses import BYTES, as_json, json_body, pictures
from .state import case_store, need
from .uploads import read_json

router = APIRouter(prefix="/cases")

CaseId = Annotated[int, Path(ge=1, le=2**62)]


def _with_etag(case: Case) -> Response:
    response = as_json(case)
    response.headers["ETag"] = case.etag
    return response


@router.get("", response_model=CaseList)
def cases(
    request: Request,
    finding: Annotated[str | None, Query(description="A label, found or uncertain.")] = None,
    answer: Answer | None = None,
    state: State | None = None,
    drawn: Annotated[bool | None, Query(description="At random, for review.")] = None,
    since: date | None = None,
    until: date | None = None,
    sort: Order = "date",
    order: Literal["descending", "ascending"] = "descending",
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    after: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
) -> Response:
    """The worklist."""
    store = case_store(request)
    from ..cases import worklist  # slow to import, and a server without cases needs none of it

    filters = (finding, answer, state, drawn, since, until)
    return as_json(store.page(worklist.Query(*filters, sort, order == "ascending", limit, after)))


@router.get("/store", response_model=StoreInfo)
def store(request: Request) -> Response:
    """Its labels and settings, and the images and reports that are waiting or have failed."""
    return as_json(case_store(request).info())


@router.get("/agreement", response_model=Agreement)
def agreement(
    request: Request,
    version: Annotated[str | None, Query(description="Only the cases that it scored.")] = None,
) -> Response:
    """How often reviewers agreed with the model, week by week."""
    return as_json(case_store(request).agreement(version))


@router.get("/{id}", response_model=Case)
def case(request: Request, id: CaseId) -> Response:
    """With the answer that it got, and every verdict."""
    return _with_etag(case_store(request).case(id))


@router.get("/{id}/image", response_class=Response, responses=pictures(by_default=True))
def case_image(request: Request, id: CaseId) -> Response:
    """Its file. A DICOM file has only the tags that a model needs."""
    return Response(case_store(request).image(id), media_type=BYTES)


@router.put("/{id}/verdict", response_model=Case, openapi_extra=json_body(GivenVerdict))
async def give_verdict(request: Request, id: CaseId, if_match: IfMatch = None) -> Response:
    """Appends a reviewer's answer for each label, and a note. The earlier verdicts stay."""
    opened, who = case_store(request), need(request, "review").name
    given = await read_json(request, GivenVerdict)
    return _with_etag(await run_in_threadpool(opened.give_verdict, id, given, who, if_match))


@router.delete("/{id}", status_code=204)
def delete_case(request: Request, id: CaseId) -> None:
    """For good, with its image and verdicts."""
    store = case_store(request, "admin")
    from ..cases import deleting

    deleting.delete_case(store, id)
