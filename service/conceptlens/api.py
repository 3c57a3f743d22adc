"""The public Python interface: a model's documented methods, and the commands as functions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from PIL import Image

from .choices import DEFAULT_MARGIN, DEFAULT_SIDE, DEFAULT_STEPS, Device, Kind, Span, View
from .errors import ConceptLensError, InvalidRequest
from .evaluation.calibrate import run_calibration
from .evaluation.compare import run_comparison
from .evaluation.describe import run_description
from .evaluation.evaluate import run_evaluation
from .evaluation.thresholds import operating_points_from
from .explain import evidence, samples, traversal, whatif
from .explain.examples import Examples, examples
from .images import ImageInput
from .labels import Columns
from .reports.comparison import ShownComparison
from .reports.publish import publish
from .reports.report import Evaluation, with_report
from .runtime import model as runtime
from .runtime.results import ModelInfo, Prediction
from .scoring.summary import Summary
from .util.extras import need_extra
from .util.terminal import Bars


class Model:
    """Get one from `conceptlens.load`.

    An image is a path, a file's bytes, a Pillow image, a NumPy array or a pydicom data set.
    """

    def __init__(self, model: runtime.Model) -> None:
        self._model = model

    @property
    def name(self) -> str:
        return self._model.id.name

    @property
    def version(self) -> str:
        return self._model.id.version

    def __repr__(self) -> str:
        return f"<conceptlens.Model {self.name} {self.version}>"

    def predict(self, image: ImageInput) -> Prediction:
        """Return the prediction, with its reason and each concept's exact contribution."""
        return self._model.predict([self._model.read(image)])[0]

    def predict_batch(self, images: Iterable[ImageInput]) -> list[Prediction | ConceptLensError]:
        """In order. An image that can't be read gives its error in its place."""
        return list(self._model.predict_each(images))

    def traverse(
        self,
        image: ImageInput,
        concept: str | None = None,
        *,
        steps: int = DEFAULT_STEPS,
        span: Span = "population",
        view: View | None = None,
        size: int | None = None,
        caption: bool = True,
    ) -> traversal.Traversal:
        """Sweeps one concept, or all. `s0`, `s1`... sweep a style latent, and `style` all those."""
        return traversal.traverse(self._model, image, concept, steps, span, view, size, caption)

    def locate(
        self,
        image: ImageInput,
        *,
        concept: str | None = None,
        label: str | None = None,
        size: int = DEFAULT_SIDE,
        caption: bool = True,
    ) -> evidence.EvidenceMap:
        """Where the evidence lies for a concept or a label; by default, the most probable label."""
        return evidence.locate(self._model, image, concept, label, size, caption)

    def intervene(
        self,
        image: ImageInput,
        values: Mapping[str, float | str],
        *,
        propagate: bool = False,
        size: int = DEFAULT_SIDE,
        caption: bool = True,
    ) -> whatif.Intervention:
        """The prediction and the picture with those concepts set.

        With `propagate`, related supervised concepts follow the corrected ones.
        """
        return whatif.intervene(self._model, image, values, size, caption, propagate)

    def counterfactual(
        self,
        image: ImageInput,
        label: str,
        *,
        present: bool = True,
        margin: float = DEFAULT_MARGIN,
        size: int = DEFAULT_SIDE,
        caption: bool = True,
    ) -> whatif.Counterfactual:
        """The least change of concepts that gives the label, or with `present=False` removes it."""
        return whatif.counterfactual(self._model, image, label, present, size, caption, margin)

    def sample(
        self, label: str | None = None, *, size: int = DEFAULT_SIDE, caption: bool = True
    ) -> Image.Image:
        """A synthetic picture of a typical image, or of one with that label."""
        return samples.sample(self._model, label, size, caption)

    def prototype(
        self,
        concept: str,
        slot: int | None = None,
        *,
        size: int = DEFAULT_SIDE,
        caption: bool = True,
    ) -> Image.Image:
        """A synthetic picture of what the concept means, or one of its slots."""
        return samples.prototype(self._model, concept, slot, size, caption)

    def examples(
        self,
        data: str | os.PathLike[str],
        concept: str | None = None,
        *,
        split: str | None = None,
    ) -> Examples:
        """The real patches of a folder or a label table that show one concept best, or each."""
        return examples(self._model, data, concept, split)

    def card(self) -> str:
        """The model card, in Markdown."""
        return self._model.card()

    def info(self) -> ModelInfo:
        """Return the model's labels, concepts, weights, figures and capabilities."""
        return self._model.info()


def load(
    model: str | os.PathLike[str],
    *,
    device: Device = "auto",
    annotations: str | os.PathLike[str] | None = None,
    threads: int = 0,
) -> Model:
    """Opens a bundle folder or a shipped model, and checks its format and hashes.

    `annotations` is a folder for concept names, if they are kept outside the bundle.
    `threads` is the number for each run of a graph; 0 is one for each core.
    """
    return Model(runtime.load_model(model, device, annotations, threads))


def _loaded(model: Model | str | os.PathLike[str]) -> runtime.Model:
    return model._model if isinstance(model, Model) else runtime.load_model(model, "auto")


