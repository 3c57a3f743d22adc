import json
import os
import shutil
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from helpers import command

PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
ORTHANC = shutil.which("Orthanc", path=os.environ["PATH"] + ":/usr/sbin")
URL = "http://127.0.0.1:8042"
DIRECT = {**os.environ, "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
FETCH = """
import sys, urllib.request
body = open(sys.argv[2], "rb").read() if sys.argv[2:] else None
print(urllib.request.urlopen(sys.argv[1], body).read().decode())
"""


@pytest.fixture
def inside(tmp_path):
    """Python in the network namespace of a real Orthanc, which can't listen on loopback alone."""
    if not (ORTHANC and PLUGIN.exists()) or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("needs Orthanc with its DICOMweb plugin, and a network namespace")
    settings = {
        "StorageDirectory": str(tmp_path / "store"),
        "Plugins": [str(PLUGIN)],
        "DicomServerEnabled": False,
        "AuthenticationEnabled": False,
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    start = f"ip link set lo up && exec {ORTHANC} orthanc.json"
    server = subprocess.Popen(["unshare", "-rn", "sh", "-c", start], cwd=tmp_path)
    python = [
        "nsenter",
        "-t",
        str(server.pid),
        "-U",
        "-n",
        "--preserve-credentials",
        sys.executable,
    ]
    try:
        deadline = time.monotonic() + 60
        ask = [*python, "-c", FETCH, f"{URL}/system"]
        while subprocess.run(ask, env=DIRECT, capture_output=True).returncode:
            assert server.poll() is None and time.monotonic() < deadline
        yield lambda *arguments: command(*arguments, program=python, env=DIRECT).stdout
    finally:
        server.kill()


def test_the_round_trip_with_a_real_pacs(inside, bundle, model, photo, rows_of, tmp_path):
    files = [photo(1), photo(2), photo(3, Modality="CT"), photo(4, StudyDate="20200101")]
    for number, content in enumerate(files):
        (tmp_path / f"{number}.dcm").write_bytes(content)
        inside("-c", FETCH, f"{URL}/instances", tmp_path / f"{number}.dcm")
    web, expected = f"{URL}/dicom-web", 4
    for out in ("first.csv", "second.csv"):
        options = ("--query", "StudyDate=20250101-20251231", "--dicom-out", web, "--model", bundle)
        inside("-m", "conceptlens", "score", web, *options, "--out", tmp_path / out)
        rows = list(rows_of(tmp_path / out).values())
        scored = [row for row in rows if row["status"] == "scored"]
        assert [row["StudyInstanceUID"] for row in scored] == ["1.2.3.1", "1.2.3.2"]
        assert float(scored[0]["probability.red"]) == pytest.approx(
            model.predict(files[0]).labels[0].probability, abs=1e-4
        )
        expected = 4 + sum(1 + (row["familiar"] == "true") for row in scored)
        counts = json.loads(inside("-c", FETCH, f"{URL}/statistics"))
        assert (counts["CountStudies"], counts["CountSeries"]) == (4, expected)
        assert counts["CountInstances"] == expected
    assert sum("own results" in row["reason"] for row in rows) == expected - 4


@pytest.fixture
def awkward(photo):
    """Wants a token, gives two results to a page, is busy at every third request, and can fail."""

    class Handler(BaseHTTPRequestHandler):
        requests, down = 0, False

        def do_GET(self):
            Handler.requests += 1
            url = urlsplit(self.path)
            if self.headers["Authorization"] != "Bearer secret":
                return self.answer(401)
            if Handler.requests % 3 == 0:
                return self.answer(503)
            if int(parse_qs(url.query).get("limit", [0])[0]) > 200:
                return self.answer(400)
            if url.path == "/instances":
                numbers = range(5)[int(parse_qs(url.query)["offset"][0]) :][:2]
                keys = ("0020000D", "0020000E", "00080018")
                page = [{key: {"vr": "UI", "Value": [str(n)]} for key in keys} for n in numbers]
                return self.answer(200, json.dumps(page).encode(), "application/dicom+json")
            if url.path == "/studies":
                return self.answer(204)
            if Handler.down or url.path.endswith("/4"):
                return self.answer(401 if Handler.down else 403)
            body = b"--b\r\nContent-Type: application/dicom\r\n\r\n" + photo(1) + b"\r\n--b--"
            self.answer(200, body, 'multipart/related; type="application/dicom"; Boundary=b')

        def answer(self, status, body=b"", kind="text/plain"):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", Handler
        server.shutdown()


def test_pages_tokens_retries_and_an_outage(awkward, bundle, rows_of, tmp_path):
    def score(*options):
        arguments = ("score", url, "--model", bundle, "--out", tmp_path / "r.csv", *options)
        return command(*arguments, succeeds=False, env=DIRECT)

    url, handler = awkward
    assert "Check the token" in score().stderr
    (tmp_path / "token").write_text("secret\n")
    handler.down = True
    assert "repeat the command" in score("--token-file", tmp_path / "token").stderr
    handler.down = False
    assert score("--token-file", tmp_path / "token").returncode == 3
    statuses = [row["status"] for row in rows_of(tmp_path / "r.csv").values()]
    assert statuses == ["scored"] * 4 + ["failed"]
    assert b"secret" not in (tmp_path / "r.csv.job/job.sqlite").read_bytes()
