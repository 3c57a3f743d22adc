"""Servers that cap or reorder a search, or answer a STOW in ways that Orthanc doesn't."""

import contextlib
import io
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pydicom
import pytest

from conceptlens.dicom import ServerUnusable
from conceptlens.dicom.listing import Listing
from conceptlens.dicom.web import DicomWebServer

STUDY, SERIES, INSTANCE = "0020000D", "0020000E", "00080018"
DATE, COUNT = "00080020", "00201208"
STUDIES, INSTANCES = 15, 2


@contextlib.contextmanager
def standing_in(answer):
    """`answer` takes the path and the query, and gives a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url = urlsplit(self.path)
            status, headers, body = answer(url.path, dict(parse_qsl(url.query)))
            content = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield DicomWebServer(f"http://127.0.0.1:{server.server_port}", None)
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def match(values):
    return {tag: {"Value": [value]} for tag, value in values.items()}


def archive(cap=None, shuffled=False, day=lambda study: study + 1):
    lot = random.Random(0)

    def answer(path, query):
        _, *steps = path.split("/")
        start, _, end = query.get("StudyDate", "-").partition("-")
        found = []
        for study in range(STUDIES):
            date = f"202503{day(study):02}"
            if not start <= date <= (end or "9") or (steps[1:] and steps[1] != str(study)):
                continue
            if steps[-1] == "instances":
                uids = {STUDY: str(study), SERIES: "1"}
                found += [uids | {INSTANCE: f"{study}.{n}"} for n in range(INSTANCES)]
            else:
                found.append({STUDY: str(study), SERIES: "1", DATE: date, COUNT: INSTANCES})
        if shuffled:
            lot.shuffle(found)
        return 200, {}, [match(each) for each in found[:cap][int(query["offset"]) :][:10]]

    return answer


@pytest.mark.parametrize("faults", [{}, {"cap": 11}, {"cap": 4}, {"shuffled": True}])
def test_every_instance_is_listed_once(faults):
    with standing_in(archive(**faults)) as server:
        listing = Listing(server, {})
        listed = [instance for _, _, instance in listing.instances()]
    assert sorted(listed) == sorted(f"{s}.{n}" for s in range(STUDIES) for n in range(INSTANCES))
    assert not listing.notes


def test_a_cap_that_no_search_gets_around_is_said():
    with standing_in(archive(cap=4, day=lambda study: 1 + study // 8)) as server:
        listing = Listing(server, {})
        assert len(list(listing.instances())) < STUDIES * INSTANCES
    assert "lists only 4 studies" in " ".join(listing.notes)


def test_an_ignored_key_stops_the_search():
    warning = {"Warning": '299 pacs "The key Modality is not supported, and was ignored."'}
    with (
        standing_in(lambda path, query: (200, warning, [])) as server,
        pytest.raises(ServerUnusable, match="was ignored"),
    ):
        list(Listing(server, {"Modality": "DX"}).instances())


def test_stored_means_listed_as_stored(photo):
    results = [pydicom.dcmread(io.BytesIO(photo(n, SOPInstanceUID=f"1.{n}"))) for n in range(3)]
    stored = {"00081199": {"Value": [match({"00081155": "1.0"})]}}
    reasons = {"1.1": 272, "1.2": 45070}  # the last is Azure's "already stored"
    failures = [match({"00081155": uid, "00081197": reason}) for uid, reason in reasons.items()]
    failed = {"00081198": {"Value": failures}}
    kind = {"Content-Type": "application/dicom+json; charset=utf-8"}
    for status, body, expected in (
        (202, stored | failed, [True, False, True]),
        (409, failed, [False, False, True]),
    ):
        with standing_in(lambda *_, reply=(status, kind, body): reply) as server:
            assert server.store(results) == expected
    with (
        standing_in(lambda *_: (200, {"Content-Type": "text/html"}, "<p>Sign in")) as server,
        pytest.raises(ServerUnusable, match="doesn't answer as a DICOMweb server"),
    ):
        server.store(results)
