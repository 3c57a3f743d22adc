"""What unlabelled images add when only a tenth of the leaves have labels. See docs/papers.md.

python benchmarks/few_labels.py WORK TOMATO --split test
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from baselines.for_clap import Clap
from clap_table import judge
from conceptlens_training.core.loop import train_stage
from trials import Figures, Silent, Trial, arguments, cached, run_all, show

ROWS = {
    "the labelled tenth alone": {},
    "with the rest, the paper's way": {"consistency": 0},
    "with the rest, our default": {},
}


def measure(trial: Trial) -> Figures:
    run, cache = trial.start({"clap": ROWS[trial.name], "augment": {"flips": "all"}})
    train = cache.rows("train")
    groups = np.random.default_rng(trial.seed).permutation(np.unique(cache.groups[train]))
    hidden = train[~np.isin(cache.groups[train], groups[: len(groups) // 10])]
    targets, splits = cache.targets.copy(), cache.splits.copy()
    targets[hidden] = np.nan
    if "alone" in trial.name:
        splits[hidden] = ""
    stage = Clap(run, replace(cache, targets=targets, splits=splits), trial.device)
    train_stage(stage, run, Silent())
    return judge(stage, cache, trial, trial.options.split) | {"labels": len(train) - len(hidden)}


if __name__ == "__main__":
    parser = arguments(__doc__, steps=600)
    parser.add_argument("tomato", type=Path)
    options = parser.parse_args()
    images = cached("clap", options.tomato, options.work / "tomato")
    show("tomato", run_all(measure, ROWS, images, options))
