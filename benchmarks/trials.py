"""Trainings that share one image cache, run side by side, and keep their figures."""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from conceptlens.choices import Kind
from conceptlens.util.terminal import show_table
from conceptlens_training.core.loop import Stage, train_stage
from conceptlens_training.core.run import Run
from conceptlens_training.data.cache import Cache
from conceptlens_training.methods import METHODS, open_run, read_config
from conceptlens_training.starting import choose_device, new_run, running

Figures = dict[str, float]


def plain(figures: Figures) -> Figures:
    return {name: float(each) for name, each in figures.items()}


class Silent:
    def note(self, text: str) -> None: ...

    def task(self, title: str) -> Callable[[int, int], None]:
        return lambda done, total: None


def cached(kind: Kind, data: Path, folder: Path, file: Path | None = None, **flags: Any) -> Path:
    """A run that is never trained. It holds the images for the trials."""
    if not (folder / "cache/index.npz").exists():
        config = read_config(kind, file, flags)
        images = METHODS[kind].read(data, config, None)
        with running(*new_run(folder, kind, images, config, None, Silent()), None, Silent()):
            pass
    return folder


@dataclass(frozen=True)
class Trial:
    name: str
    seed: int
    images: Path
    options: argparse.Namespace

    @property
    def device(self) -> torch.device:
        return choose_device(self.options.device)

    @property
    def folder(self) -> Path:
        recipe = self.options.recipe.stem if self.options.recipe else "defaults"
        return (
            self.images.parent / "runs" / f"{self.images.name}, {recipe}, {self.name}, {self.seed}"
        )

    @property
    def result(self) -> Path:
        return self.images.parent / "figures" / f"{self.folder.name}, {self.options.split}.json"

    def start(self, settings: dict[str, Any], file: Path | None = None) -> tuple[Run, Cache]:
        record = open_run(self.images).record
        options = self.options
        base = {"batch_size": options.batch_size, "steps": options.usual_steps}
        flags = {"seed": self.seed} | ({"steps": options.steps} if options.steps else {})
        config = read_config(record.kind, file or options.recipe, flags | settings, base)
        run = Run(self.folder, record.model_copy(update={"settings": config.stored()}), config)
        run.write_record()
        torch.manual_seed(self.seed)
        return run, Cache.open(self.images, record.preprocessing)

    def train(self, stage: Stage, run: Run, judge: Callable[[str], Figures]) -> Figures:
        """Train, and judge on the chosen split.

        With a recipe, no checkpoint is chosen, and the run's log gets the figures on validation.
        """
        if self.options.recipe:
            stage.validations = self.options.points
            stage.validate = lambda progress: {**plain(judge("val")), "score": progress}
        train_stage(stage, run, Silent())
        return judge(self.options.split)


def plot(figure: str, names: Iterable[str], images: Path, options: Any) -> None:
    """Draw that figure against the steps, with a line for each row and seed."""
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, 3.6), layout="constrained").subplots()
    for number, name in enumerate(names):
        for seed in options.seeds:
            lines = (Trial(name, seed, images, options).folder / "log.jsonl").read_text()
            curve = {
                e["step"]: e["validation"].get(figure) for e in map(json.loads, lines.splitlines())
            }
            label = name if seed == options.seeds[0] else None
            axes.plot(list(curve), list(curve.values()), ".-", color=f"C{number}", label=label)
    axes.set(xlabel="Steps", ylabel=figure, xlim=0)
    axes.figure.legend(loc="outside right upper", frameon=False)
    axes.figure.savefig(options.plot)


def _keep(measure: Callable[[Trial], Figures], trial: Trial) -> Figures:
    if not trial.result.exists():
        torch.set_flush_denormal(True)
        if trial.options.jobs > 1:
            torch.set_num_threads(1)
        started, figures = time.monotonic(), measure(trial)
        trial.result.parent.mkdir(exist_ok=True)
        figures = plain(figures)
        trial.result.write_text(json.dumps(figures))
        print(f"{trial.folder.name}: {time.monotonic() - started:.0f} s", figures, flush=True)
    return json.loads(trial.result.read_text())


def run_all(
    measure: Callable[[Trial], Figures], names: Iterable[str], images: Path, options: Any
) -> dict[str, list[Figures]]:
    """For each name, each seed's figures."""
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = {
            name: [
                pool.submit(_keep, measure, Trial(name, s, images, options)) for s in options.seeds
            ]
            for name in names
            if not options.only or name in options.only
        }
        return {name: [job.result() for job in each] for name, each in jobs.items()}


def show(title: str, results: Mapping[str, Sequence[Figures]]) -> None:
    """The mean over the seeds, and their range."""
    columns = list({column: None for seeds in results.values() for column in seeds[0]})
    rows = [[title, *columns]]
    for name, seeds in results.items():
        cells = ([each.get(column, np.nan) for each in seeds] for column in columns)
        texts = (f"{np.mean(x):.4g} ({min(x):.3g}-{max(x):.3g})" for x in cells)
        rows.append([name, *("-" if "nan" in text else text for text in texts)])
    show_table(rows)


def arguments(description: str, steps: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("work", type=Path, help="keeps data and figures: a stopped table goes on")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.set_defaults(usual_steps=steps)
    parser.add_argument("--recipe", type=Path, help="a config for every row, such as a paper's")
    parser.add_argument("--points", type=int, default=8, help="of a recipe's curves")
    parser.add_argument("--plot", type=Path, help="a picture of those curves; it needs matplotlib")
    parser.add_argument("--steps", type=int, help=f"the recipe's, or else {steps}")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--only", nargs="+", help="rows of the table")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--jobs", type=int, default=1, help="trainings side by side")
    return parser
