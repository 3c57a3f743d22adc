import asyncio
import tempfile
from types import SimpleNamespace

from starlette.requests import Request

from conceptlens.server.uploads import read_images


def test_a_large_form_never_touches_the_disk(monkeypatch):
    monkeypatch.delattr(tempfile, "TemporaryFile")  # what a spooled file spills into
    image = bytes(range(256)) * 40_000
    head = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    scope = {
        "type": "http",
        "headers": [(b"content-type", b"multipart/form-data; boundary=b")],
        "route": SimpleNamespace(dependant=SimpleNamespace(query_params=[])),
    }

    async def receive():
        return {"type": "http.request", "body": head + image + b"\r\n--b--\r\n"}

    assert asyncio.run(read_images(Request(scope, receive))) == [image]
