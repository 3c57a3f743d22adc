"""Studies arrive by themselves, and one result goes back for each."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pydicom
import pytest
from PIL import Image
from pydicom import uid

from conceptlens.cases.opening import open_store
from conceptlens.cases.worklist import Query
from conceptlens.dicom import as_file
from helpers import command, encoded, eventually, marks, total
from hospital_parts import PRIVATE, listening, pacs, reports, results_in, scan, send, summary
from load import free_port

pytestmark = pytest.mark.filterwarnings("ignore")
needs_dcmtk = pytest.mark.skipif(not shutil.which("dcmcjpeg"), reason="needs dcmtk")


def dcmtk(program, *arguments):
    """Not pynetdicom's programs of the same names."""
    path = Path(shutil.which("dcmcjpeg")).with_name(program)
    return subprocess.run([path, *map(str, arguments)], capture_output=True, text=True, timeout=120)


def cases_in(folder):
    with closing(open_store(folder, None)) as store:
        return store.page(Query(limit=200)).cases


def test_a_study_gets_one_result_and_a_late_image_a_new_version(marks_bundle, tmp_path):
    out = tmp_path / "out"
    with listening(marks_bundle, tmp_path / "store", "--dicom-out", out, "--settle", 3) as node:
        odd_name = scan(2, bright=0, PatientName="Mononym")  # highdicom warns, and quotes it
        first = [scan(1, 0), scan(1, 1, bright=0), odd_name, scan(1, 0)]
        assert list(send(node.port, [*first, scan(3, image=Image.new("L", (64, 64)))])) == [0] * 5
        eventually(lambda: total(node, "results_total", outcome="sent") == 5)
        by_study = {each.AccessionNumber: each for each in reports(results_in(out))}
        assert summary(by_study["A1"]).startswith("Finding: bright.")
        assert " on " in summary(by_study["A1"]).splitlines()[1]  # high or low
        assert summary(by_study["A2"]).startswith("No finding")
        assert summary(by_study["A3"]).startswith("Not assessed")

        echoed = [as_file(each) for each in results_in(out)]
        assert list(send(node.port, [*echoed, scan(1, 2, dark=1)])) == [0] * 6
        eventually(lambda: total(node, "results_total", outcome="sent") == 7)
        (later,) = [each for each in reports(results_in(out)) if each.InstanceNumber == 2]
        series = later.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
        earlier = series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        assert earlier == by_study["A1"].SOPInstanceUID
        assert "dark" in summary(later).splitlines()[0]

        counts = {
            each: total(node, "files_total", outcome=each)
            for each in ("scored", "repeated", "skipped")
        }
        assert counts == {"scored": 5, "repeated": 1, "skipped": 5}
        assert total(node, "station_images_total") == total(node, "batch_size_sum") == 5
        assert total(node, "time_to_result_seconds_count") == 4
        said = node.log() + node.get("/metrics").text
    kept = b"".join(
        each.read_bytes() for each in (tmp_path / "store/images").rglob("*") if each.is_file()
    )
    assert not any(word in said or word.encode() in kept for word in (*PRIVATE, "ROOM1", "Mononym"))
    captures = [each for each in results_in(out) if each.Modality != "SR"]
    assert {each.file_meta.TransferSyntaxUID for each in captures} == {uid.JPEGBaseline8Bit}
    assert captures[0].pixel_array.std() > 10
    if shutil.which("dciodvfy"):
        for file in out.glob("*/*.dcm"):
            verdict = subprocess.run(["dciodvfy", file], capture_output=True, text=True).stderr
            assert not [line for line in verdict.splitlines() if line.startswith("Error")]


def test_after_kills_each_acknowledged_image_is_scored_and_reported_once(marks_bundle, tmp_path):
    arguments = (marks_bundle, tmp_path / "store", "--dicom-out", tmp_path / "out", "--settle", 0)
    acknowledged = 0
    for until in (3, 25, 40):
        with listening(*arguments) as node:
            for status in send(node.port, [scan(n) for n in range(acknowledged, until)]):
                assert status == 0
                acknowledged += 1
            if until == 25:  # this time, in the middle of the reports
                eventually(lambda: total(node, "results_total", outcome="sent"))
            node.process.kill()
    with listening(*arguments) as node:
        eventually(
            lambda: len(reports(results_in(tmp_path / "out"))) >= 40 and not total(node, "backlog")
        )
        eventually(lambda: not total(node, "outbox"))
    expected = sorted(f"A{n}" for n in range(40))
    assert sorted(each.name for each in cases_in(tmp_path / "store")) == expected
    assert (
        sorted(each.AccessionNumber for each in reports(results_in(tmp_path / "out"))) == expected
    )


