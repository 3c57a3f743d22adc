"""Good, damaged, oversized and broken-off requests, mixed, on a real server. See docs/results.md.

    python benchmarks/soak.py --requests 100000

It fails on a 500, on any other unexpected status, and on an answer that isn't that image's own.
"""

import argparse
import asyncio
import io
import random
import struct
import sys
import zlib
from collections import Counter
from dataclasses import dataclass

import aiohttp
import numpy as np
from PIL import Image
from pydicom import Dataset, uid

import conceptlens
from conceptlens.limits import MAX_BYTES
from conceptlens.util.terminal import show_table
from load import Bodies, free_port, running, workers_of

MODELS, CONNECTIONS, SAMPLES = ("tomato", "ecr"), 32, 10
SHARES = {
    "good": 60,
    "form": 8,
    "batch": 2,
    "large": 0.3,
    "traversal": 0.7,
    "damaged": 15,
    "huge picture": 4,
    "huge body": 3,
    "left during the upload": 4,
    "left before the answer": 3,
}


@dataclass(frozen=True)
class Known:
    content: bytes
    logits: dict[str, dict[str, float]]


def as_file(image: Image.Image, format: str) -> bytes:
    content = io.BytesIO()
    if format != "DICOM":
        image.save(content, format)
        return content.getvalue()
    dataset = Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(np.asarray(image), "RGB", 8)
    dataset.save_as(content, enforce_file_format=True)
    return content.getvalue()


def known_images(count: int, side: int, formats: list[str]) -> list[Known]:
    models, found = [conceptlens.load(name, device="cpu") for name in MODELS], []
    for number in range(count):
        cells = np.random.default_rng([side, number]).integers(0, 256, (6, 6, 3), np.uint8)
        content = as_file(
            Image.fromarray(cells).resize((side, side)), formats[number % len(formats)]
        )
        logits = {m.name: {x.name: x.logit for x in m.predict(content).labels} for m in models}
        found.append(Known(content, logits))
    return found


class Soak:
    def __init__(self, port: int) -> None:
        self.port, self.random = port, random.Random(0)
        self.small = known_images(100, 96, ["JPEG", "PNG", "DICOM", "TIFF", "WEBP"])
        self.large = known_images(2, 1500, ["JPEG", "DICOM"])
        header = b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0)
        png = self.small[1].content
        self.huge = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
        self.statuses, self.wrong = Counter[tuple[str, int]](), 0

    def damaged(self, content: bytes) -> bytes:
        changed = bytearray(content[: self.random.choice([None, self.random.randrange(1, 900)])])
        for _ in range(self.random.randrange(4)):
            changed[self.random.randrange(min(len(changed), 600))] = self.random.randrange(256)
        return bytes(changed)

    async def raw(self, length: int, body: bytes, wait: bool) -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        head = f"POST /predict?model=tomato HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n"
        writer.write(head.encode() + body)
        status = int((await reader.readline()).split()[1]) if wait else 0
        writer.close()
        return status

    async def ask(self, http: aiohttp.ClientSession, kind: str) -> tuple[int, bool]:
        """The status, and whether the answer is right."""
        model = self.random.choices(MODELS, (4, 1))[0]
        images = self.random.sample(
            self.large if kind == "large" else self.small, 1 + 3 * (kind == "batch")
        )
        body, url = images[0].content, f"/predict?model={model}"
        if kind == "huge body":
            return (status := await self.raw(MAX_BYTES + 1, body, wait=True)), status == 413
        if kind.startswith("left"):
            return await self.raw(len(body) + ("upload" in kind), body, wait=False), True
        if kind in ("form", "batch"):
            body, url = aiohttp.FormData(), url.replace("?", "/batch?" if kind == "batch" else "?")
            for image in images:
                body.add_field("image", image.content, filename="image")
        elif kind == "traversal":
            url = "/traverse?model=tomato&concept=c0&size=64&steps=3&format=json"
        elif kind in ("damaged", "huge picture"):
            body = self.damaged(body) if kind == "damaged" else self.huge
        async with http.post(url, data=io.BytesIO(body) if kind == "large" else body) as response:
            status, answer = response.status, await response.json()
        if kind in ("damaged", "huge picture"):
            return status, status in ((200, 413, 415, 422) if kind == "damaged" else (413,))
        if status != 200 or kind == "traversal":
            return status, status == 200
        return status, all(
            abs(label["logit"] - image.logits[model][label["name"]]) <= 1e-3
            for image, result in zip(images, answer.get("results", [answer]), strict=True)
            for label in result["labels"]
        )

    async def send(self, count: int) -> None:
        kinds = self.random.choices(list(SHARES), list(SHARES.values()), k=count)

        async def client(http: aiohttp.ClientSession) -> None:
            while kinds:
                status, right = await self.ask(http, kind := kinds.pop())
                self.statuses[kind, status] += 1
                self.wrong += not right

        async with aiohttp.ClientSession(f"http://127.0.0.1:{self.port}") as http:
            await asyncio.gather(*(client(http) for _ in range(CONNECTIONS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    options, soak = parser.parse_args(), Soak(free_port())
    command = [sys.executable, "-m", "conceptlens", "serve", *MODELS, "--port", soak.port]
    command += ["--workers", options.workers, "--device", options.device]
    url, first = f"http://127.0.0.1:{soak.port}/predict?model=ecr", Bodies([soak.small[0].content])
    with running(command, lambda: first.post_first(url)) as server:
        memory = []
        for _ in range(SAMPLES):
            asyncio.run(soak.send(options.requests // SAMPLES))
            workers = workers_of(server.process)
            memory.append({each.pid: each.memory_info().rss / 2**20 for each in workers})
        failures = server.log.read_text().count('"level":"error"')
    counts = (
        [kind, str(status or "-"), str(n)] for (kind, status), n in sorted(soak.statuses.items())
    )
    show_table([["Request", "Status", "Count"], *counts])
    print("MiB in the workers after each tenth:", *(f"{sum(m.values()):.0f}" for m in memory))
    restarts = len(set().union(*memory)) - options.workers
    print(f"wrong answers: {soak.wrong}; errors in the log: {failures}; restarts: {restarts}")
    sys.exit(bool(soak.wrong or failures or restarts))


if __name__ == "__main__":
    main()
