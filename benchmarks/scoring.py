"""`conceptlens score` beside the script that a user would write. See docs/results.md.

    python benchmarks/scoring.py speed FULL_SIZE WORK
    python benchmarks/scoring.py memory WORK

FULL_SIZE holds the folders dicom, pneumonia, tomato and chestxray14, with images as their makers
released them. Each contender is a whole command, start-up included, on all cores.
"""

import argparse
import csv
import os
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

CORES, ROUNDS = usable_cores(), 3
EXPORTED = Path(__file__).parents[1] / "exported"
KINDS = {  # folder, model, channels, files
    "JPEG DICOM, 1024 px": ("dicom", "chestxray14", 1, 1500),
    "JPEG X-rays": ("pneumonia", "pneumonia", 1, 2500),
    "JPEG leaves, 256 px": ("tomato", "tomato", 3, 10000),
    "PNG X-rays, 1024 px": ("chestxray14", "chestxray14", 1, 1200),
}


def usual_script(folder: Path, model: str, channels: int, out: Path) -> None:
    """pydicom or Pillow in a DataLoader, the bundle's graphs, and the probabilities in a CSV."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime
    import pydicom
    from PIL import Image
    from pydicom.pixels import apply_modality_lut, apply_voi_lut
    from torch.utils.data import DataLoader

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
            image = image.convert("L" if channels == 1 else "RGB").resize((64, 64), Image.LANCZOS)
            return str(files[index]), np.array(image).reshape(64, 64, channels)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # its default spins against the loader, and is slower
    encoder, head = (
        onnxruntime.InferenceSession(EXPORTED / model / name, options, ["CPUExecutionProvider"])
        for name in ("encoder.onnx", "head.onnx")
    )
    with out.open("w", newline="") as file:
        for names, pixels in DataLoader(Images(), batch_size=32, num_workers=CORES):
            (code,) = encoder.run(["code"], {"pixels": pixels.numpy()})
            (logits,) = head.run(["logits"], {"code": code})
            csv.writer(file).writerows([n, *row] for n, row in zip(names, logits, strict=True))


def _decode(channels: int, path: Path) -> None:
    from conceptlens.images import Preprocessing, open_image

    open_image(path).pixels(Preprocessing(size=64, channels=channels))


def decode_only(folder: Path, channels: int) -> float:
    """Seconds for our reader alone, without start-up."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    _decode(channels, files[0])
    started = time.perf_counter()
    with ProcessPoolExecutor(CORES) as pool:
        list(pool.map(partial(_decode, channels), files, chunksize=32))
    return time.perf_counter() - started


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


def speed(full_size: Path, work: Path) -> None:
    print("| Files | Count | Ours, files/s | The script | Ratio | Share of the decode-only limit |")
    for kind, (name, model, channels, count) in KINDS.items():
        originals = sorted(path for path in (full_size / name).iterdir() if path.suffix != ".csv")
        folder = repeated(originals, count, work / name)
        limit = decode_only(folder, channels)  # also brings the files into the page cache
        rounds = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as scratch:
                ours = timed(score_command(folder, model, scratch))
                arguments = [folder, model, channels, Path(scratch, "theirs.csv")]
                theirs = timed([sys.executable, __file__, "script", *map(str, arguments)])
            rounds.append((theirs / ours, ours, theirs))
        rounds.sort()
        ratio, ours, theirs = rounds[ROUNDS // 2]
        spread = f"{ratio:.2f}x ({rounds[0][0]:.2f} to {rounds[-1][0]:.2f})"
        figures = f"{count / ours:.0f} | {count / theirs:.0f} | {spread} | {limit / ours:.0%}"
        print(f"| {kind} | {count:,} | {figures} |", flush=True)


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
        ("speed", speed, {"full_size": Path, "work": Path}),
        ("memory", memory, {"work": Path}),
        ("script", usual_script, {"folder": Path, "model": str, "channels": int, "out": Path}),
    ):
        command = commands.add_parser(name)
        command.set_defaults(function=function)
        for argument, kind in types.items():
            command.add_argument(argument, type=kind)
    options = vars(parser.parse_args())
    options.pop("function")(**options)


if __name__ == "__main__":
    main()
