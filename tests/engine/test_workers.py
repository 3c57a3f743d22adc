from contextlib import closing

import pytest

from conceptlens.util.workers import WorkerCrashed, WorkerProcess, WorkerRefused

MODULE = """
import os, time
from conceptlens.errors import NotFound
from conceptlens.util.workers import deadline

def handle(request):
    print("noise")
    if request == b"refuse":
        raise NotFound("no such thing")
    if request == b"fail":
        return {}["key"]
    if request == b"abort":
        os.abort()
    if request == b"hang":
        with deadline(0.1):
            time.sleep(60)
    return request[::-1]
"""


@pytest.fixture
def worker(tmp_path, monkeypatch):
    (tmp_path / "example.py").write_text(MODULE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with closing(WorkerProcess("example")) as process:
        yield process


def test_a_worker_answers_and_goes_on_after_a_refusal(worker):
    with pytest.raises(WorkerRefused, match="no such thing"):
        worker.ask(b"refuse")
    assert worker.ask(b"abc" * 100_000) == b"cba" * 100_000


@pytest.mark.parametrize(
    ("request_", "cause"), [(b"fail", "KeyError"), (b"abort", "Aborted"), (b"hang", "Timeout")]
)
def test_a_crash_keeps_its_traceback(worker, request_, cause):
    with pytest.raises(WorkerCrashed) as crash:
        worker.ask(request_)
    assert cause in crash.value.traceback and "example.py" in crash.value.traceback
    assert not worker.is_alive()
