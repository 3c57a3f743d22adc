"""Runs a model over a data set."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..bundle.splits import SplitRecord, digests_in
from ..concepts.continuous import ContinuousConcept
from ..errors import InvalidData
from ..images import Pixels
from ..labels import Columns, Dataset, read_dataset
from ..labels.dataset import SPLITS, fold
from ..labels.descriptions import columns_for
from ..labels.loading import ImageStream
from ..labels.measurements import sampling_weights
from ..labels.table import reading_for
from ..runtime.differences import common_differences
from ..runtime.intended_use import check_use
from ..runtime.model import Model
from ..runtime.results import Notice
from ..runtime.sessions import CPU_BATCH_PIXELS
from ..util.arrays import Flags, Floats, Indexes
from ..util.progress import Progress
from ..util.text import counted
from .intended_use import objection_to
from .scores import Outcomes

_CODES_AT_ONCE = 256
_ROLES = ("train", "val", "test", "")
_TRAINED, _CALIBRATED, _TESTED, _UNKNOWN = range(len(_ROLES))


@dataclass(frozen=True)
class Encoded:
    """What is kept of many images' encodings: a row for each."""

    codes: Floats
    features: Floats
    familiar: Flags

    def select(self, rows: Indexes) -> "Encoded":
        return Encoded(self.codes[rows], self.features[rows], self.familiar[rows])

    def differences(self, model: Model) -> str:
        """Return in plain words how the unfamiliar ones differ from the model's own images."""
        return common_differences(map(model.differences, self.features[~self.familiar]))

    def outcomes(
        self,
        model: Model,
        targets: Floats,
        groups: Indexes,
        weights: Floats | None = None,
        about_use: Sequence[Sequence[Notice]] | None = None,
    ) -> Outcomes:
        """The answers that serving would give for these codes, beside the truth."""
        labels, about_use = model.classifier.labels, about_use or [()] * len(self.codes)
        probabilities = np.empty((len(self.codes), len(labels)))
        findings, cleared = np.empty((2, *probabilities.shape), bool)
        assessed = np.empty(len(self.codes), bool)
        for start in range(0, len(self.codes), _CODES_AT_ONCE):
            rows = slice(start, start + _CODES_AT_ONCE)
            batch = model.assemble(self.codes[rows], self.familiar[rows].tolist(), about_use[rows])
            for row, prediction in enumerate(batch, start):
                by_name = {label.name: label.probability for label in prediction.labels}
                probabilities[row] = [by_name[name] for name in labels]
                said = prediction.assessment
                open_or_found = {*said.findings, *said.uncertain, *said.not_assessed}
                findings[row] = [name in said.findings for name in labels]
                cleared[row] = [said.assessed and name not in open_or_found for name in labels]
                assessed[row] = said.assessed
        decisions = model.classifier.decide(probabilities)
        return Outcomes(
            targets,
            probabilities,
            decisions,
            self.familiar,
            groups,
            findings,
            weights,
            cleared,
            assessed,
        )


@dataclass(frozen=True)
class EncodedDataset:
    dataset: Dataset
    """The readable images."""
    images: Encoded
    about_use: Sequence[Sequence[Notice]]
    """What each image's tags say against the model's intended use."""

    def outcomes(self, model: Model) -> Outcomes:
        dataset = self.dataset
        groups, weights = dataset.group_numbers(), sampling_weights(dataset)
        return self.images.outcomes(model, dataset.targets, groups, weights, self.about_use)


