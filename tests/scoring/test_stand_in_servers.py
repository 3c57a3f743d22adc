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
import requests

import conceptlens
from conceptlens.dicom import ServerUnusable
from conceptlens.dicom.credentials import Tls
from conceptlens.dicom.listing import Listing
from conceptlens.dicom.web import DicomWebServer
from helpers import command

STUDY, SERIES, INSTANCE = "0020000D", "0020000E", "00080018"
DATE, COUNT = "00080020", "00201208"
STUDIES, INSTANCES = 15, 2


@contextlib.contextmanager
def standing_in(answer, most_bytes=None, context=None, tls=Tls()):  # noqa: B008
    """`answer` takes the path and the query, and gives a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url = urlsplit(self.path)
            status, headers, body = answer(url.path, dict(parse_qsl(url.query)))
            if most_bytes and len(sent) > most_bytes:
                status, body = 413, "Too large"
            content = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield DicomWebServer(
                f"http{'s' * bool(context)}://127.0.0.1:{server.server_port}", None, tls
            )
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
    assert not (listing.notes or listing.missing)


def test_a_cap_that_no_search_gets_around_is_said():
    with standing_in(archive(cap=4, day=lambda study: 1 + study // 8)) as server:
        listing = Listing(server, {})
        assert len(list(listing.instances())) < STUDIES * INSTANCES
    assert "lists only 4 studies" in " ".join(listing.missing.values())


def test_what_a_server_holds_back_is_a_failed_row(marks_bundle, tmp_path):
    def answer(path, query):
        is_first_page = path == "/studies" and query["offset"] == "0"
        return 200, {}, [match({STUDY: "7", COUNT: 3})] * is_first_page

    with standing_in(answer) as server:
        summary = conceptlens.score(marks_bundle, server.url, tmp_path / "out.csv")
    assert summary.failed == 1 and "3 instances more than it lists" in summary.reasons[0].reason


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
            assert [refusal is None for refusal in server.store(results)] == expected
    with (
        standing_in(lambda *_: (200, {"Content-Type": "text/html"}, "<p>Sign in")) as server,
        pytest.raises(ServerUnusable, match="doesn't answer as a DICOMweb server"),
    ):
        server.store(results)


def test_a_body_that_is_too_large_is_split_and_a_single_such_result_refused(photo):
    results = [pydicom.dcmread(io.BytesIO(photo(n, SOPInstanceUID=f"1.{n}"))) for n in range(5)]
    results[1].EncapsulatedDocument = bytes(100_000)
    stored = {"00081199": {"Value": [match({"00081155": f"1.{n}"}) for n in range(5)]}}
    with standing_in(lambda *_: (200, {}, stored), most_bytes=40_000) as server:
        refusals = server.store(results)
    assert "413" in refusals.pop(1) and refusals == [None] * 4


def test_after_a_conflict_a_search_decides_whether_the_result_is_there(photo):
    results = [pydicom.dcmread(io.BytesIO(photo(n, SOPInstanceUID=f"1.{n}"))) for n in range(2)]

    def answer(path, query):
        return (200, {}, [match({INSTANCE: "1.0"})]) if query else (409, {}, "It already exists.")

    with standing_in(answer) as server:
        there, missing = server.store(results)
    assert there is None and "409" in missing


def test_a_search_carries_only_the_keys_below_its_path():
    """Azure refuses others. The cap makes it search below studies and series."""
    listed, paths = archive(cap=1), set()

    def answer(path, query):
        depth = path.count("/")
        paths.add(depth)
        if (depth > 1 and "PatientSex" in query) or (depth > 3 and "Modality" in query):
            return 400, {}, "Bad request"
        return listed(path, query)

    with standing_in(answer) as server:
        assert list(Listing(server, {"PatientSex": "F", "Modality": "DX"}).instances())
    assert paths == {1, 3, 5}


def test_a_hospitals_own_authority_and_a_client_certificate_are_used(tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())
    new = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command(*f"{new} -keyout key -out cert".split(), program=["openssl"], cwd=tmp_path)
    certificate, key = str(tmp_path / "cert"), str(tmp_path / "key")
    whole = Tls(certificate=certificate, key=key, authority=certificate)
    with standing_in(archive(), context=whole.context(True), tls=whole) as server:
        assert list(server.search("studies", {}, ()))
    with (
        standing_in(archive(), context=whole.context(True)) as server,
        pytest.raises(ServerUnusable, match="certificate verify failed.*--ssl-cafile"),
    ):
        list(server.search("studies", {}, ()))
