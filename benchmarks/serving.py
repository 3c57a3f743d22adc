"""Explained predictions per second: ConceptLens, its peers, and the limit. See docs/results.md.

    pip install litserve mosec    # and wrk, from your system's packages
    python benchmarks/serving.py LEAVES DICOMS

Each peer runs under each of its tunings, and every figure is its best.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

import conceptlens
from conceptlens.cli.terminal import show_table
from conceptlens.cores import usable_cores
from load import Bodies, Running, Timing, free_port, running, wrk

IMAGES, CONNECTIONS, LIMIT_BATCH = 10, 32, 16


def tunings(workers: int) -> dict[str, list[dict[str, object]]]:
    return {
        "bentoml": [{"workers": workers, "batch": batch} for batch in (8, 32)],
        "litserve": [
            {"workers": workers, "batch": batch, "zmq": zmq}
            for batch, zmq in ((1, False), (16, False), (16, True))
        ],
        "mosec": [
            {"workers": workers, "batch": batch, "stages": stages}
            for batch, stages in ((1, 1), (16, 1), (16, 2))
        ],
    }


def rate_without_http(model: str, bodies: Bodies, device: str, seconds: int) -> float:
    predictor = conceptlens.load(model, device=device, threads=1)._predictor
    images = [bodies.contents[number % IMAGES] for number in range(LIMIT_BATCH)]

    def run() -> None:
        pixels = np.stack([predictor.read(image).pixels for image in images])
        predictor.score(predictor.encode(pixels)["code"])

    run()
    started, runs = time.perf_counter(), 0
    while time.perf_counter() < started + seconds:
        run()
        runs += 1
    return runs * LIMIT_BATCH / (time.perf_counter() - started)


class Contest:
    def __init__(self, model: str, files: list[Path], options: argparse.Namespace) -> None:
        self.model, self.options, self.port = model, options, free_port()
        self.bodies = Bodies([file.read_bytes() for file in files[:IMAGES]])
        self.expected = conceptlens.load(model, device="cpu").predict(files[0]).model_dump()
        self.url = f"http://127.0.0.1:{self.port}/predict"

    def timed(self, bodies: Bodies) -> tuple[Timing, Timing]:
        """Alone, and under load; after a check that the answer is the full explanation."""
        answer = bodies.post_first(self.url).json()
        answer = answer[0] if isinstance(answer, list) else answer
        assert answer["predicted"] == self.expected["predicted"]
        assert all(a["contributions"].keys() for a in answer["labels"])
        assert len(answer["labels"]) == len(self.expected["labels"])
        timings = []
        for connections in (1, CONNECTIONS):  # alone first: after a load, BentoML waits for batches
            wrk(self.url, bodies, connections, 2)  # warms every worker, and BentoML's tuner
            timings.append(wrk(self.url, bodies, connections, self.options.seconds))
        return timings[0], timings[1]

    def limit(self) -> float:
        workers, seconds = self.options.workers, self.options.seconds
        arguments = (self.model, self.bodies, self.options.device, seconds)
        with ProcessPoolExecutor(workers) as pool:
            rates = [pool.submit(rate_without_http, *arguments) for _ in range(workers)]
            return sum(each.result() for each in rates)

    def conceptlens(self) -> AbstractContextManager[Running]:
        command = [sys.executable, "-m", "conceptlens", "serve", self.model, "--port", self.port]
        command += ["--workers", self.options.workers, "--device", self.options.device]
        return running(command, dict(os.environ), self.url, self.bodies)

    def peer(self, name: str, reader: str, tuning: dict[str, object]) -> tuple[Timing, Timing]:
        bodies = self.bodies if name == "mosec" else self.bodies.as_forms()
        with tempfile.TemporaryDirectory() as home:
            environment = os.environ | {
                "PEER_TUNING": json.dumps(tuning),
                "PEER_MODEL": self.model,
                "PEER_READER": reader,
                "PEER_PORT": str(self.port),
                "BENTOML_HOME": home,
                "BENTOML_DO_NOT_TRACK": "true",
            }
            script = Path(__file__).with_name("peers") / f"with_{name}.py"
            with running([sys.executable, script], environment, self.url, bodies):
                timings = self.timed(bodies)
        print(self.model, name, reader, tuning, *timings, file=sys.stderr)
        return timings

    def beyond_predictions(self, server: Running) -> list[list[str]]:
        seconds, root = self.options.seconds, self.url.removesuffix("predict")
        children = server.process.children()
        workers = [each for each in children if "--worker-id" in each.cmdline()]
        memory = max(each.memory_info().rss for each in workers) / 2**20
        rows = [
            ["Start to first answer", f"{server.start_seconds:.1f} s"],
            ["Memory of a worker, after the load", f"{memory:.0f} MiB"],
        ]
        one = f"{root}traverse?concept={self.expected['concepts'][0]['id']}"
        for name, url in (("one concept", one), ("all concepts", f"{root}traverse")):
            alone = wrk(url, self.bodies, 1, seconds)
            rows.append([f"/traverse, {name}: median alone", f"{alone.median:.0f} ms"])
        with ThreadPoolExecutor() as pool:
            drawing = pool.submit(wrk, one, self.bodies, 16, seconds + 1)
            time.sleep(0.5)
            beside = wrk(self.url, self.bodies, 1, seconds)
        rows.append(["/traverse, one concept, 16 connections", f"{drawing.result().rate:.0f}/s"])
        rows.append(
            ["/predict beside that: median, p99", f"{beside.median:.1f}, {beside.p99:.0f} ms"]
        )
        return rows

    def run(self) -> None:
        with self.conceptlens() as server:
            results = {"ConceptLens": [self.timed(self.bodies)]}
            others = self.beyond_predictions(server)
        limit = self.limit()
        for reader in ("usual", "ours"):
            for name in self.options.peers:
                results[f"{name}, {reader} reader"] = [
                    self.peer(name, reader, each) for each in tunings(self.options.workers)[name]
                ]
        ours = results["ConceptLens"][0][1].rate
        rows = [[self.model, "1: /s", "median", "p99", "32: /s", "median", "p99", "ours is"]]
        for name, runs in results.items():
            sound = [each for each in runs if not each[0].failed and not each[1].failed]
            alone = min((each[0] for each in sound), key=lambda each: each.median)
            busy = max((each[1] for each in sound), key=lambda each: each.rate)
            cells = [(f"{t.rate:.0f}", f"{t.median:.1f}", f"{t.p99:.1f}") for t in (alone, busy)]
            rows.append([name, *cells[0], *cells[1], f"{ours / busy.rate:.2f}x"])
        rows.append(["no HTTP", "", "", "", f"{limit:.0f}", "", "", f"{ours / limit:.2f}x"])
        show_table(rows)
        show_table([["ConceptLens", self.model], *others])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("leaves", type=Path, help="a folder of 256 px JPEG leaves")
    parser.add_argument("dicoms", type=Path, help="a folder of 8-bit chest DICOM files")
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--seconds", type=int, default=6)
    parser.add_argument("--device", default="cpu", help="for ConceptLens and the limit")
    parser.add_argument("--peers", nargs="*", default=list(tunings(1)), choices=list(tunings(1)))
    options = parser.parse_args()
    for model, folder in (("tomato", options.leaves), ("chestxray14", options.dicoms)):
        files = sorted(f for f in folder.rglob("*") if f.suffix.lower() in (".jpg", ".dcm"))
        Contest(model, files, options).run()


if __name__ == "__main__":
    main()
