"""Limits, full queues, and processes that end."""

import asyncio
import contextlib
import json
import select
import shutil
import socket

import httpx
import psutil
import pytest

from conceptlens.limits import MAX_BYTES, MAX_DRAWINGS, MAX_HELD_BYTES, MAX_UPLOADS
from conceptlens.runtime.gpus import take_gpu
from conceptlens.util.machine import usable_cores
from helpers import ROOT, command, disc, encoded, eventually, free_port, serving, total
from load import workers_of

IMAGE = encoded(disc("red", 1))


@pytest.fixture(scope="module")
def alone():
    with serving("tomato") as client:
        client.headers["Connection"] = "close"
        yield client


def upload(server, length=None, start=b""):
    """A connection whose request isn't finished. Without a length, it is chunked."""
    connection = socket.create_connection(("127.0.0.1", server.base_url.port), timeout=60)
    framing = f"Content-Length: {length}" if length else "Transfer-Encoding: chunked"
    connection.sendall(f"POST /predict HTTP/1.1\r\nHost: x\r\n{framing}\r\n\r\n".encode() + start)
    return connection


def status(connection):
    return int(connection.recv(1000).split()[1])


def refused(server):
    answer = server.post("/predict", content=IMAGE)
    return answer if answer.status_code == 503 else None


