"""Writes the adapted network, and what was measured of it, into a copy of its parent's bundle."""

from dataclasses import replace

import numpy as np
import torch

from conceptlens.bundle.graphs import Head
from conceptlens.bundle.lineage import Parent
from conceptlens.bundle.manifest import Label
from conceptlens.bundle.splits import SplitRecord, digests_of
from conceptlens.bundle.store import Bundle, sample_file
from conceptlens.evaluation.calibration import log_loss
from conceptlens.evaluation.encoding import encode_all
from conceptlens.evaluation.familiarity import moved_to_another_lab
from conceptlens.images import Preprocessing
from conceptlens.runtime.classifier import to_probabilities
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Floats

from ..core.graph_weights import WEIGHTS, recover_weights, weights_beyond
from ..export.graphs import to_onnx
from ..export.parity import check_graph
from .images import LocalImages
from .network import Network

_SLOPES = np.geomspace(0.25, 1, 13)  # few images never make a model surer than it was
_LEAST_FOR_A_PREVALENCE = 30  # unlabelled images
_PRIOR_IMAGES = 5  # of each class, beside those
_UNCHECKED = "it is unchecked at this laboratory, which gave no image of it"


def tempered(model: Model, logits: Floats, targets: Floats) -> Head:
    """Return the head with the temperature that suits held-out logits of exclusive classes."""
    head = model.classifier.head
    if model.manifest.task != "exclusive":  # its thresholds would lose their meaning
        return head
    slope = min(_SLOPES, key=lambda each: log_loss(each * logits, targets, "exclusive")[0])
    return replace(head, weights=slope * head.weights, baseline=slope * head.baseline)


def at_the_local_prevalence(model: Model, head: Head, codes: Floats) -> tuple[Head, Floats]:
    """Estimate how common each class is among unlabelled images, by expectation maximisation."""
    home = np.array([label.prevalence for label in model.manifest.labels])
    if model.manifest.task != "exclusive" or len(codes) < _LEAST_FOR_A_PREVALENCE:
        return head, home
    logits, home = head.logits(model.concepts.vocabulary.for_the_head(codes)), home.clip(0.01)
    local = home
    for _ in range(50):
        counts = to_probabilities(logits + np.log(local / home), "exclusive").sum(0) + _PRIOR_IMAGES
        local = counts / counts.sum()
    return replace(head, baseline=head.baseline + np.log(local / home)), local


def local_labels(model: Model, targets: Floats, prevalence: Floats) -> list[Label]:
    labels = []
    for label, own, share in zip(model.manifest.labels, targets.T, prevalence, strict=True):
        unreliable = None if label.unreliable == _UNCHECKED else label.unreliable
        unreliable = unreliable or (None if (own == 1).any() else _UNCHECKED)
        labels.append(
            label.model_copy(update={"unreliable": unreliable, "prevalence": float(share)})
        )
    return labels


@torch.no_grad()
def with_network(
    model: Model, network: Network, preprocessing: Preprocessing, images: LocalImages
) -> Bundle:
    """Return the model's bundle with that encoder, familiar with those images.

    It has no samples, for those look like the first laboratory's images.
    """
    parent, manifest = model.bundle, model.manifest
    encoder = network.finished_encoder()
    source = encoder.as_a_graph(torch.tensor(images.pixels[np.arange(8) % len(images.pixels)]))
    samples = set(map(sample_file, range(len(manifest.labels))))
    files = {name: content for name, content in parent.files.items() if name not in samples}
    weights = recover_weights({WEIGHTS: files[WEIGHTS]}) | encoder.state_dict()
    files["encoder.onnx"] = to_onnx(source)
    check_graph("encoder", files, source)
    files[WEIGHTS] = weights_beyond(files, weights)
    lineage = manifest.lineage.child("lab", Parent(name=model.id.name, version=model.id.version))
    record = SplitRecord.read(parent.splits)
    used = record.with_images(digests_of(images.pixels), np.full(len(images.pixels), "train"))
    bundle = replace(parent, files={}, splits=used.content()).changed(
        files,
        preprocessing=preprocessing,
        lineage=lineage.model_copy(update={"precision": "float32"}),
    )
    features = encode_all(Model(bundle, "adapted"), [images.pixels]).features
    return moved_to_another_lab(bundle, features.astype(np.float64), images.folds())
