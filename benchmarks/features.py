"""Times every feature through each interface, on a small and a large input. See docs/results.md.

    python benchmarks/features.py leaves IMAGES

IMAGES is a folder of class folders, or has a label table. The large image is one of them, enlarged
to 4,000 px and with grain. A command is timed whole, with its start, and its memory is the peak of
all its processes. The page is timed in Chromium.
"""

import argparse
import io
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import sync_playwright

import conceptlens
from conceptlens.labels import Columns, read_dataset
from conceptlens.util.terminal import show_table
from load import free_port, running, workers_of

COMMAND = [sys.executable, "-m", "conceptlens"]
LARGE_SIDE, FEW, MANY, REPEATS = 4000, 60, 1000, 5
Row = tuple[str, str, str, float, float | None]
"""A feature, its interface and its input, with the seconds, and the MiB if they are known."""


def median_seconds(work: Callable[[], object]) -> float:
    work()
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def timed_command(*arguments: object) -> tuple[float, float]:
    """Return the seconds, and the most MiB that all its processes held at once."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as errors:
        process = psutil.Popen(
            [*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=errors
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = (process, *process.children(recursive=True))
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.03)
        errors.seek(0)
        assert process.returncode == 0, errors.read().decode()
    return time.perf_counter() - started, peak / 2**20


def enlarged(path: Path) -> bytes:
    image = np.asarray(Image.open(path).convert("RGB").resize((LARGE_SIDE, LARGE_SIDE)))
    grain = np.random.default_rng(0).integers(-3, 4, image.shape, np.int16)
    content = io.BytesIO()
    Image.fromarray((image + grain).clip(0, 255).astype(np.uint8)).save(content, "JPEG", quality=90)
    return content.getvalue()


class Features:
    def __init__(self, name: str, data: Path, work: Path) -> None:
        self.name, self.work, self.model = name, work, conceptlens.load(name, device="cpu")
        dataset = read_dataset(data, Columns(labels=("label",)))
        order = np.random.default_rng(1).permutation(len(dataset.files))
        self.folders = {f"{count:,} images": work / str(count) for count in (FEW, MANY)}
        for count, folder in zip((FEW, MANY), self.folders.values(), strict=True):
            for row in order[:count]:
                (own := folder / dataset.labels[dataset.targets[row].argmax()]).mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(dataset.files[row], own / f"{row}{dataset.files[row].suffix}")
        self.images = {"small image": dataset.files[order[0]], "large image": work / "large.jpg"}
        self.images["large image"].write_bytes(enlarged(dataset.files[order[0]]))
        prediction = self.model.predict(self.images["small image"])
        amounts = prediction.labels[0].contributions
        self.concept, self.label = max(amounts, key=amounts.__getitem__), prediction.labels[1].name

    def of_one_image(self) -> dict[str, dict[str, object]]:
        """Return the options of each feature that takes an image."""
        return {
            "predict": {},
            "locate": {},
            "intervene": {"set": f"{self.concept}:0"},
            "counterfactual": {"label": self.label},
            "traverse": {"concept": self.concept},
        }

    def in_python(self) -> Iterator[Row]:
        model = self.model
        calls: dict[str, Callable[[Path], object]] = {
            "predict": model.predict,
            "locate": lambda image: model.locate(image).png(),
            "intervene": lambda image: model.intervene(image, {self.concept: 0}).png(),
            "counterfactual": lambda image: model.counterfactual(image, self.label).png(),
            "traverse": lambda image: model.traverse(image, self.concept).png(),
        }
        for feature, call in calls.items():
            for size, image in self.images.items():
                yield feature, "Python", size, median_seconds(lambda: call(image)), None  # noqa: B023
        for size, folder in self.folders.items():
            started = time.perf_counter()
            model.predict_batch(folder.glob("*/*"))
            yield "predict", "Python", size, time.perf_counter() - started, None

    def as_commands(self) -> Iterator[Row]:
        model = ("--model", self.name)
        for feature, options in self.of_one_image().items():
            flags = [f"--{name}={value}" for name, value in options.items()]
            flags += [] if feature == "predict" else [f"--out={self.work / 'picture.png'}"]
            for size, image in self.images.items():
                yield feature, "command", size, *timed_command(feature, image, *model, *flags)
        for size, folder in self.folders.items():
            out = self.work / f"out-{folder.name}"
            commands = {
                "inspect": (folder,),
                "score": (folder, *model, f"--out={out}.csv"),
                "evaluate": (folder, *model, "--split=all"),
                "examples": (folder, *model, f"--out={out}.png"),
                "calibrate": (folder, *model, "--split=all", f"--out={out}"),
                "compare": (folder, *model, f"--model={out}", "--split=all"),
            }
            for feature, arguments in commands.items():
                yield feature, "command", size, *timed_command(feature, *arguments)

    def over_http(self, client: httpx.Client) -> Iterator[Row]:
        for feature, options in self.of_one_image().items():
            query = options | ({} if feature == "predict" else {"format": "png"})
            for size, image in self.images.items():
                content = image.read_bytes()

                def ask() -> None:
                    # A new last byte, or the server would reuse what it kept of the image.
                    body = content + np.random.bytes(8)  # noqa: B023
                    client.post(feature, params=query, content=body).raise_for_status()  # noqa: B023

                yield feature, "HTTP", size, median_seconds(ask), None
        files = [("image", each.read_bytes()) for each in (self.work / str(FEW)).glob("*/*")][:32]
        seconds = median_seconds(
            lambda: client.post("predict/batch", files=files).raise_for_status()
        )
        yield "predict", "HTTP", "32 images", seconds, None

    def in_the_page(self, url: str) -> Iterator[Row]:
        inputs = {size: [image] for size, image in self.images.items()}
        inputs[f"{FEW} images"] = list((self.work / str(FEW)).glob("*/*"))
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            for size, files in inputs.items():
                page = browser.new_page()
                page.goto(f"{url}#{self.name}/case")
                with page.expect_file_chooser() as chooser:
                    page.get_by_role("button", name="Add images", exact=True).click()
                started = time.perf_counter()
                chooser.value.set_files(files)
                page.locator("#tray li").nth(len(files) - 1).wait_for()
                page.locator(".waiting, [aria-busy=true]").first.wait_for(state="detached")
                yield "predict and locate", "page", size, time.perf_counter() - started, None
                page.close()

    def served(self) -> Iterator[Row]:
        url = f"http://127.0.0.1:{(port := free_port())}/"
        with (
            httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
            running(
                [*COMMAND, "serve", self.name, "--port", port], lambda: client.get("models")
            ) as server,
        ):
            rows = [*self.over_http(client), *self.in_the_page(url)]
            memory = max(each.memory_info().rss for each in workers_of(server.process)) / 2**20
            yield "serve, to the first answer", "command", "", server.start_seconds, memory
            yield from rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        features = Features(options.model, options.images, Path(work))
        rows = [*features.in_python(), *features.served(), *features.as_commands()]
    table = [["Feature", "Interface", "Input", "Milliseconds", "Peak MiB"]]
    for *names, seconds, memory in sorted(rows, key=lambda row: row[0]):
        table.append([*names, f"{1000 * seconds:,.0f}", f"{memory:.0f}" if memory else ""])
    show_table(table)


if __name__ == "__main__":
    main()
