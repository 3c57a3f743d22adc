"""Time to the CLAP paper's tomato accuracy: its setup against our defaults. See docs/papers.md.

    python benchmarks/time_to_accuracy.py WORK TOMATO

First it counts the steps that each needs, which a busy machine doesn't change. Then it times the
steps of each, one after the other. A second call with another --device reuses the counts.
"""

import itertools
import time
from pathlib import Path

import numpy as np
import torch

from baselines.for_clap import Clap
from clap_table import outputs
from conceptlens.util.terminal import show_table
from conceptlens_training.core.loop import take_step, train_stage
from conceptlens_training.core.run import Run
from conceptlens_training.data.cache import Cache
from trials import Figures, Silent, Trial, arguments, cached, run_all, show

ACCURACY = 0.972  # over images x labels, each probability cut at 0.5
PAPER = Path(__file__).parents[1] / "configs/paper/plantvillage.toml"
CHECK_EVERY = 100
PAPERS_STEPS = 150_000


def new_stage(trial: Trial, steps: int, **settings: object) -> tuple[Clap, Run, Cache]:
    file = PAPER if trial.name == "paper" else None
    run, cache = trial.start({"steps": steps, **settings}, file)
    record = run.record.model_copy(update={"task": run.config.columns.task or "exclusive"})
    run = Run(run.folder / str(steps), record, run.config)
    return Clap(run, cache, trial.device), run, cache


def accuracy(stage: Clap, cache: Cache, trial: Trial, split: str) -> float:
    stage.networks.eval()
    logits = torch.tensor(outputs(stage, cache, cache.rows(split), trial)[1])
    probabilities = logits.sigmoid() if trial.name == "paper" else logits.softmax(1)
    return np.mean((probabilities.numpy() > 0.5) == cache.targets[cache.rows(split)])


def count_steps(trial: Trial) -> Figures:
    """The paper's rate is constant, so one run will do. Ours falls, so each length is a run."""
    if trial.name == "paper":
        stage, _, cache = new_stage(trial, trial.options.steps)
        for steps in range(1, stage.steps + 1):
            take_step(stage, trial.seed, steps - 1)
            if steps % CHECK_EVERY == 0 and accuracy(stage, cache, trial, "val") >= ACCURACY:
                break
    else:
        for steps in (round(60 * 1.5**rung) for rung in itertools.count()):
            stage, run, cache = new_stage(trial, steps)
            train_stage(stage, run, Silent())
            if accuracy(stage, cache, trial, "val") >= ACCURACY or steps >= trial.options.steps:
                break
    return {
        "steps": steps,
        "reached": accuracy(stage, cache, trial, "val") >= ACCURACY,
        "accuracy": accuracy(stage, cache, trial, trial.options.split),
    }


def seconds_per_step(trial: Trial, seconds: float = 4) -> float:
    stage = new_stage(trial, 100_000)[0]
    torch.set_flush_denormal(True)
    times = []
    while len(times) < 8 or sum(times[3:]) < seconds:
        started = time.perf_counter()
        take_step(stage, 0, len(times))  # it reads the loss, and so waits for the device
        times.append(time.perf_counter() - started)
    return float(np.median(times[3:]))


if __name__ == "__main__":
    parser = arguments(__doc__, steps=PAPERS_STEPS)
    parser.set_defaults(steps=PAPERS_STEPS)  # the most that either side may take
    parser.add_argument("tomato", type=Path)
    parser.set_defaults(batch_size=64)  # our default; the paper's config has its own
    options = parser.parse_args()
    images = cached("clap", options.tomato, options.work / "tomato")
    counts = run_all(count_steps, ["paper", "ours"], images, options)
    show("tomato", counts)
    rows = [["Setup", "ms a step", "seconds"]]
    for name, seeds in counts.items():
        each = seconds_per_step(Trial(name, 0, images, options))
        rows.append(
            [name, f"{each * 1e3:.1f}", f"{each * np.mean([s['steps'] for s in seeds]):.1f}"]
        )
    show_table(rows)