def evaluate(
    model: Model | str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    by: str | Sequence[str] = (),
    boxes: str | os.PathLike[str] | None = None,
    weight_column: str | None = None,
) -> Evaluation:
    """Scores the data's test split, or all of it if it has no splits. `by` names table columns."""
    loaded = _loaded(model)
    subgroups = [by] if isinstance(by, str) else by
    columns, table = Columns(weight=weight_column), Path(boxes) if boxes else None
    figures, encoded = run_evaluation(loaded, data, split, subgroups, columns, boxes=table)
    return with_report(loaded, figures, encoded)


def calibrate(
    model: Model | str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    split: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    ppv: float | None = None,
    npv: float | None = None,
    youden: bool = False,
    labels: Mapping[str, str] | None = None,
    uncertain: str | None = None,
    weight_column: str | None = None,
) -> Model:
    """Fits to the data's validation split, or to all of it if it has no splits.

    `labels` has settings for single labels, as `uncertain` has one: such as "specificity:0.95".
    """
    shares = {"sensitivity": sensitivity, "specificity": specificity, "ppv": ppv, "npv": npv}
    points = operating_points_from(shares, youden, labels or {}, uncertain)
    loaded = _loaded(model)
    bundle, _ = run_calibration(
        loaded, data, Path(out), split, points, Columns(weight=weight_column)
    )
    publish(bundle, Path(out), loaded.names.read())
    return load(Path(out))


FilePath = str | os.PathLike[str]


def describe(model: Model | FilePath, data: FilePath, out: FilePath, *, count: int = 100) -> Path:
    """Write the data as a table whose first rows are the images most worth describing next."""
    run_description(_loaded(model), data, Path(out), count)
    return Path(out)


def _path(given: FilePath | None) -> Path | None:
    return Path(given) if given else None


def _need_training() -> None:
    need_extra("train", "Training", "torch", "onnxscript", "safetensors", "tensorboard")


def train(
    kind: Kind,
    data: FilePath,
    out: FilePath,
    *,
    config: FilePath | None = None,
    settings: Mapping[str, Any] | None = None,
    start: FilePath | None = None,
    boxes: FilePath | None = None,
    device: Device = "auto",
) -> Path:
    """Trains or resumes a run, and gives its folder.

    `settings` are laid out like a config file, and override its own. `start` is `--from`.
    """
    _need_training()
    from conceptlens_training.train import train as run

    if kind not in get_args(Kind):
        raise InvalidRequest(f"The kind must be one of {', '.join(get_args(Kind))}.")
    flags, parent = dict(settings or {}), os.fspath(start) if start else None
    with Bars() as bars:
        run(kind, Path(data), Path(out), _path(config), flags, parent, device, bars, _path(boxes))
    return Path(out)


def export(
    run: FilePath,
    out: FilePath,
    *,
    split: str | None = None,
    overwrite: bool = False,
    examples: bool = False,
    int8: bool | None = None,
    samples: FilePath | None = None,
    decline: FilePath | None = None,
) -> Model:
    """Writes a run's bundle, and loads it."""
    _need_training()
    from conceptlens_training.export.bundle import export as write

    with Bars() as bars:
        write(
            Path(run),
            Path(out),
            split,
            overwrite,
            bars,
            examples,
            int8,
            os.fspath(samples) if samples else None,
            _path(decline),
        )
    return load(Path(out))


def adapt(
    model: Model | FilePath, data: FilePath, out: FilePath, *, unlabelled: FilePath | None = None
) -> Model:
    """Write a bundle for another laboratory from a few of its labelled images, and load it."""
    _need_training()
    from conceptlens_training.adapt.command import adapt as write

    with Bars() as bars:
        write(_loaded(model), Path(data), Path(out), _path(unlabelled), Columns(), bars)
    return load(Path(out))


def score(
    model: Model | FilePath,
    source: FilePath,
    out: FilePath,
    *,
    tags: str | Sequence[str] = (),
    query: Mapping[str, str] | None = None,
    studies: FilePath | None = None,
    sheets: FilePath | None = None,
    dicom_out: FilePath | None = None,
    cases: FilePath | None = None,
    any_use: bool = False,
    retry_failed: bool = False,
    workers: int | None = None,
    device: Device = "auto",
) -> Summary:
    """Writes the table `out`, and gives the counts. Call it again to go on after a stop."""
    from .scoring.asking import ScoreOptions, StoreOptions, score_archive  # slow to import

    options = ScoreOptions(
        tags=[tags] if isinstance(tags, str) else tags,
        query=list((query or {}).items()),
        studies=_path(studies),
        sheets=_path(sheets),
        dicom_out=os.fspath(dicom_out) if dicom_out else None,
        store=StoreOptions(Path(cases)) if cases else None,
        any_use=any_use,
        retry_failed=retry_failed,
        workers=workers,
        device=device,
    )
    with Bars() as bars:
        return score_archive(_loaded(model), os.fspath(source), Path(out), options, bars)


def compare(
    first: Model | FilePath,
    second: Model | FilePath,
    data: FilePath,
    *,
    split: str | None = None,
    weight_column: str | None = None,
) -> ShownComparison:
    """Two models on the same images. Each difference is the second's figure less the first's."""
    columns = Columns(weight=weight_column)
    with Bars() as bars:
        comparison = run_comparison(_loaded(first), _loaded(second), data, split, columns, bars)
    return ShownComparison(**dict(comparison))
