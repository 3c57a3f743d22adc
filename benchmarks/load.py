"""Starts servers on loopback, for the tests too, and loads them with wrk."""

import contextlib
import json
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil

_START_SECONDS, _STOP_SECONDS = 180, 30
_SCRIPT = """
local requests, turn = {}, 0
init = function(args)
  for i = 2, #args do
    local body = io.open(args[i], "rb"):read("*a")
    requests[i - 1] = wrk.format("POST", nil, {["Content-Type"] = args[1]}, body)
  end
end
request = function()
  turn = turn % #requests + 1
  return requests[turn]
end
done = function(summary, latency)
  local e = summary.errors
  print(string.format('[%f, %f, %f, %d]', summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, e.status + e.read + e.timeout))
end
"""


@dataclass(frozen=True)
class Timing:
    rate: float
    median: float
    p99: float
    failed: int


@dataclass(frozen=True)
class Bodies:
    contents: Sequence[bytes]
    media_type: str = "application/octet-stream"

    def as_forms(self) -> "Bodies":
        head = (
            b'--the-boundary\r\nContent-Disposition: form-data; name="image"; filename="image"\r\n'
            b"Content-Type: application/octet-stream\r\n\r\n"
        )
        forms = [head + each + b"\r\n--the-boundary--\r\n" for each in self.contents]
        return Bodies(forms, "multipart/form-data; boundary=the-boundary")

    def post_first(self, url: str) -> httpx.Response:
        headers = {"Content-Type": self.media_type}
        return httpx.post(
            url, content=self.contents[0], headers=headers, timeout=60, trust_env=False
        )


def wrk(url: str, bodies: Bodies, connections: int, seconds: int) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(number)) for number in range(len(bodies.contents) + 1)]
        for file, content in zip(files, [_SCRIPT.encode(), *bodies.contents], strict=True):
            file.write_bytes(content)
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", "-s", files[0]]
        command = ["wrk", *options, url, "--", bodies.media_type, *files[1:]]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return Timing(*json.loads(output.splitlines()[-1]))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def workers_of(process: psutil.Process) -> list[psutil.Process]:
    """BentoML's."""
    return [each for each in process.children() if "--worker-id" in each.cmdline()]


@dataclass(frozen=True)
class Running:
    process: psutil.Popen
    start_seconds: float
    log: Path


@contextlib.contextmanager
def running(
    command: Sequence[object], ask: Callable[[], httpx.Response], **options: Any
) -> Iterator[Running]:
    """A server, from the moment that `ask` succeeds. Its log goes to a file."""
    with tempfile.NamedTemporaryFile() as file:
        started, log = time.monotonic(), Path(file.name)
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
        try:
            while not _succeeds(ask):
                if process.poll() is not None or time.monotonic() > started + _START_SECONDS:
                    raise RuntimeError(f"{command} didn't start:\n{log.read_text()[-3000:]}")
                time.sleep(0.1)
            yield Running(process, time.monotonic() - started, log)
        finally:
            _stop(process)


def _succeeds(ask: Callable[[], httpx.Response]) -> bool:
    try:
        return ask().is_success
    except httpx.TransportError:
        return False


def _stop(process: psutil.Popen) -> None:
    """Lets it tidy up, even if it is paused, and then kills what is left."""
    family = [process, *process.children(recursive=True)] if process.poll() is None else []
    _signal(family, signal.SIGCONT)
    _signal(family[:1], signal.SIGTERM)
    with contextlib.suppress(psutil.TimeoutExpired):
        process.wait(_STOP_SECONDS)
    _signal(family, signal.SIGKILL)
    process.wait()


def _signal(processes: Sequence[psutil.Process], number: int) -> None:
    for each in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.send_signal(number)
