"""A watched folder's files are taken when they are finished, and each ends in a case."""

import pytest

from conceptlens import limits
from conceptlens.listener.watcher import PATIENCE_SECONDS
from helpers import encoded, marks
from hospital_parts import scan, summary
from listener_bench import Bench

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def bench(versions, tmp_path):
    (tmp_path / "in").mkdir()
    with Bench(tmp_path / "store", versions[0], watch=tmp_path / "in") as made:
        yield made


def watch(bench, seconds):
    for _ in range(0, seconds, 2):
        bench.watcher.look()
        bench.run()
        bench.wait(2)
    return [(each.name, each.status) for each in bench.cases() if each.state != "replaced"]


@pytest.mark.parametrize("fill", [b"", b"\0"], ids=["growing", "allocated"])
@pytest.mark.parametrize("written", [0, 0.05, 0.6])
@pytest.mark.parametrize("name", ["A1", "mark.png"])
def test_a_writers_pause_leaves_no_trace(bench, fill, written, name):
    content = scan(1) if name == "A1" else encoded(marks(1, 0, 1))
    done = int(written * len(content))
    (bench.watch / name).write_bytes(content[:done] + fill * (len(content) - done))
    assert watch(bench, 12) == []
    (bench.watch / name).write_bytes(content)
    assert watch(bench, 12) == [(name, "assessed")] and len(bench.cases()) == 1
    assert not list(bench.folder.glob("failed/*")) and not bench.inbox.backlog()


def test_a_file_that_is_open_for_writing_waits_however_long(bench):
    with (bench.watch / "a").open("wb", buffering=0) as file:
        file.write(scan(1)[:-2000])
        assert watch(bench, 3 * PATIENCE_SECONDS) == []
        file.write(scan(1)[-2000:])
    assert watch(bench, 6) == [("A1", "assessed")]


def test_a_damaged_file_fails_in_the_end_and_is_replaced_when_it_is_mended(bench, caplog):
    content = encoded(marks(1, 0, 1))
    (bench.watch / "a.png").write_bytes(content[:-900])
    assert watch(bench, 2 * PATIENCE_SECONDS) == [("a.png", "failed")]
    assert content[:-900] in [each.read_bytes() for each in bench.folder.glob("failed/*")]
    assert "a.png" not in caplog.text
    (bench.watch / "a.png").write_bytes(content)
    assert watch(bench, 6) == [("a.png", "assessed")]
    assert not list(bench.folder.glob("failed/*"))


def test_a_file_that_is_too_large_has_a_case_and_its_study_knows(bench):
    (bench.watch / "a").write_bytes(scan(1, bright=0))
    with (bench.watch / "b").open("wb") as file:
        file.write(scan(1, 1))
        file.truncate(limits.MAX_BYTES + 1)
    assert sorted(watch(bench, 6)) == [("A1", "assessed"), ("A1", "failed")]
    assert "larger than the limit" in summary(bench.run()[-1])
