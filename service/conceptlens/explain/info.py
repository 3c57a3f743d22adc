"""A model's description of itself."""

from typing import Any

import numpy as np

from ..bundle.annotations import Annotation
from .evidence import can_locate
from .predictor import Predictor
from .results import ConceptInfo, LabelInfo, ModelInfo, SlotInfo

_COPIED = ("task", "concept_space", "preprocessing", "intended_use", "about", "metrics", "parent")


def _named(annotation: Annotation) -> dict[str, Any]:
    return {**dict(annotation), "etag": annotation.etag()}


def describe_concepts(predictor: Predictor) -> list[ConceptInfo]:
    names, concepts, start = predictor.names(), [], 0
    alone = predictor.score(np.eye(len(predictor.blank["code"])))["contributions"]
    for index, concept in enumerate(predictor.space.concepts):
        inputs = len(concept.slots) or 1
        weights = [
            dict(zip(predictor.labels, row, strict=True))
            for row in alone[start : start + inputs, :, index].tolist()
        ]
        start += inputs
        fields = _named(names.of(concept.id))
        fields["name"] = fields["name"] or concept.source or concept.id
        if concept.slots:
            fields["slots"] = [
                SlotInfo(
                    slot=n, weights=weights[n], **dict(slot), **_named(names.of(concept.id, n))
                )
                for n, slot in enumerate(concept.slots)
            ]
        else:
            fields |= {"range": (concept.low, concept.high), "weights": weights[0]}
            fields["scale"] = concept.scale
        concepts.append(ConceptInfo(id=concept.id, **fields))
    return concepts


def describe_model(predictor: Predictor) -> ModelInfo:
    manifest = predictor.manifest
    capabilities = {
        **dict.fromkeys(("predict", "traverse", "intervene", "sample"), True),
        "counterfactual": bool(manifest.labels),
        "locate": can_locate(predictor),
        "slots": manifest.has_slots,
    }
    return ModelInfo(
        **dict(predictor.id),
        **{name: getattr(manifest, name) for name in _COPIED},
        labels=[
            LabelInfo(**dict(label), baseline=baseline, reliable=not label.unreliable)
            for label, baseline in zip(manifest.labels, predictor.baseline, strict=True)
        ],
        concepts=describe_concepts(predictor),
        capabilities=[name for name, has in capabilities.items() if has],
        provider=predictor.provider,
    )