def test_results_wait_while_the_pacs_is_down(marks_bundle, tmp_path):
    port = free_port()
    target = ("--dicom-out", f"dicom://PACS@127.0.0.1:{port}", "--settle", 0)
    with listening(marks_bundle, tmp_path / "store", *target) as node:
        assert list(send(node.port, [scan(1)])) == [0]
        eventually(lambda: total(node, "outbox") == 2 and "Sending failed" in node.log())
        assert total(node, "outbox_age_seconds") > 0
        with pacs(port, [uid.ImplicitVRLittleEndian]) as received:  # it takes no JPEG
            eventually(lambda: not total(node, "outbox"))
    assert [each.Modality for each in received] == ["SR", "OT"]


def test_score_sends_to_a_node_and_writes_a_row_for_each_study(marks_bundle, tmp_path):
    (tmp_path / "in").mkdir()
    for name, content in enumerate([scan(1), scan(1, 1, bright=0, dark=1), scan(2, bright=0)]):
        (tmp_path / f"in/{name}").write_bytes(content)
    with pacs(port := free_port()) as received:
        options = ("--dicom-out", f"dicom://PACS@127.0.0.1:{port}", "--studies", "studies.csv")
        command("score", "in", "--model", marks_bundle, "--out", "r.csv", *options, cwd=tmp_path)
    assert len(reports(received)) == 3
    _, first, second = (tmp_path / "studies.csv").read_text().splitlines()
    assert ("bright|dark" in first or "dark|bright" in first) and "bright" not in second


def test_retired_and_private_classes_are_taken_and_a_rejection_is_logged(marks_bundle, tmp_path):
    classes = ["1.2.840.10008.5.1.4.1.1.6", "1.2.826.7.999", "1.2.840.10008.5.1.4.1.2.2.1"]
    out = ("--dicom-out", tmp_path / "out", "--settle", 0)
    with listening(marks_bundle, tmp_path / "store", *out) as node:
        files = [scan(n, SOPClassUID=each) for n, each in enumerate(classes)]
        with pytest.raises(ValueError, match="No presentation context"):  # the last is a query's
            list(send(node.port, files))
        eventually(lambda: len(reports(results_in(tmp_path / "out"))) == 2)
        assert "Information Model - FIND" in node.log()
    assert [each.findings for each in cases_in(tmp_path / "store")] == [["bright"]] * 2


def test_a_killed_worker_comes_back_after_the_bundle_was_replaced(marks_bundle, bundle, tmp_path):
    folder = shutil.copytree(marks_bundle, tmp_path / "model")
    with listening(folder, tmp_path / "store") as node:
        shutil.rmtree(folder)
        shutil.copytree(bundle, folder)
        for worker in node.process.children():
            worker.kill()
        assert list(send(node.port, [scan(1)])) == [0]
        eventually(lambda: total(node, "files_total", outcome="scored"))
    assert [each.findings for each in cases_in(tmp_path / "store")] == [["bright"]]


