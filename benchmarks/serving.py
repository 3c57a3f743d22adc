"""Explained predictions per second: ConceptLens, its peers, and the limit. See docs/results.md.

    pip install litserve mosec    # and wrk, from your system's packages
    python benchmarks/serving.py tomato IMAGES
    python benchmarks/serving.py leaves IMAGES --peers gradcam mosec --also ANOTHER-BUNDLE

The servers take turns, in several rounds, and each one's middle round counts. A peer runs under
each of its tunings, and every figure is its best.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil

import conceptlens
from conceptlens.runtime.model import load_model
from conceptlens.util.machine import usable_cores
from conceptlens.util.terminal import show_table
from conceptlens_training.backbones.sources import DEFAULT_BACKBONE
from load import Bodies, Running, Timing, free_port, running, workers_of, wrk

IMAGES, CONNECTIONS, LIMIT_BATCH = 10, 32, 16
OURS = "ConceptLens"
READERS = dict.fromkeys(("bentoml", "litserve", "mosec"), ("usual reader", "our reader"))
BACKBONES = {"ResNet-18": "microsoft/resnet-18", "our backbone": DEFAULT_BACKBONE}
READERS["gradcam"] = tuple(BACKBONES)


def tunings(workers: int) -> dict[str, list[dict[str, object]]]:
    return {
        "bentoml": [{"workers": workers, "batch": 32}],
        "gradcam": [{"workers": workers, "batch": batch} for batch in (2, 16)],
        "litserve": [{"workers": workers, "batch": batch} for batch in (1, 16)],
        "mosec": [{"workers": workers, "batch": batch} for batch in (1, 16)],
    }


def rate_without_http(model: str, bodies: Bodies, device: str, seconds: int) -> float:
    loaded = load_model(model, device, threads=1)
    images = [bodies.contents[number % IMAGES] for number in range(LIMIT_BATCH)]

    def run() -> None:
        encoding = loaded.encode([loaded.read(image) for image in images])
        loaded.familiar(encoding)
        loaded.classifier.classify(encoding.code)

    run()
    started, runs = time.perf_counter(), 0
    while time.perf_counter() < started + seconds:
        run()
        runs += 1
    return runs * LIMIT_BATCH / (time.perf_counter() - started)


def middle(rounds: list[Timing]) -> Timing:
    return sorted(rounds, key=lambda each: each.rate)[len(rounds) // 2]


@dataclass(frozen=True)
class Entrant:
    name: str
    server: Running
    url: str
    bodies: Bodies

    def signal_all(self, send: Callable[[psutil.Process], None]) -> None:
        for each in (self.server.process, *self.server.process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):  # a helper of its own that has just ended
                send(each)

    def time(self, connections: int, seconds: int) -> Timing:
        """Its processes are paused between turns, since some peers poll while idle."""
        self.signal_all(psutil.Process.resume)
        timing = wrk(self.url, self.bodies, connections, seconds)
        self.bodies.post_first(self.url)  # returns when the requests that wrk left are done
        if not self.name.startswith(OURS):
            self.signal_all(psutil.Process.suspend)
        assert not timing.failed, self.name
        return timing


class Contest:
    def __init__(self, model: str, files: list[Path], options: argparse.Namespace) -> None:
        self.model, self.options = model, options
        self.bodies = Bodies([file.read_bytes() for file in files[:IMAGES]])
        self.expected = conceptlens.load(model, device="cpu").predict(files[0]).model_dump()

    def started(self, stack: ExitStack, name: str, tuning: dict[str, object]) -> Entrant:
        """Running, warm, and known to give the full explanation."""
        port, peer, _, reader = free_port(), *name.partition(", ")
        url, environment, bodies = f"http://127.0.0.1:{port}/predict", dict(os.environ), self.bodies
        if peer == OURS:
            command = [
                sys.executable,
                "-m",
                "conceptlens",
                "serve",
                reader or self.model,
                "--port",
                port,
            ]
            command += ["--workers", self.options.workers, "--device", self.options.device]
        else:
            command = [sys.executable, Path(__file__).with_name("peers") / f"with_{peer}.py"]
            bodies = bodies if peer == "mosec" else bodies.as_forms()
            environment |= {
                "PEER_TUNING": json.dumps(tuning | {"backbone": BACKBONES.get(reader)}),
                "PEER_MODEL": self.model,
                "PEER_READER": reader,
                "PEER_PORT": str(port),
                "BENTOML_HOME": stack.enter_context(tempfile.TemporaryDirectory()),
                "BENTOML_DO_NOT_TRACK": "true",
            }
        ask = partial(bodies.post_first, url)
        server = stack.enter_context(running(command, ask, env=environment))
        answer = ask().json()
        answer = answer[0] if isinstance(answer, list) else answer
        if peer == "gradcam":
            assert answer["map"]
        elif peer != OURS or not reader:
            assert answer["predicted"] == self.expected["predicted"]
            assert [len(each["contributions"]) for each in answer["labels"]] == [
                len(each["contributions"]) for each in self.expected["labels"]
            ]
        entrant = Entrant(name, server, url, bodies)
        entrant.time(1, 1)
        return entrant

    def limit(self) -> float:
        workers, seconds = self.options.workers, self.options.seconds
        arguments = (self.model, self.bodies, self.options.device, seconds)
        with ProcessPoolExecutor(workers) as pool:
            rates = [pool.submit(rate_without_http, *arguments) for _ in range(workers)]
            return sum(each.result() for each in rates)

    def beyond_predictions(self, ours: Entrant) -> list[list[str]]:
        seconds, server, root = 4, ours.server, ours.url.removesuffix("predict")
        memory = max(each.memory_info().rss for each in workers_of(server.process)) / 2**20
        rows = [
            ["Start to first answer", f"{server.start_seconds:.1f} s"],
            ["Memory of a worker, after the load", f"{memory:.0f} MiB"],
        ]
        if "traverse" not in httpx.get(f"{root}models").json()["models"][0]["capabilities"]:
            return rows
        amounts = ours.bodies.post_first(ours.url).json()["labels"][0]["contributions"]
        concept = max(amounts, key=amounts.get)
        slider = f"{root}intervene?set={concept}:0.3&picture=true&caption=false&size=224"
        one_image = Bodies(self.bodies.contents[:1])
        moved, asked = (wrk(url, one_image, 1, seconds).median for url in (slider, ours.url))
        rows.append(
            ["A slider's picture: median", f"{moved:.1f} ms, {moved / asked:.1f} predictions"]
        )
        one = f"{root}traverse?concept={concept}"
        rows.append(
            ["/traverse, one concept: median", f"{wrk(one, self.bodies, 1, seconds).median:.0f} ms"]
        )
        rate = wrk(one, self.bodies, 8, seconds).rate
        rows.append(["/traverse, one concept, 8 connections", f"{rate:.0f}/s"])
        with ThreadPoolExecutor() as pool:
            pool.submit(wrk, one, self.bodies, 8, seconds + 1)
            time.sleep(0.5)
            beside = wrk(ours.url, self.bodies, 1, seconds)
        rows.append(["/predict beside that: median", f"{beside.median:.1f} ms"])
        rows.append(["/predict beside that: p99", f"{beside.p99:.0f} ms"])
        return rows

    def run(self) -> None:
        options, limits = self.options, []
        with ExitStack() as stack:
            entrants = [self.started(stack, OURS, {})] + [
                self.started(stack, f"{peer}, {reader}", tuning)
                for peer in options.peers
                for reader in READERS[peer]
                for tuning in tunings(options.workers)[peer]
            ]
            entrants += [self.started(stack, f"{OURS}, {each}", {}) for each in options.also]
            timings: dict[tuple[int, int], list[Timing]] = defaultdict(list)
            for connections in (1, CONNECTIONS):  # alone first: after a load, BentoML would wait
                for _ in range(options.rounds):
                    for number, each in enumerate(entrants):
                        seconds = options.seconds if connections > 1 else 1
                        timings[number, connections].append(each.time(connections, seconds))
                    limits += [self.limit()] if connections > 1 else []
            ours = [each for each in entrants if each.name.startswith(OURS)]
            others = [[[each.name, ""], *self.beyond_predictions(each)] for each in ours]

        def best(name: str, connections: int) -> list[Timing]:
            """The rounds of its best tuning."""
            own = (timings[n, connections] for n, each in enumerate(entrants) if each.name == name)
            return max(own, key=lambda rounds: middle(rounds).rate)

        def ratio(theirs: list[float]) -> str:
            """Of each round's pair: the median, and the range."""
            each = np.divide([timing.rate for timing in best(OURS, CONNECTIONS)], theirs)
            return f"{np.median(each):.2f}x ({each.min():.2f} to {each.max():.2f})"

        rows = [[self.model, "1: /s", "median", "p99", "32: /s", "median", "p99", "ours is"]]
        for name in dict.fromkeys(each.name for each in entrants):
            alone, busy = middle(best(name, 1)), middle(rounds := best(name, CONNECTIONS))
            cells = [(f"{t.rate:.0f}", f"{t.median:.1f}", f"{t.p99:.1f}") for t in (alone, busy)]
            rows.append([name, *cells[0], *cells[1], ratio([each.rate for each in rounds])])
        rows.append(["no HTTP", "", "", "", f"{np.median(limits):.0f}", "", "", ratio(limits)])
        show_table(rows)
        for table in others:
            show_table(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("images", type=Path, help="a folder of JPEG or 8-bit DICOM files")
    parser.add_argument("--also", nargs="*", default=[], help="other bundles for ConceptLens")
    parser.add_argument("--workers", type=int, default=usable_cores())
    parser.add_argument("--seconds", type=int, default=3, help="of each turn under load")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu", help="for ConceptLens and the limit")
    parser.add_argument(
        "--peers", nargs="*", default=["bentoml", "mosec"], choices=list(tunings(1))
    )
    options = parser.parse_args()
    files = sorted(f for f in options.images.rglob("*") if f.suffix.lower() in (".jpg", ".dcm"))
    Contest(options.model, files, options).run()


if __name__ == "__main__":
    main()
