"""Starts servers on loopback, and loads them with wrk."""

import contextlib
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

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


@dataclass(frozen=True)
class Running:
    process: psutil.Process
    start_seconds: float
    log: Path


@contextlib.contextmanager
def running(
    command: Sequence[object], environment: dict[str, str], url: str, bodies: Bodies
) -> Iterator[Running]:
    """From the moment that it has answered a prediction. Its log goes to a file."""
    with tempfile.NamedTemporaryFile("w+") as log:
        started = time.monotonic()
        process = psutil.Popen(list(map(str, command)), env=environment, stdout=log, stderr=log)
        try:
            while True:
                with contextlib.suppress(httpx.TransportError):
                    if bodies.post_first(url).is_success:
                        break
                if process.poll() is not None or time.monotonic() > started + 120:
                    raise SystemExit(
                        f"{command} didn't start:\n{Path(log.name).read_text()[-3000:]}"
                    )
                time.sleep(0.1)
            yield Running(process, time.monotonic() - started, Path(log.name))
        finally:
            family = [process, *process.children(recursive=True)] if process.poll() is None else []
            for each in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