def test_a_node_that_lacks_a_class_is_said_to(marks_bundle, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/1").write_bytes(scan(1))
    for name, taken in (
        ("Comprehensive SR", []),
        ("Secondary Capture", [uid.ComprehensiveSRStorage]),
    ):
        with pacs(port := free_port(), classes=[uid.CTImageStorage, *taken]):
            options = ("--out", f"{port}.csv", "--dicom-out", f"dicom://PACS@127.0.0.1:{port}")
            done = command(
                "score", "in", "--model", marks_bundle, *options, cwd=tmp_path, succeeds=False
            )
        assert f"doesn't accept the SOP class {name}" in done.stdout


def test_strangers_and_a_short_disk_are_refused(marks_bundle, tmp_path):
    options = ("--allow", "CR1", "--least-free", 1e9)
    with listening(marks_bundle, tmp_path / "store", *options) as node:
        assert list(send(node.port, [scan(1)], "STRANGER")) == []
        assert list(send(node.port, [scan(1)], "CR1")) == [0xA700]
        again = ("listen", "--model", marks_bundle, "--cases", tmp_path / "store")
        assert "Another listener" in command(*again, succeeds=False).stderr
    assert not cases_in(tmp_path / "store")


@needs_dcmtk
def test_dcmtk_sends_in_its_transfer_syntaxes_over_tls(marks_bundle, marks_model, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    new = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run(
        ["openssl", *new, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    ways = [
        (["dcmconv", "+ti"], "-xi"),
        (["dcmconv", "+tb"], "-xb"),
        (["dcmconv", "+td"], "-xd"),
        (["dcmcrle"], "-xr"),
        (["dcmcjpeg", "+e1"], "-xs"),
        (["dcmcjpeg", "+eb", "+q", 98], "-xy"),
        (["dcmcjpls"], "-xt"),
    ]
    tls = ("--ssl-certfile", certificate, "--ssl-keyfile", key, "--ssl-cafile", certificate)
    with listening(marks_bundle, tmp_path / "store", *tls) as node:
        address = ("-aec", "CONCEPTLENS", "127.0.0.1", node.port)
        secure = ("+tls", key, certificate, "+cf", certificate)
        assert dcmtk("echoscu", *address).returncode
        silent = socket.create_connection(("127.0.0.1", node.port))  # it holds up no other
        assert not dcmtk("echoscu", "-to", 5, "-ta", 5, *secure, *address).returncode
        silent.close()
        for number, (convert, offer) in enumerate(ways):
            (tmp_path / "plain").write_bytes(scan(number, image=marks(1, 0, 5)))
            assert not dcmtk(*convert, tmp_path / "plain", tmp_path / "file").returncode
            sent = dcmtk("storescu", "-R", offer, *secure, *address, tmp_path / "file")
            assert not sent.returncode, sent.stderr
        eventually(lambda: total(node, "files_total") == len(ways))
    expected = marks_model.predict(marks(1, 0, 5)).any_finding
    scores = [each.score for each in cases_in(tmp_path / "store")]
    assert scores == pytest.approx([expected] * len(ways), abs=0.01)


def test_a_watched_folder_is_only_read(marks_bundle, tmp_path):
    (folder := tmp_path / "in").mkdir()
    files = {
        "a.dcm": scan(1),
        "b.png": encoded(marks(1, 0, 1)),
        "d.part": scan(3),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    with listening(marks_bundle, tmp_path / "store", "--watch", folder) as node:
        eventually(lambda: total(node, "files_total") == 2)
        assert "b.png" not in node.log()
    assert sorted(each.name for each in cases_in(tmp_path / "store")) == ["A1", "b.png"]
    assert {each.name for each in folder.iterdir()} == files.keys()


FORWARD = """
function OnStoredInstance(id, tags, metadata, origin)
  SendToModality(id, 'lens')
end
"""
FETCH = """
import sys, urllib.request
body = open(sys.argv[2], "rb").read() if sys.argv[2:] else None
sys.stdout.buffer.write(urllib.request.urlopen("http://127.0.0.1:" + sys.argv[1], body).read())
"""


def test_a_real_pacs_forwards_all_that_it_gets_and_no_loop_starts(marks_bundle, tmp_path):
    orthanc = shutil.which("Orthanc", path=os.environ["PATH"] + ":/usr/sbin")
    if not orthanc or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("needs Orthanc, and a network namespace")
    settings = {
        "StorageDirectory": "pacs",
        "DicomModalities": {"lens": ["CONCEPTLENS", "127.0.0.1", 11112]},
        "LuaScripts": ["forward.lua"],
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    (tmp_path / "forward.lua").write_text(FORWARD)
    start = f"ip link set lo up && exec {orthanc} orthanc.json"
    server = subprocess.Popen(["unshare", "-rn", "sh", "-c", start], cwd=tmp_path)
    inside = [
        "nsenter",
        "-t",
        str(server.pid),
        "-U",
        "-n",
        "--preserve-credentials",
        sys.executable,
    ]

    def fetch(*arguments):
        done = subprocess.run([*inside, "-c", FETCH, *arguments], capture_output=True, env={})
        return done.stdout

    eventually(lambda: fetch("8042/system"))
    options = [
        "--allow",
        "ORTHANC",
        "--dicom-out",
        "dicom://ORTHANC@127.0.0.1:4242",
        "--settle",
        "4",
    ]
    options += ["--model", marks_bundle, "--cases", tmp_path / "store", "--metrics-port", "9100"]
    listen = [*inside, "-m", "conceptlens", "listen", "--least-free", "0", "--workers", "1"]
    with subprocess.Popen([*listen, *options], stdout=subprocess.PIPE) as listener:
        try:
            assert b"Listening" in listener.stdout.readline()
            for content in (scan(1), scan(1, 1), scan(2, bright=0)):
                (tmp_path / "file").write_bytes(content)
                assert fetch("8042/instances", tmp_path / "file")
            eventually(lambda: b'files_total{outcome="skipped"} 4.0' in fetch("9100/metrics"))
            instances = json.loads(fetch("8042/instances"))
            stored = [
                pydicom.dcmread(io.BytesIO(fetch(f"8042/instances/{id}/file"))) for id in instances
            ]
            assert json.loads(fetch("8042/statistics"))["CountStudies"] == 2
        finally:
            listener.terminate()
            server.kill()
    assert sorted(each.Modality for each in stored) == ["CR"] * 3 + ["OT"] * 2 + ["SR"] * 2
