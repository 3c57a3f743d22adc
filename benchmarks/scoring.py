"""`conceptlens score` beside the script that a user would write. See docs/results.md.

    python benchmarks/scoring.py speed FULL_SIZE WORK ROUNDS
    python benchmarks/scoring.py memory WORK

FULL_SIZE holds the folders dicom and tomato, with images as their makers released them.
Each contender is a whole command, start-up included, on all cores.
"""

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from conceptlens.util.machine import usable_cores

CORES = usable_cores()
KINDS = {  # folder, model, files
    "JPEG leaves, 256 px": ("tomato", "leaves", 6000),
    "JPEG DICOM, 1024 px": ("dicom", "chest", 3000),
}


def usual_script(folder: Path, out: Path) -> None:
    """pydicom or Pillow in a DataLoader, ResNet-18 in PyTorch, and the probabilities in a CSV.

    The network is cut after its third stage, and its head is untrained, which costs the same.
    """
    import numpy as np
    import pydicom
    import torch
    from PIL import Image
    from pydicom.pixels import apply_modality_lut, apply_voi_lut
    from torch.utils.data import DataLoader
    from torchvision.models import resnet18

    files = sorted(path for path in folder.rglob("*") if path.is_file())

    class Images:
        def __len__(self) -> int:
            return len(files)

        def __getitem__(self, index: int) -> tuple[str, np.ndarray]:
            if files[index].suffix == ".dcm":
                dataset = pydicom.dcmread(files[index])
                pixels = apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset)
                image = Image.fromarray(pixels)
            else:
                image = Image.open(files[index])
            return str(files[index]), np.array(image.resize((224, 224)).convert("RGB"))

    network = resnet18().eval().to(memory_format=torch.channels_last)
    network.layer4, network.fc = torch.nn.Identity(), torch.nn.Linear(256, 10)
    with out.open("w", newline="") as file, torch.inference_mode():
        for names, pixels in DataLoader(Images(), batch_size=8, num_workers=CORES):
            chances = network(pixels.permute(0, 3, 1, 2) / 255).softmax(1).tolist()
            csv.writer(file).writerows([n, *row] for n, row in zip(names, chances, strict=True))


def _seconds_to_encode(name: str, files: list[Path]) -> float:
    from conceptlens.runtime.model import load_model

    model = load_model(name, threads=1)
    started = time.perf_counter()
    for file in files:
        model.encode([model.read(file)])
    return time.perf_counter() - started


def limit_of(folder: Path, model: str) -> float:
    """Return the seconds of our reader and the encoder alone, on all cores, without start-up."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    shares = [files[core::CORES] for core in range(CORES)]
    with ProcessPoolExecutor(CORES) as pool:
        return max(pool.map(partial(_seconds_to_encode, model), shares))


def repeated(originals: list[Path], count: int, folder: Path) -> Path:
    if not folder.exists():
        for number, source in enumerate(islice(cycle(originals), count)):
            target = folder / str(number // 100) / f"{number}{source.suffix}"
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    return folder


def score_command(folder: Path, model: str, scratch: str) -> list[str]:
    out = Path(scratch, "ours.csv")
    return [
        sys.executable,
        "-m",
        "conceptlens",
        "score",
        str(folder),
        "--model",
        model,
        f"--out={out}",
    ]


def timed(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def speed(full_size: Path, work: Path, rounds: int) -> None:
    print("| Files | Count | Ours, files/s | The script | Ratio | Share of the limit |")
    for kind, (name, model, count) in KINDS.items():
        originals = sorted(path for path in (full_size / name).iterdir() if path.suffix != ".csv")
        folder = repeated(originals, count, work / name)
        for _ in range(rounds):
            limit = limit_of(folder, model)
            with tempfile.TemporaryDirectory() as scratch:
                ours = timed(score_command(folder, model, scratch))
                theirs = timed(
                    [sys.executable, __file__, "script", str(folder), f"{scratch}/t.csv"]
                )
            rates = f"{count / ours:.0f} | {count / theirs:.0f}"
            print(f"| {kind} | {count:,} | {rates} | {theirs / ours:.1f} | {limit / ours:.0%} |")


def memory(work: Path) -> None:
    import psutil

    import conceptlens

    work.mkdir(parents=True, exist_ok=True)
    conceptlens.load("tomato").sample(size=64, caption=False).save(work / "sample.jpg")
    for count in (10_000, 100_000):
        folder, peak = repeated([work / "sample.jpg"], count, work / f"small-{count}"), 0
        with tempfile.TemporaryDirectory() as scratch:
            job = psutil.Popen(score_command(folder, "tomato", scratch), stderr=subprocess.DEVNULL)
            while job.poll() is None:
                try:
                    peak = max(peak, sum(p.memory_info().rss for p in (job, *job.children(True))))
                except psutil.NoSuchProcess:
                    continue
                time.sleep(0.1)
        assert job.returncode == 0
        print(f"{count:,} files: at most {peak / 2**20:.0f} MiB in all processes", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    for name, function, types in (
        ("speed", speed, {"full_size": Path, "work": Path, "rounds": int}),
        ("memory", memory, {"work": Path}),
        ("script", usual_script, {"folder": Path, "out": Path}),
    ):
        command = commands.add_parser(name)
        command.set_defaults(function=function)
        for argument, kind in types.items():
            command.add_argument(argument, type=kind)
    options = vars(parser.parse_args())
    options.pop("function")(**options)


if __name__ == "__main__":
    main()
