"""Chooses a bundle's synthetic pictures: a sample of each label, and a prototype of each concept.

The sketcher and the painter make up many. The exported model then reads each, as the very file that
the bundle would hold. One that is close to a training image is never chosen.
"""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from conceptlens.bundle.folder import PICTURES, has_manifest
from conceptlens.bundle.measures import SampleQuality
from conceptlens.bundle.store import Bundle, find, prototype_file, sample_file
from conceptlens.drawing.canvas import to_image
from conceptlens.errors import InvalidData
from conceptlens.evaluation.scores import NORMAL_CLASSES
from conceptlens.labels.dataset import fold
from conceptlens.labels.paths import files_below
from conceptlens.runtime.model import Model, PreparedImage
from conceptlens.runtime.results import Prediction

from ....core.exportable import Pictures
from ....data.cache import Cache, to_tensor
from ..shortcuts import lesion_share
from .layers import turned
from .painter import Painter
from .sketcher import SKETCH_SIDE, Sketcher

_LEAST_IMAGES = 10  # of a label; a sketcher that has seen fewer knows them by heart
_LEAST_NOVELTY = 0.6
_COMPARED_SIDE = 28
_TYPICAL = 0.6  # of a concept's range: as much as a prototype needs to show
_MUCH = 0.9
_SHORTLIST = 12
_SURE = 0.9  # of a sample's probability; beyond it, looking usual counts for more


@dataclass(frozen=True)
class _Candidate:
    file: bytes
    prepared: PreparedImage
    prediction: Prediction
    ood_score: float
    """Familiarity's distance: above 1, the model calls the picture unfamiliar."""
    novelty: float


def _thumbnails(images: Tensor) -> Tensor:
    return F.interpolate(images, _COMPARED_SIDE, mode="area")


class _Novelty:
    """A picture's distance to the nearest training image, turned any way.

    The unit is the median of that distance for validation images. So a copy has 0, and a new
    photograph about 1.
    """

    def __init__(self, cache: Cache) -> None:
        batches = cache.batches(cache.rows("train"))
        self._training = torch.cat([_thumbnails(each).flatten(1) for each in batches])
        rows = cache.rows("val", most=256)
        if len(rows):
            distances = torch.cat([self._distances(each) for each in cache.batches(rows)])
        else:  # the nearest is then the image itself
            some = self._training[:256]
            distances = torch.cdist(some, self._training).kthvalue(2, dim=1).values
        self._unit = distances.median() + 1e-9

    def _distances(self, images: Tensor) -> Tensor:
        small = _thumbnails(images)
        turns = [torch.cdist(turned(small, turn).flatten(1), self._training) for turn in range(8)]
        return torch.stack(turns).amin((0, 2))

    def of(self, prepared: PreparedImage) -> float:
        return float(self._distances(to_tensor(prepared.pixels[None])) / self._unit)


def _as_file(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=92, subsampling=0)
    return file.getvalue()


def _with_the_label(model: Model, file: bytes, label: str) -> bytes:
    """Return the picture with the label's concepts raised to much of their ranges."""
    prepared = model.read(file)
    encoding = model.encode([prepared])[0]
    code = encoding.code
    weights = model.classifier.head.weights[model.classifier.index(label)]
    for index in np.flatnonzero(weights > 0).tolist():
        high = model.concepts.domains[index].sweep(2)[-1]
        code = model.concepts.with_value(code, index, max(code[index], _MUCH * high))
    change = model.need_painter().change(prepared.pixels, encoding, encoding.with_codes(code[None]))
    return _as_file(to_image(prepared.pixels / 255 + change[0]))


def sample_files(source: str) -> list[bytes]:
    """Return the images in a folder, or else the synthetic samples of a model."""
    if Path(source).is_dir() and not has_manifest(Path(source)):
        files = [file.read_bytes() for file in files_below(Path(source))]
    else:
        files = [
            each
            for name, each in Bundle.read(find(source)).files.items()
            if name.startswith(PICTURES)
        ]
    if not files:
        raise InvalidData(f"{source} has no images to choose samples from.")
    return files


def made_up(
    model: Model, cache: Cache, sketcher: Sketcher, painter: Painter, count: int
) -> Iterator[bytes]:
    """That many pictures for each label. Each is also given repainted, with more of its label."""
    assert model.manifest.map is not None
    grid, preprocessing = model.manifest.map.rows, model.manifest.preprocessing
    side = grid * SKETCH_SIDE
    random = torch.Generator().manual_seed(0)
    positives = (cache.targets[cache.rows("train")] == 1).sum(0)
    for index, label in enumerate(model.classifier.labels):
        if positives[index] < _LEAST_IMAGES:
            continue
        labels = torch.eye(len(positives))[[index] * count]
        noise = torch.randn(count, preprocessing.channels, side, side, generator=random)
        for sketch in sketcher.draw(noise, labels):
            grain = torch.randn(1, 1, preprocessing.size, preprocessing.size, generator=random)
            picture = painter.finished(sketch[None], grid, grain)[0].permute(1, 2, 0).numpy()
            file = _as_file(to_image(picture))
            yield file
            yield _with_the_label(model, file, label)


