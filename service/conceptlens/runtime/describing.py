"""Describes a model's concepts and labels, from its manifest alone."""

from collections.abc import Collection

import numpy as np

from ..bundle.manifest import Manifest
from ..concepts import Concepts
from ..concepts.domains import Interval
from ..concepts.names import Annotations
from ..concepts.results import ConceptInfo, SlotInfo
from ..util.arrays import Floats
from .results import LabelInfo


def describe_labels(manifest: Manifest) -> list[LabelInfo]:
    baselines = manifest.head.baseline if manifest.head else ()
    return [
        LabelInfo(**dict(label), baseline=baseline, reliable=not label.unreliable)
        for label, baseline in zip(manifest.labels, baselines, strict=True)
    ]


def describe_concepts(
    manifest: Manifest, names: Annotations, drawable: Collection[str] = ()
) -> list[ConceptInfo]:
    concepts = Concepts(manifest.concepts)
    labels = [label.name for label in manifest.labels]
    head = manifest.head.as_arrays() if manifest.head else None
    weights = head.weights if head else np.zeros((0, concepts.width))
    centre = head.centre if head else np.zeros(concepts.width)

    def by_label(amounts: Floats) -> dict[str, float]:
        return dict(zip(labels, amounts.tolist(), strict=True))

    described = []
    for concept, domain, own in zip(
        manifest.concepts, concepts.domains, concepts.columns, strict=True
    ):
        fields = concept.info_fields()
        if isinstance(domain, Interval):
            fields |= {
                "range": (domain.low, domain.high),
                "weights": by_label(weights[:, own.start]),
            }
        else:
            contributions = (np.eye(domain.width) - centre[own]) @ weights[:, own].T
            for value, amounts in zip(fields.get("values", ()), contributions, strict=False):
                value["weights"] = by_label(amounts)
            for number, slot in enumerate(fields.get("slots", ())):
                annotation = names.of(concept.id, number)
                slot |= {**dict(annotation), "free": slot["free"] and not annotation.name}
                fields["slots"][number] = SlotInfo(
                    **slot,
                    slot=number,
                    etag=annotation.etag(),
                    weights=by_label(contributions[number]),
                )
        annotation = names.of(concept.id)
        fields |= {**dict(annotation), "name": concept.name(names), "etag": annotation.etag()}
        fields["has_map"] = concept.id in manifest.mapped_concepts()
        fields["can_be_drawn"] = concept.id in drawable
        described.append(ConceptInfo(id=concept.id, type=concept.type, **fields))
    return described
