"""Starts a run in its folder, or takes up the one that is there."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout

from conceptlens.bundle.manifest import Kind, Parent
from conceptlens.choices import Device
from conceptlens.errors import DeviceUnavailable, InvalidData, InvalidRequest
from conceptlens.progress import Reporter

from . import processes
from .cache import Cache, Source, build_cache, choose_recipe, is_cached
from .config import TrainConfig
from .onnx_export import recover_weights
from .parents import ParentModel
from .run import RECORD, Run, RunRecord


def choose_device(device: Device) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise DeviceUnavailable("CUDA was asked for, and torch finds no GPU that it can use.")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def new_record(
    kind: Kind, source: Source, config: TrainConfig, parent: ParentModel | None
) -> RunRecord:
    dataset, manifest = source.dataset, parent.bundle.manifest if parent else None
    if isinstance(config.icsn.slots, dict) and source.concepts:
        for name in config.icsn.slots.keys() - set(source.concepts):
            raise InvalidData(
                f"icsn.slots names {name!r}; the data has {', '.join(source.concepts)}."
            )
    return RunRecord(
        kind=kind,
        concept_space=uuid.uuid4().hex[:12],
        labels=tuple(dataset.labels),
        task=dataset.task,
        preprocessing=manifest.preprocessing if manifest else choose_recipe(dataset, config),
        data=source.fingerprint(),
        config=config,
        concepts=tuple(source.concepts),
        parent=Parent(name=parent.name, version=manifest.version())
        if parent and manifest
        else None,
    )


@contextmanager
def running(
    out: Path, record: RunRecord, source: Source, parent: ParentModel | None, reporter: Reporter
) -> Iterator[tuple[Run, Cache]]:
    """The run with its images cached, locked against a second training."""
    with nullcontext() if processes.rank() else _prepared(out, record, source, parent, reporter):
        processes.wait_for_all()
        run = Run.open(out)
        torch.manual_seed(record.config.seed)
        torch.set_flush_denormal(True)  # decayed weights would slow a CPU manyfold
        yield run, Cache.open(out, run.record.preprocessing)


@contextmanager
def _prepared(
    out: Path, record: RunRecord, source: Source, parent: ParentModel | None, reporter: Reporter
) -> Iterator[None]:
    if out.is_file() or not (out / RECORD).exists() and any(out.glob("[!.]*")):
        raise InvalidRequest(f"{out} exists and isn't a run. Choose a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InvalidRequest(f"Another training is running in {out}.") from None
    try:
        old = Run.open(out) if (out / RECORD).exists() else None
        started = old is not None and (old.has("model", "last") or old.has("model", "best"))
        if old and started:
            _check_same(old, record)
            record = old.record.model_copy(update={"config": record.config})
        run = Run(out, record)
        run.write_record()
        if parent:
            run.save("parent", "weights", recover_weights(parent.bundle.files))
        if not (started and is_cached(out)):
            progress = reporter.task("Reading the images")
            for note in build_cache(
                out, source, record.preprocessing, record.config, progress
            ).notes:
                reporter.note(note)
        cache = Cache.open(out, record.preprocessing)
        _check_learnable(record, cache)
        sizes = ", ".join(f"{len(cache.rows(each)):,} {each}" for each in ("train", "val", "test"))
        reporter.note(f"Images: {sizes}. Labels: {len(record.labels)}, task: {record.task}.")
        yield
    finally:
        lock.release()


def _check_same(old: Run, record: RunRecord) -> None:
    """The card's text may change at any time, and the editor's settings until it starts."""
    free = {
        "about",
        "intended_use",
        "compile",
        "mixed_precision",
        *["editor"] * (not old.has("editor", "last")),
    }
    settings = (name for name, value in record.config if value != getattr(old.record.config, name))
    changed = [name for name in settings if name not in free]
    changed += [
        n for n in ("kind", "data", "parent") if getattr(record, n) != getattr(old.record, n)
    ]
    if changed:
        raise InvalidData(
            f"{old.folder} holds a run that differs in: {', '.join(changed)}. Repeat its command"
            " to resume it, or choose a new --out."
        )


def _check_learnable(record: RunRecord, cache: Cache) -> None:
    if record.task != "none" and len(record.labels) < 1 + (record.task == "exclusive"):
        raise InvalidData(f"Training needs two classes; the data has {list(record.labels)}.")
    for split in ("train", "val"):
        if record.labels and not len(cache.labelled(split)):
            raise InvalidData(f"No image of the {split} split has a label.")
        if record.concepts and not len(cache.pairs_of(split)):
            raise InvalidData(f"No pair is in the {split} split. Add pairs, or change the splits.")
    if record.parent:  # it knows already what these images may not show
        return
    measured = cache.measured[cache.rows("train")].T
    for name, values in zip(record.config.clap.measured, measured, strict=False):
        if len(np.unique(values[np.isfinite(values)])) < 2:
            raise InvalidData(f"The training images need two different values of {name!r}.")
    for names, cells, what in (
        (record.labels, cache.targets[cache.rows("train")], "image {} the label"),
        (record.concepts, cache.shared[cache.pairs_of("train")], "pair {} in common the concept"),
    ):
        for name, column in zip(names, cells.T, strict=True):
            for value, verb in ((1, "has"), (0, "lacks")):
                if not np.any(column == value):
                    raise InvalidData(
                        f"No readable training {what.format(verb)} {name!r}, so it can't be"
                        " learned. Add some, or leave it out."
                    )