def in_batches(model: Model, chunks: Iterable[Sequence[Pixels] | Pixels]) -> Iterable[Pixels]:
    """Chunks of images, cut into batches of a size that suits the model."""
    size = max(1, CPU_BATCH_PIXELS // model.manifest.preprocessing.size**2)
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            yield np.asarray(chunk[start : start + size])


def encode_all(model: Model, chunks: Iterable[Sequence[Pixels] | Pixels]) -> Encoded:
    codes, features, familiar = [], [], []
    for pixels in in_batches(model, chunks):
        encoding = model.encoder.encode(pixels)
        codes.append(encoding.code)
        features.append(encoding.features)
        familiar.append(model.familiar(encoding))
    return Encoded(np.concatenate(codes), np.concatenate(features), np.concatenate(familiar))


def encode_dataset(
    model: Model, dataset: Dataset, progress: Progress | None, only_suited: bool = False
) -> EncodedDataset:
    """With `only_suited`, the images that serving would refuse by their tags are left out."""
    use = model.manifest.intended_use
    objection = objection_to(dataset, use, by_tags=only_suited)
    stream = ImageStream(dataset, model.manifest.preprocessing, progress, objection)
    images = encode_all(model, stream)
    return EncodedDataset(stream.readable(), images, [check_use(e, use) for e in stream.headers])


def measured_concepts(model: Model) -> list[ContinuousConcept]:
    """Return the concepts that estimate a column of the training table, which is their `source`."""
    numbers = (each for each in model.concepts if isinstance(each, ContinuousConcept))
    return [concept for concept in numbers if concept.scale and concept.source]


def estimates(model: Model, concept: ContinuousConcept, codes: Floats) -> Floats:
    """Return a measured concept's value in each of the codes, in its column's units."""
    column = model.concepts.columns[model.concepts.index(concept.id)].start
    return np.array([concept.measured(each) for each in codes[:, column].tolist()])


def _roles(model: Model, dataset: Dataset) -> Indexes:
    """Return each image's place in `_ROLES`. One that trained or calibrated decides its group's."""
    record = SplitRecord.read(model.bundle.splits)
    stream = ImageStream(dataset, model.manifest.preprocessing)
    digests = digests_in(stream)
    own = np.array([_ROLES.index(split) for split in record.splits_of(digests)])
    own[np.isin(digests, record.calibration) & (own != _TRAINED)] = _CALIBRATED
    groups = stream.readable().group_numbers()  # which knows copies, and patients by their tags
    for role in (_CALIBRATED, _TRAINED):
        own[np.isin(groups, groups[own == role])] = role
    roles = np.full(len(dataset.files), _UNKNOWN)
    roles[stream.rows] = own
    return roles


def with_known_splits(
    models: Sequence[Model], dataset: Dataset, split: str | None, usual: str
) -> Dataset:
    """Return the data with its images in the splits that they had for those models.

    An image that trained a model or one of its ancestors is never held out, and one that calibrated
    it is never a test image. The same goes for the rest of its group. Asking for the split `train`
    or `all` takes such images knowingly.
    """
    roles = np.full(len(dataset.files), _UNKNOWN)
    for model in (each for each in models if each.bundle.splits):
        roles = np.minimum(roles, _roles(model, dataset))
    wanted = SPLITS.get(fold(split), split) if split else usual
    is_used = roles <= (_TRAINED if wanted == "val" else _CALIBRATED)
    use = "trained" if wanted == "val" else "trained or calibrated"
    if wanted in ("all", "train") or (roles == _UNKNOWN).all():
        seen = f"{counted(int(is_used.sum()), 'image')} {use} the model, which flatters it."
        return dataset.noting(seen) if is_used.any() else dataset
    if is_used.all():
        raise InvalidData(
            f"All these images {use} the model, so they would flatter it. To use them anyway, give"
            " --split all."
        )
    known, given = np.array(_ROLES)[roles], np.array(dataset.splits)
    if count := int((is_used & np.isin(given, ("", wanted))).sum()):
        dataset = dataset.noting(f"Left out, having {use} the model: {counted(count, 'image')}.")
    if not any(dataset.splits):  # so an image that the model doesn't know serves as any split
        given = np.where(roles == _UNKNOWN, wanted, known)
    return replace(dataset, splits=np.where(is_used, known, given).tolist())


def read_for(
    model: Model,
    data: str | os.PathLike[str],
    columns: Columns | None,
    keep_unlabelled: bool = False,
) -> Dataset:
    """The data with the model's task and labels."""
    model.classifier.need_labels()
    labels = model.classifier.labels
    columns = (columns or Columns()).model_copy(update={"task": model.manifest.task})
    measured = [concept.source for concept in measured_concepts(model) if concept.source]
    measured += [name for each in model.concepts.vocabulary.concepts for name in columns_for(each)]
    with reading_for(labels):
        dataset = read_dataset(data, columns, keep_unlabelled, measured, expected=labels)
        if left_out := dataset.rows_with(model.manifest.left_out_labels):
            note = f"Left out, being of too rare a class: {counted(len(left_out), 'image')}."
            dataset = dataset.without_classes(model.manifest.left_out_labels).noting(note)
            dataset = dataset.select(np.setdiff1d(np.arange(len(dataset.files)), left_out))
        dataset = dataset.for_model(labels)
    weights = sampling_weights(dataset)
    if weights is None or weights.all():
        return dataset
    if not weights.any():
        raise InvalidData("Every sampling weight is 0.")
    weighted = replace(dataset, targets=np.where(weights > 0, dataset.targets, np.nan))
    return weighted.select(np.flatnonzero(weights.any(1)))


def choose_split(dataset: Dataset, split: str | None, usual: str) -> tuple[Dataset, str]:
    """The named split. Without a name: the usual one, or everything if the data isn't split."""
    if split == "all":
        return dataset, "all"
    if split is None and not any(dataset.splits):
        advice = "If an older or a published model was trained on it, give its run's split.csv."
        return dataset.noting(f"The data has no splits, so all of it is used. {advice}"), "all"
    name = SPLITS.get(fold(split), split) if split else usual
    if not len(rows := dataset.rows_of(name)):
        choices = ", ".join(sorted({*dataset.splits, "all"} - {""}))
        raise InvalidData(f"The data has no {name!r} split. Choose with --split from: {choices}.")
    return dataset.select(rows), name