def test_an_oversized_body_is_refused_before_it_ends(alone):
    with upload(alone, MAX_BYTES + 1) as declared, upload(alone) as chunked:
        assert status(declared) == 413
        for _ in range(MAX_BYTES // 2**20 + 1):
            chunked.sendall(b"100000\r\n" + bytes(2**20) + b"\r\n")
        assert status(chunked) == 413


def test_endless_headers_are_cut_off(alone):
    with socket.create_connection(("127.0.0.1", alone.base_url.port), timeout=60) as connection:
        connection.sendall(b"GET /models HTTP/1.1\r\nX-Long: ")
        with pytest.raises(ConnectionError):
            for _ in range(64):
                connection.sendall(b"a" * 2**20)


def test_too_many_uploads_give_503_until_they_are_gone(alone):
    with contextlib.ExitStack() as held:
        for _ in range(MAX_UPLOADS):
            held.enter_context(upload(alone, 2**20, bytes(2**16)))
        assert alone.get("/readyz").is_success
        answer = eventually(lambda: refused(alone))
        assert answer.headers["Retry-After"] and answer.json()["error"]["code"] == "overloaded"
    eventually(lambda: not refused(alone))


def test_uploads_that_trickle_give_their_places_to_others(alone):
    with contextlib.ExitStack() as held:
        slow = [held.enter_context(upload(alone, 2**20, b"x")) for _ in range(MAX_UPLOADS)]
        eventually(lambda: not refused(alone) and select.select(slow, [], [], 0)[0], seconds=25)
        assert status(select.select(slow, [], [], 0)[0][0]) == 408


def test_a_large_naming_is_refused_unread(alone):
    answer = alone.patch("/models/tomato/concepts/c0", json={"note": "x" * 2**17})
    assert answer.status_code == 413


def test_workers_end_with_a_server_that_is_killed():
    with serving("tomato") as server:
        workers = workers_of(server.process)
        server.process.kill()
        eventually(lambda: all(map(has_ended, workers)), seconds=20)
        # A process counts as a zombie a moment before its last thread closes its sockets.
        eventually(lambda: is_free(server.base_url.port), seconds=20)


def is_free(port):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_uploads_that_together_are_too_large_give_503(alone):
    with contextlib.ExitStack() as held:
        part = bytes(MAX_HELD_BYTES // 3 + 1)
        uploads = [held.enter_context(upload(alone, MAX_BYTES, part)) for _ in range(3)]
        assert status(select.select(uploads, [], [], 60)[0][0]) == 503
    eventually(lambda: not refused(alone))


def test_a_full_drawing_queue_turns_pictures_away_and_lets_predictions_pass(alone):
    async def flood():
        async with httpx.AsyncClient(base_url=alone.base_url, timeout=120, trust_env=False) as http:
            url = "/traverse?concept=c0&size=128&format=json"
            sweeps = [
                asyncio.create_task(http.post(url, content=IMAGE)) for _ in range(2 * MAX_DRAWINGS)
            ]
            for done in asyncio.as_completed(sweeps):
                if (await done).status_code == 503:
                    break
            prediction = await http.post("/predict", content=IMAGE)
            unfinished = sum(not each.done() for each in sweeps)
            return prediction, unfinished, await asyncio.gather(*sweeps)

    prediction, unfinished, sweeps = asyncio.run(flood())
    assert prediction.is_success and unfinished
    assert {each.status_code for each in sweeps} == {200, 503}
    assert total(alone, "queue_depth") == 0


def test_a_killed_worker_comes_back_and_its_counts_stay(alone):
    alone.post("/predict", content=IMAGE)
    images, (worker,) = total(alone, "batch_size_sum"), workers_of(alone.process)
    worker.kill()
    assert alone.post("/predict", content=IMAGE).is_success  # it waits at the socket meanwhile
    assert (total(alone, "workers"), total(alone, "batch_size_sum")) == (1, images + 1)


def test_sigterm_finishes_the_request_in_flight():
    with serving("tomato") as alone, upload(alone, len(IMAGE), IMAGE[:100]) as unfinished:
        with socket.create_connection(("127.0.0.1", alone.base_url.port), timeout=60) as idle:
            idle.sendall(b"GET /livez HTTP/1.1\r\nHost: x\r\n\r\n")
            assert status(idle) == 200
            alone.process.terminate()
            while idle.recv(1000):  # a worker that is stopping closes its idle connections
                pass
        unfinished.sendall(IMAGE[100:])
        assert status(unfinished) == 200
        assert alone.process.wait(60) == 0


def test_a_model_that_misses_its_reference_outputs_isnt_served(tmp_path):
    manifest = shutil.copytree(ROOT / "exported/ecr", tmp_path / "off") / "manifest.json"
    record = json.loads(manifest.read_text())
    record["reference"]["decoder.onnx"]["picture"][3] += 0.01
    manifest.write_text(json.dumps(record))
    done = command("serve", tmp_path / "off", "--port", free_port(), succeeds=False)
    assert "decoder of off misses its reference output" in done.stderr


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_threads_follow_the_containers_quota(files, limit, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == (limit or 64)


@pytest.mark.parametrize(("worker", "gpu"), [(0, "2"), (1, "5"), (2, "2")])
def test_workers_take_the_visible_gpus_in_turn(worker, gpu, monkeypatch):
    environment = {"CUDA_VISIBLE_DEVICES": "2,5"}
    monkeypatch.setattr("os.environ", environment)
    take_gpu(worker)
    assert environment["CUDA_VISIBLE_DEVICES"] == gpu


@pytest.mark.parametrize("padding", [0, 2**20], ids=["small file", "large file"])
def test_nothing_is_drawn_for_clients_that_have_gone(padding):
    """Each of these pictures takes seconds."""
    image = IMAGE + bytes(padding)
    head = "POST /traverse?concept=c0&steps=22&size=1024 HTTP/1.1\r\nHost: x\r\nContent-Length: "
    with serving("tomato") as server, contextlib.ExitStack() as clients:
        for _ in range(MAX_DRAWINGS):
            client = socket.create_connection(("127.0.0.1", server.base_url.port))
            clients.enter_context(client).sendall(f"{head}{len(image)}\r\n\r\n".encode() + image)
        eventually(lambda: total(server, "queue_depth", queue="drawing") > MAX_DRAWINGS / 2)
        clients.close()
        eventually(lambda: total(server, "requests_total", route="/traverse") == MAX_DRAWINGS)
        assert total(server, "requests_total", route="/traverse", status="499") > MAX_DRAWINGS / 2
        assert server.post("/locate", content=IMAGE).is_success
        assert total(server, "stage_seconds_count", stage="drawing") < MAX_DRAWINGS / 2
        assert '"level":"error"' not in server.log()
