"""iCSN beside its baselines and ablations on ECR, with one budget. See docs/papers.md.

python benchmarks/icsn_table.py WORK --split test
python benchmarks/icsn_table.py WORK --split test --recipe configs/paper/ecr.toml --plot curves.png
"""

from functools import partial

import numpy as np
import torch

from baselines import for_icsn
from conceptlens_training.data.cache import to_tensor
from conceptlens_training.data.ecr import write_ecr
from icsn import FACTORS, singles
from probes import code_variance, probe_scores
from trials import Figures, Silent, Trial, arguments, cached, plot, run_all, show

NO_PAIR_TERMS = {"together": 0, "apart": 0, "guess": 0}
ROWS = {
    "iCSN": (for_icsn.Csn, {}),
    "beta-VAE": (for_icsn.BetaVae, NO_PAIR_TERMS),
    "Ada-VAE": (for_icsn.AdaVae, NO_PAIR_TERMS),
    "paired VAE": (for_icsn.PairedVae, NO_PAIR_TERMS),
    "Cat-VAE": (for_icsn.CatVae, NO_PAIR_TERMS),
    "Cat-VAE with swapping": (for_icsn.SwappingCatVae, NO_PAIR_TERMS),
    "iCSN with averaging": (for_icsn.AveragingCsn, {}),
    "iCSN with apart": (for_icsn.Csn, NO_PAIR_TERMS | {"apart": 0.04}),
}


def judge(stage: for_icsn.Csn, trial: Trial, held: str) -> Figures:
    samples = []
    for split in ("train", held):
        dataset, pixels = singles(trial.images.with_name("ecr-data"), split)
        with torch.no_grad():
            parts = [stage.codes(each) for each in to_tensor(pixels, trial.device).split(250)]
        codes = [torch.cat(each).cpu().numpy() for each in zip(*parts, strict=True)]
        samples.append((np.hstack(codes), dataset))
    truths = [np.array(dataset.column(name)) for name in FACTORS]
    return probe_scores(*samples) | {"code variance": code_variance(codes, truths)}


def measure(trial: Trial) -> Figures:
    kind, settings = ROWS[trial.name]
    run, cache = trial.start({"icsn": settings})
    stage = kind(run, cache, trial.device)
    return trial.train(stage, run, partial(judge, stage, trial))


if __name__ == "__main__":
    options = arguments(__doc__, steps=400).parse_args()
    data = options.work / "ecr-data"
    if not data.exists():
        write_ecr(data, "plain", 0, 5000, 2000, Silent().task(""))
    images = cached("icsn", data, options.work / "ecr")
    show("ECR", results := run_all(measure, ROWS, images, options))
    if options.plot:
        plot("logistic probe %", results, images, options)
