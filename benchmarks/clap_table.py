"""CLAP beside its baselines and ablations, with one budget. See docs/papers.md.

python benchmarks/clap_table.py WORK --split test                 # objects with known factors
python benchmarks/clap_table.py WORK --split test --tomato DATA   # accuracy on leaves
python benchmarks/clap_table.py WORK --split test --recipe configs/paper/mpi3d.toml --plot DCI.png
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from baselines import for_clap
from conceptlens.labels import read_dataset
from conceptlens_training.core.heads import fit_head
from conceptlens_training.core.run import Run
from conceptlens_training.data.cache import Cache, to_tensor
from conceptlens_training.data.objects import CORE, write_objects
from conceptlens_training.methods import open_run
from disentanglement import dci, one_to_one
from trials import Figures, Silent, Trial, arguments, cached, plot, run_all, show

ROWS = {
    "CLAP": (for_clap.Clap, {}),
    "black box": (for_clap.BlackBox, {}),
    "beta-VAE": (for_clap.BetaVae, {}),
    "CCVAE": (for_clap.Ccvae, {}),
    "SENN": (for_clap.Senn, {}),
    "CLAP without the factor search": (for_clap.Clap, {"factors": 0}),
    "CLAP with 20 style latents": (for_clap.Clap, {"styles": 20}),
    "CLAP without sparsity": (for_clap.Clap, {"sparsity": 0}),
    "CLAP, prediction only": (for_clap.PredictionOnly, {}),
    "CLAP with one label": (for_clap.Clap, {}),
    "CLAP with other rules": (for_clap.Clap, {}),
}
ONE_LABEL = "warm_round_small"  # the only rule that names all three factors
FIT_IMAGES = 2000


def true_factors(trial: Trial) -> np.ndarray:
    table = read_dataset(trial.images.with_name("objects-data"))
    return np.array([table.column(name) for name in CORE], int).T


def other_rules(colour: np.ndarray, shape: np.ndarray, size: np.ndarray) -> dict[str, np.ndarray]:
    """Labels on which no setting was chosen. Keep it so."""
    return {
        "reddish_not_smallest": (colour <= 1) & (size >= 1),
        "largest_not_triangle": (shape >= 1) & (size == 3),
        "triangle_not_reddish": (colour >= 2) & (shape == 0),
        "bluish_or_smallest": (colour >= 4) | (size == 0),
        "round_not_bluish": (shape >= 2) & (colour <= 3),
    }


@torch.no_grad()
def outputs(
    stage: for_clap.Clap, cache: Cache, rows: np.ndarray, trial: Trial
) -> list[np.ndarray | None]:
    parts = zip(
        *(stage.outputs(to_tensor(each, trial.device)) for each in cache.chunks(rows)), strict=True
    )
    return [None if part[0] is None else torch.cat(part).cpu().numpy() for part in parts]


def started(trial: Trial) -> tuple[for_clap.Clap, Run, Cache]:
    kind, settings = ROWS[trial.name]
    flips = "all" if trial.images.name == "tomato" else "none"
    if kind is for_clap.Ccvae:
        settings = {"concepts": len(open_run(trial.images).record.labels)}
    run, cache = trial.start({"clap": settings, "augment": {"flips": flips}})
    labels = dict(zip(run.record.labels, cache.targets.T, strict=True))
    if trial.name == "CLAP with one label":
        labels = {ONE_LABEL: labels[ONE_LABEL]}
    elif trial.name == "CLAP with other rules":
        labels = other_rules(*true_factors(trial).T)
    cache = replace(cache, targets=np.column_stack(list(labels.values())).astype(np.float32))
    run = replace(run, record=run.record.model_copy(update={"labels": tuple(labels)}))
    return kind(run, cache, trial.device), run, cache


def judge(stage: for_clap.Clap, cache: Cache, trial: Trial, split: str) -> Figures:
    fit, held = cache.rows("train", most=FIT_IMAGES), cache.rows(split)
    (fitted, _), (concepts, logits) = (outputs(stage, cache, rows, trial) for rows in (fit, held))
    exclusive, targets = trial.images.name == "tomato", cache.targets[held]
    if logits is None:
        every, task = cache.rows("train"), "exclusive" if exclusive else "multilabel"
        weights, biases = fit_head(
            outputs(stage, cache, every, trial)[0], cache.targets[every], task
        )
        logits = concepts @ weights.T + biases
    right = logits.argmax(1) == targets.argmax(1) if exclusive else (logits > 0) == targets
    figures = {"accuracy": right.mean()}
    if concepts is not None:
        figures["concepts"] = concepts.shape[1]
    if concepts is not None and not exclusive:
        factors = true_factors(trial)
        figures |= dci((fitted, factors[fit]), (concepts, factors[held]))
        figures["one-to-one"] = one_to_one(concepts, factors[held])
    return figures


def measure(trial: Trial) -> Figures:
    stage, run, cache = started(trial)
    return trial.train(stage, run, partial(judge, stage, cache, trial))


def objects(work: Path) -> Path:
    if not (work / "objects-data").exists():
        write_objects(work / "objects-data", 0, 10_000, Silent().task(""))
    return cached("clap", work / "objects-data", work / "objects")


if __name__ == "__main__":
    parser = arguments(__doc__, steps=600)
    parser.add_argument("--tomato", type=Path)
    options = parser.parse_args()
    if options.tomato:
        images, rows = cached("clap", options.tomato, options.work / "tomato"), list(ROWS)[:5]
    else:
        images, rows = objects(options.work), list(ROWS)
    show(images.name, results := run_all(measure, rows, images, options))
    if options.plot:
        plot("DCI", results, images, options)
