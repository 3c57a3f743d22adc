"""The stages of a run with supervised concepts: its folds, the model itself, and discovered parts.

Each fit leaves one file of results, from which `export` takes all but the backbone.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from pydantic import TypeAdapter
from torch import Tensor

from conceptlens.bundle.graphs import Head
from conceptlens.concepts import AnyConcept, Concepts
from conceptlens.util.arrays import Flags, Floats
from conceptlens.util.progress import Reporter

from ....core import processes
from ....core.loop import train_stage
from ....core.run import Run
from ....data.cache import Cache, Rows
from ..config import PartsTraining
from ..export import part_concepts
from ..folds import fold_numbers
from ..model import Parts
from ..showing import show_concepts
from ..stage import activations_of
from ..training import TrainingContext
from .fitting import Fitted, Fitting

_CONCEPTS: TypeAdapter[list[AnyConcept]] = TypeAdapter(list[AnyConcept])
_VALIDATION_FOLDS = 7  # one of them validates a tuning, where no split does


@dataclass(frozen=True)
class Results:
    """What a fit found. The arrays are those of `Fitted`, with discovered concepts added."""

    concepts: Concepts
    head: Head
    coupling: Floats
    codes: Floats
    is_held_out: Flags
    alternatives: Floats
    weights: dict[str, Tensor]
    """The reader's, and the codebook's if there is one."""

    def logits(self, rows: Rows) -> Floats:
        return self.head.logits(self.concepts.vocabulary.for_the_head(self.codes[rows]))

    def save(self, home: Run[PartsTraining]) -> None:
        names = ("coupling", "codes", "is_held_out", "alternatives")
        arrays = {name: getattr(self, name) for name in names} | vars(self.head)
        arrays["vocabulary"] = np.frombuffer(_CONCEPTS.dump_json(list(self.concepts)), np.uint8)  # type: ignore[arg-type]
        stored = {f"results.{name}": torch.tensor(each) for name, each in arrays.items()}
        home.save("model", "best", self.weights | stored)

    @classmethod
    def load(cls, home: Run[PartsTraining]) -> "Results":
        weights = home.load("model", "best")
        names = [name for name in weights if name.startswith("results.")]
        arrays = {name.removeprefix("results."): weights.pop(name).numpy() for name in names}
        concepts = Concepts(_CONCEPTS.validate_json(arrays.pop("vocabulary").tobytes()))
        head = Head(*(arrays.pop(name) for name in ("weights", "baseline", "centre")))
        return cls(concepts, head, weights=weights, **arrays)


def folds_of(run: Run[PartsTraining], cache: Cache) -> list[tuple[Run[PartsTraining], Rows]]:
    """Return each fold's own folder, and the rows that it leaves out."""
    count = run.config.supervised.folds
    numbers = fold_numbers(cache, cache.all_rows(), count) if count else np.empty(0)
    return [
        (replace(run, folder=run.folder / f"folds/{fold + 1}"), np.flatnonzero(numbers == fold))
        for fold in np.unique(numbers)
    ]


def _with_discovered(
    run: Run[PartsTraining],
    home: Run[PartsTraining],
    cache: Cache,
    results: Results,
    fitted: Fitted,
    train: Rows,
    reporter: Reporter,
) -> Results:
    """Train a codebook on what the supervised concepts leave unexplained."""
    wanted = run.config.parts.model_copy(update={"concepts": run.config.supervised.discover})
    run = replace(run, config=run.config.model_copy(update={"parts": wanted}))
    context = TrainingContext.open(run, cache, fitted.backbone, reporter)
    rows = train[np.isfinite(cache.targets[train]).any(1)]
    model = context.new_model(rows).to(context.device)
    processes.take_the_leaders(model)
    torch.nn.init.zeros_(model.head.baseline)
    patches = context.embedded(model)
    stage = context.stage(model, patches, rows)
    stage.add_to(torch.tensor(results.logits(cache.all_rows())).float(), name="codebook")
    train_stage(stage, home, reporter)
    model.requires_grad_(False)
    model.head.allowed *= model.head.links > 0
    model.renumber()
    if not (numbers := model.concepts()):
        reporter.note("No further concept was found that helps.")
        return results
    if home.folder == run.folder and processes.is_leader():
        show_concepts(run, cache, model, patches, reporter)
    known = np.flatnonzero(patches.entries[:, 0] >= 0)
    codes = np.zeros((len(cache.splits), len(numbers)), np.float32)
    codes[known] = activations_of(model, patches, known)[:, numbers].cpu().numpy()
    head = Head(
        np.hstack([results.head.weights, model.head.weights()[:, numbers].cpu().numpy()]),
        results.head.baseline + model.head.baselines().cpu().numpy(),
        np.pad(results.head.centre, (0, len(numbers))),
    )
    return replace(
        results,
        concepts=Concepts([*results.concepts, *part_concepts(numbers, codes[rows])]),
        head=head,
        coupling=np.pad(results.coupling, (0, len(numbers))),
        codes=np.hstack([results.codes, codes]),
        is_held_out=results.is_held_out & ~np.isin(cache.all_rows(), rows),
        weights=results.weights | model.state_dict(),
    )


def _fit(
    run: Run[PartsTraining],
    home: Run[PartsTraining],
    cache: Cache,
    train: Rows,
    device: torch.device,
    reporter: Reporter,
) -> None:
    if home.has("model", "best"):
        return
    val = cache.rows("val")
    if run.config.backbone.tuning_steps and not len(val):
        is_val = fold_numbers(cache, train, _VALIDATION_FOLDS) == 0
        train, val = train[~is_val], train[is_val]
    fitted = Fitting(run, home, cache, device, reporter).fit(train, val)
    names = ("concepts", "head", "coupling", "codes", "is_held_out", "alternatives")
    weights = fitted.reader.state_dict(prefix="reading.")
    results = Results(**{name: getattr(fitted, name) for name in names}, weights=weights)
    if run.config.supervised.discover:
        results = _with_discovered(run, home, cache, results, fitted, train, reporter)
    processes.wait_for_all()
    if processes.is_leader():
        results.save(home)
    processes.wait_for_all()


def train_supervised(
    run: Run[PartsTraining], cache: Cache, device: torch.device, reporter: Reporter
) -> None:
    folds = folds_of(run, cache)
    for number, (home, held_out) in enumerate(folds, 1):
        reporter.note(f"Fold {number} of {len(folds)}.")
        _fit(run, home, cache, np.setdiff1d(cache.all_rows(), held_out), device, reporter)
    _fit(run, run, cache, cache.rows("train"), device, reporter)
    supervised = Results.load(run).concepts.vocabulary.concepts
    if processes.is_leader() and (weak := [each.id for each in supervised if not each.reliable]):
        reporter.note(
            f"On held-out images these agree with people no better than chance: {', '.join(weak)}."
            " They are marked unreliable, and count only once a person sets them."
        )


def codebook_of(results: Results) -> Parts | None:
    has_one = "codebook.prototypes" in results.weights
    return Parts.from_stored(results.weights).eval().requires_grad_(False) if has_one else None
