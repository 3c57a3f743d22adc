"""The review page's own files."""

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse

from ..bundle.card import NOT_A_DEVICE

router = APIRouter(include_in_schema=False)

_INDEX = f"""<!doctype html><html lang="en"><meta charset="utf-8"><title>ConceptLens</title>
<h1>ConceptLens</h1><p>{NOT_A_DEVICE}</p>
<p><a href="models">Models</a>, <a href="docs.json">OpenAPI</a>, <a href="metrics">metrics</a></p>
</html>"""


@router.get("/")
async def index() -> Response:
    return HTMLResponse(_INDEX)
