"""The graphs of a model with supervised concepts, and its card's figures."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from conceptlens.bundle.manifest import Capability, MapGeometry
from conceptlens.bundle.measures import OUT_OF_FOLD, Alternative, Measures
from conceptlens.concepts import Concepts
from conceptlens.evaluation.agreement import (
    concept_agreement,
    corrections_from,
    how_true,
    right_after_corrections,
)
from conceptlens.evaluation.encoding import encode_all
from conceptlens.evaluation.scores import Outcomes, mean_auroc, score
from conceptlens.runtime.classifier import to_probabilities
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Floats

from ....core.exportable import Exportable, GraphSource, OutOfFold
from ....core.run import Run, load_weights
from ....data.cache import Cache, Rows
from ..config import PartsTraining
from ..encoder import Encoder
from ..export import Codebooks
from ..home import Home
from ..training import backbone_weights, trained_backbone
from .data import fair_descriptions_in
from .fitting import most_probable, new_reader
from .training import Results, codebook_of, folds_of


def _out_of_fold(run: Run[PartsTraining], cache: Cache, results: Results) -> OutOfFold | None:
    """Return the labelled training images that some fit has left out, with its logits."""
    pieces = [(rows, Results.load(home)) for home, rows in folds_of(run, cache)]
    if not pieces:
        train = cache.rows("train")
        pieces = [(train[results.is_held_out[train]], results)]
    rows = np.concatenate([rows for rows, _ in pieces])
    logits = np.vstack([own.logits(rows) for rows, own in pieces])
    is_labelled = np.isfinite(cache.targets[rows]).any(1)
    return OutOfFold(rows[is_labelled], logits[is_labelled]) if is_labelled.any() else None


def exportable_supervised(run: Run[PartsTraining], cache: Cache, pixels: Tensor) -> Exportable:
    results, backbone = Results.load(run), trained_backbone(run, torch.device("cpu"))
    reader = new_reader(run, cache, backbone).eval().requires_grad_(False)
    load_weights(reader, results.weights, prefix="reading.")
    parts = codebook_of(results)
    encoder = Encoder(backbone, parts.projection if parts else None, reader)
    outputs, blocks = encoder.with_blocks(pixels)
    graphs = {"encoder": encoder.as_a_graph(pixels)}
    if parts:
        patches = {"patches": outputs["patches"]}
        graphs["codebooks"] = GraphSource(Codebooks(parts).eval(), patches, ["code", "cells"])
    home = Home.measure(backbone, cache, results.codes[cache.rows("train")])
    capabilities: list[Capability] = ["predict", "intervene", "counterfactual", "locate"]
    fields: dict[str, object] = {"left_out_labels": cache.arrays["left_out_labels"].tolist()}
    if results.coupling.any():
        capabilities.append("propagate")
        fields["coupling"] = results.coupling.round(3).tolist()
    return Exportable(
        graphs=graphs,
        weights=backbone_weights(run, backbone) | results.weights | home.stored(),
        head=results.head,
        logits=None,
        concepts=list(results.concepts),  # type: ignore[arg-type]
        capabilities=capabilities,
        feature_blocks=[each.shape[1] for each in blocks],
        map=MapGeometry(rows=backbone.grid, columns=backbone.grid),
        out_of_fold=_out_of_fold(run, cache, results),
        backbone=backbone.description.name,
        manifest_fields=fields,
        measure=partial(_measure, run, cache, results),
    )


def _alternatives(model: Model, logits: Floats, targets: Floats) -> tuple[Alternative, ...]:
    """`logits` are the model's own, the black box's, and those of random directions."""
    task, known = model.manifest.task, np.isfinite(targets)
    names = ("the model's concepts", "a black box", "as many random directions")
    alternatives = []
    for name, own in zip(names, logits, strict=True):
        chances = to_probabilities(own, task)
        right = most_probable(chances, task) == targets
        accuracy = right.all(1).mean() if task == "exclusive" else right[known].mean()
        auroc = mean_auroc(targets, chances)
        alternatives.append(Alternative(name=name, accuracy=float(accuracy), mean_auroc=auroc))
    return tuple(alternatives)


def _discovered_share(model: Model, codes: Floats) -> float | None:
    """There is no share without discovered concepts, or where the baselines alone decide."""
    is_discovered = ~np.isin(model.concepts.ids, model.concepts.vocabulary.ids)
    found = model.classifier.classify(codes)
    leading = np.abs(found.contributions[np.arange(len(codes)), found.logits.argmax(1)])
    if not (is_discovered.any() and leading.any()):
        return None
    return float(leading[:, is_discovered].sum() / leading.sum())


def _labelled(cache: Cache, rows: Rows) -> Rows:
    return rows[np.isfinite(cache.targets[rows]).any(1)]


def _widened(descriptions: Floats, width: int) -> Floats:
    """Nobody has described the discovered concepts."""
    return np.pad(
        descriptions, ((0, 0), (0, width - descriptions.shape[1])), constant_values=np.nan
    )


def _on_a_split(cache: Cache, results: Results, model: Model, split: str) -> Measures:
    rows = _labelled(cache, cache.rows(split))
    if not len(rows):
        return Measures()
    codes, targets = encode_all(model, cache.chunks(rows)).codes, cache.targets[rows]
    descriptions = _widened(fair_descriptions_in(cache)[rows], model.concepts.width)
    agreement, corrections = how_true(model, codes, descriptions, targets, cache.groups[rows])
    logits = np.vstack([[model.classifier.classify(codes).logits], results.alternatives[:, rows]])
    return Measures(
        concept_agreement=agreement,
        corrections=corrections,
        alternatives=_alternatives(model, logits, targets),
        discovered_share=_discovered_share(model, codes),
    )


def _pooled_over_folds(
    run: Run[PartsTraining], cache: Cache, results: Results, model: Model
) -> Measures:
    """Each image is judged by the fold that left it out, with that fold's own head and coupling."""
    task, decide, truth = model.manifest.task, model.classifier.decide, fair_descriptions_in(cache)
    rows, codes, logits, right = [], [], [], []
    for home, held_out in folds_of(run, cache):
        own, held_out = Results.load(home), _labelled(cache, held_out)
        rows.append(held_out)
        codes.append(own.codes[held_out, : truth.shape[1]])
        logits.append(np.vstack([[own.logits(held_out)], own.alternatives[:, held_out]]))
        given = own.codes[held_out], _widened(truth[held_out], own.concepts.width)
        deciding = (
            own.concepts,
            own.head,
            task,
            decide,
            own.coupling if own.coupling.any() else None,
        )
        right.append(right_after_corrections(*deciding, *given, cache.targets[held_out]))
    order, pooled, all_logits = np.concatenate(rows), np.vstack(codes), np.hstack(logits)
    supervised = Concepts(model.concepts.vocabulary.concepts)
    targets, groups = cache.targets[order], cache.groups[order]
    chances = to_probabilities(all_logits[0], task)
    said, assessed = decide(chances), ~supervised.vocabulary.found_nothing(pooled)
    found, cleared = said & assessed[:, None], ~said & assessed[:, None]
    familiar = np.ones(len(order), bool)
    outcomes = Outcomes(targets, chances, said, familiar, groups, found, None, cleared, assessed)
    return Measures(
        split=OUT_OF_FOLD,
        scores=score(outcomes, model.manifest.labels, task),
        concept_agreement=concept_agreement(supervised, pooled, truth[order], targets, groups),
        corrections=corrections_from(np.vstack(right)),
        alternatives=_alternatives(model, all_logits, targets),
        discovered_share=_discovered_share(model, results.codes),
    )


def _measure(
    run: Run[PartsTraining], cache: Cache, results: Results, model: Model, split: str
) -> Measures:
    if run.config.supervised.folds:
        return _pooled_over_folds(run, cache, results, model)
    return _on_a_split(cache, results, model, split)
