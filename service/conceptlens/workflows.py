"""The public functions that do what the commands of the same names do."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from .api import Model, _loaded, load
from .choices import Device, Kind
from .errors import InvalidRequest
from .evaluation.compare import run_comparison
from .extras import need_extra
from .labels import Columns
from .render.comparison import ShownComparison
from .scoring.asking import ScoreOptions, StoreOptions, score_archive
from .scoring.job import Summary
from .terminal import Bars

FilePath = str | os.PathLike[str]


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
    int8: bool = False,
) -> Model:
    """Writes a run's bundle, and loads it."""
    _need_training()
    from conceptlens_training.export.bundle import export as write

    with Bars() as bars:
        write(Path(run), Path(out), split, overwrite, bars, examples, int8)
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