def _read(model: Model, files: Iterable[bytes], novelty: _Novelty) -> Iterator[_Candidate]:
    for file in files:
        prepared = model.read(file)
        encoding = model.encode([prepared])
        prediction = model.explain(encoding, [prepared])[0]
        ood_score = float(model.out_of_distribution_scores(encoding)[0])
        yield _Candidate(file, prepared, prediction, ood_score, novelty.of(prepared))


def _standing_out(candidate: _Candidate) -> float:
    """Return the share of the picture whose hue is far from that of its own object."""
    return lesion_share(to_tensor(candidate.prepared.pixels[None])).item()


def _removable(model: Model, candidate: _Candidate) -> float:
    """Return the share of its largest concept that the painter can take out of a picture."""
    pixels, encoding = candidate.prepared.pixels, model.encode([candidate.prepared])[0]
    index = int(encoding.code.argmax())
    without = encoding.with_codes(model.concepts.with_value(encoding.code, index, 0)[None])
    change = model.need_painter().change(pixels, encoding, without)
    left = model.encode([model.read(to_image(pixels / 255 + change[0]))]).code[0, index]
    return max(0.0, 1 - float(left / encoding.code[index]))


def _best_sample(
    model: Model, candidates: list[_Candidate], label: str, has_lesions: bool
) -> _Candidate | None:
    """Of the familiar and sure ones, take the most usual, or one with clear lesions.

    A newcomer's first traversal is of a sample, so the painter must be able to remove those.
    """

    def merit(candidate: _Candidate) -> tuple[bool, float, float]:
        (own,) = (each for each in candidate.prediction.labels if each.name == label)
        last = _standing_out(candidate) if has_lesions else -candidate.ood_score
        return candidate.ood_score <= 1, min(own.probability, _SURE), last

    with_label = [each for each in candidates if label in each.prediction.predicted]
    best = sorted(with_label, key=merit, reverse=True)[:_SHORTLIST]
    if has_lesions and model.can("traverse"):
        best.sort(key=lambda e: (*merit(e)[:2], merit(e)[2] * _removable(model, e)), reverse=True)
    return best[0] if best else None


def _best_prototype(candidates: list[_Candidate], index: int, high: float) -> _Candidate | None:
    def activation(candidate: _Candidate) -> float:
        return candidate.prediction.concepts[index].activation

    def merit(candidate: _Candidate) -> tuple[float, float]:
        return min(activation(candidate), _TYPICAL * high), -candidate.ood_score

    return max((each for each in candidates if activation(each) > 0), key=merit, default=None)


def _with_more(model: Model, candidate: _Candidate, index: int) -> bytes:
    """The picture, repainted with the concept at the top of its range."""
    encoding = model.encode([candidate.prepared])[0]
    code = model.concepts.with_value(encoding.code, index, np.inf)
    change = model.need_painter().change(
        candidate.prepared.pixels, encoding, encoding.with_codes(code[None])
    )
    return _as_file(to_image(candidate.prepared.pixels / 255 + change[0]))


def chosen_pictures(
    model: Model, cache: Cache, files: Iterable[bytes], has_lesions: bool = False
) -> Pictures:
    """The best of those image files. A label or a concept that none of them shows gets none."""
    novelty = _Novelty(cache)

    def usable(files: Iterable[bytes]) -> list[_Candidate]:
        return [each for each in _read(model, files, novelty) if each.novelty >= _LEAST_NOVELTY]

    candidates = usable(files)
    chosen: dict[str, bytes] = {}
    qualities = []
    for index, label in enumerate(model.classifier.labels):
        if sample := _best_sample(
            model, candidates, label, has_lesions and fold(label) not in NORMAL_CLASSES
        ):
            is_jpeg = sample.file.startswith(b"\xff\xd8")
            picture = to_image(sample.prepared.pixels / 255)
            chosen[sample_file(index)] = sample.file if is_jpeg else _as_file(picture)
            qualities.append(SampleQuality(label=label, novelty=sample.novelty))

    most_usual = sorted(candidates, key=lambda each: each.ood_score)[:3]
    for index, concept in enumerate(model.concepts):
        if not (model.painter and concept.id in model.painter.concepts):
            continue
        high = concept.domain().sweep(2)[-1]
        prototype = _best_prototype(candidates, index, high)
        if prototype is None:
            repainted = usable(_with_more(model, each, index) for each in most_usual)
            prototype = _best_prototype(repainted, index, high)
        if prototype:
            chosen[prototype_file(concept.id)] = prototype.file
    return Pictures(chosen, tuple(qualities))
