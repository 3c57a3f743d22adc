"""The listener beside `score`, its memory, and the worklist's speed. See docs/results.md.

    python benchmarks/hospital.py rate DICOMS WORK        # needs dcmtk's storescu
    python benchmarks/hospital.py memory DICOMS WORK
    python benchmarks/hospital.py worklist WORK

DICOMS is a folder of chest DICOM files. Their copies get new UIDs, and are a study each.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import httpx
import numpy as np
import psutil
import pydicom
from pydicom.uid import generate_uid

from conceptlens.cases import tables, worklist
from conceptlens.cases.opening import plan_store
from conceptlens.cases.store import CaseStore
from conceptlens.runtime.model import load_model
from load import free_port, running

COMMAND = [sys.executable, "-m", "conceptlens"]
SENDERS = 4


def copies(dicoms: Path, folder: Path, count: int) -> Path:
    """In a folder for each sender."""
    if not folder.exists():
        originals = map(pydicom.dcmread, sorted(dicoms.glob("*.dcm")))
        for number, dataset in enumerate(islice(cycle(originals), count)):
            dataset.StudyInstanceUID = generate_uid()
            dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
            (folder / str(number % SENDERS)).mkdir(parents=True, exist_ok=True)
            dataset.save_as(folder / str(number % SENDERS) / f"{number}.dcm")
    return folder


def listen(
    model: str, files: Path, count: int, watch: Callable[[psutil.Process, int], None], *more: str
) -> float:
    """Seconds from the start of the command until every image is a case."""
    port, metrics = free_port(), free_port()
    ask = partial(httpx.get, f"http://127.0.0.1:{metrics}/metrics", trust_env=False, verify=False)
    storescu = Path(shutil.which("dcmcjpeg")).with_name("storescu")  # pynetdicom has one too
    send = [storescu, "-xy", "+sd", "-aec", "CONCEPTLENS", "127.0.0.1", str(port)]
    started = time.perf_counter()
    with tempfile.TemporaryDirectory(dir=files.parent) as scratch:
        options = ["--model", model, "--cases", "store", "--port", port, "--metrics-port", metrics]
        with running([*COMMAND, "listen", *options, *more], ask, cwd=scratch) as listener:
            while "Listening" not in listener.log.read_text():
                time.sleep(0.05)
            quick = os.environ | {"TCP_NODELAY": "1"}
            senders = [subprocess.Popen([*send, each], env=quick) for each in files.iterdir()]
            done = 0
            while done < count:
                time.sleep(0.25)
                line = ask().text.partition('files_total{outcome="scored"} ')[2]
                watch(listener.process, done := int(float(line.split()[0])))
            assert not any(each.wait() for each in senders)
            return time.perf_counter() - started


def rate(dicoms: Path, work: Path, model: str, count: int) -> None:
    files, rounds = copies(dicoms, work / f"copies-{count}", count), []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as scratch:
            started = time.perf_counter()
            score = [*COMMAND, "score", files, "--model", model, "--out", f"{scratch}/r.csv"]
            subprocess.run(score, check=True, capture_output=True)
            scoring = time.perf_counter() - started
        rounds.append((scoring, listen(model, files, count, lambda *_: None)))
    for scoring, listening in rounds:
        rates = f"score {count / scoring:.0f}/s, listen {count / listening:.0f}/s"
        print(f"{model}: {rates}: {scoring / listening:.0%}")


def memory(dicoms: Path, work: Path, model: str, count: int) -> None:
    marks = list(range(count // 5, count + 1, count // 5))

    def watch(process: psutil.Process, done: int) -> None:
        while marks and done >= marks[0]:
            size = sum(each.memory_info().rss for each in (process, *process.children(True)))
            print(f"{marks.pop(0):,} images: {size / 2**20:.0f} MiB in all processes", flush=True)

    listen(model, copies(dicoms, work / f"copies-{count}", count), count, watch)


@contextlib.contextmanager
def filled_store(folder: Path, model: str, count: int, database: str | None) -> Iterator[CaseStore]:
    """With made-up cases over three years, written in bulk, and no images."""
    store = plan_store(load_model(model).manifest, folder, database).carry_out()
    random, labels = np.random.default_rng(0), store.folder.settings.labels
    for first in range(store.page(worklist.Query()).total, count, 10_000):
        cases, entries = [], []
        for id in range(first + 1, first + 10_001):
            score, doubt, when, fate = random.random(4).tolist()
            findings = [labels[id % len(labels)]] if score > 0.6 else []
            shared = {
                "date": worklist.date_number(datetime(2023, 1, 1) + timedelta(1095 * when)),
                "doubt": doubt,
                "score": score,
                "state": "open" if fate < 0.8 else "agreed",
                "drawn": id % 10 == 0,
            }
            texts = dict.fromkeys(("image", "name", "patient", "instance"), f"{id:032x}")
            texts |= dict.fromkeys(
                ("station", "model", "version", "stratum", "tags", "headline"), ""
            )
            fixed = {"received": 0, "last_arrival": 0, "chance": 0.1, "uncertain": []}
            fixed["status"] = "assessed"
            cases.append({"id": id, "findings": findings, **shared, **texts, **fixed})
            topics = ["finding", f"label:{findings[0]}"] if findings else ["none"]
            entries += [
                {"case_id": id, "topic": each, **shared} for each in (worklist.ALL, *topics)
            ]
        with store.database.writing() as connection:
            connection.execute(tables.cases.insert(), cases)
            connection.execute(tables.entries.insert(), entries)
            worklist.change_tallies(store.database, connection, entries, [])
    with contextlib.closing(store):
        yield store


def pages(work: Path, model: str, database: str | None) -> None:
    label = load_model(model).manifest.labels[0].name
    month = {"since": date(2024, 3, 1), "until": date(2024, 3, 31)}
    queries = {
        "Open, newest first": worklist.Query(state="open"),
        "All, by doubt": worklist.Query(sort="doubt"),
        "One finding, by its score": worklist.Query(finding=label, sort="finding"),
        "Drawn and open": worklist.Query(state="open", drawn=True),
        "A page in the middle": worklist.Query(after="0_20240601000000_1"),
        "One month, by date": worklist.Query(**month),
        "One month, by doubt": worklist.Query(**month, sort="doubt"),
    }
    times: dict[str, list[float]] = {name: [] for name in queries}
    for count in (10_000, 1_000_000):
        with filled_store(work / "store", model, count, database) as store:
            for name, query in queries.items():
                runs = timeit.repeat(partial(store.page, query), number=1, repeat=31)
                times[name].append(1000 * float(np.median(runs)))
    for name, (few, many) in times.items():
        print(f"| {name} | {few:.1f} ms | {many:.1f} ms | {many / few:.1f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="chest")
    commands = parser.add_subparsers(required=True)
    for function, count in ((rate, 1200), (memory, 10_000)):
        command = commands.add_parser(function.__name__)
        command.add_argument("dicoms", type=Path)
        command.add_argument("work", type=Path)
        command.add_argument("--count", type=int, default=count)
        command.set_defaults(function=function)
    command = commands.add_parser("worklist")
    command.add_argument("work", type=Path)
    command.add_argument("--database", help="the URL of an empty PostgreSQL database")
    command.set_defaults(function=pages)
    options = vars(parser.parse_args())
    options.pop("function")(**options)


if __name__ == "__main__":
    main()
