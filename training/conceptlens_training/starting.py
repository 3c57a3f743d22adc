"""Starts a run in its folder, or takes up the one that is there."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from conceptlens.bundle.manifest import Parent
from conceptlens.choices import Device, Kind
from conceptlens.errors import DeviceUnavailable, InvalidData, InvalidRequest
from conceptlens.util.files import PRIVATE, PUBLIC, make_folder
from conceptlens.util.progress import Reporter

from .core import processes
from .core.config import TrainConfig
from .core.run import RECORD, Run, RunRecord
from .data.cache import Cache, TrainingData, check_both_answers, is_cached
from .data.filling import build_cache, choose_recipe
from .methods import METHODS, open_run
from .parents import ParentModel
from .support import what_the_data_supports

_ALWAYS_OPEN = {"about", "intended_use", "compile", "mixed_precision"}
"""Settings that may change while a run is under way."""


def _why_no_gpu() -> str | None:
    if not torch.cuda.is_available():
        return "torch finds no GPU that it can use"
    try:
        own = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        (torch.ones(1, device=own) + 1).item()
    except RuntimeError as error:  # as when this build has no kernels for the card
        return f"torch can't compute on the GPU: {str(error).splitlines()[0]}"
    return None


def choose_device(device: Device) -> torch.device:
    if device == "cpu":
        return torch.device("cpu")
    reason = _why_no_gpu()
    if reason and device == "cuda":
        raise DeviceUnavailable(f"CUDA was asked for, and {reason}.")
    return torch.device("cpu" if reason else "cuda")


def new_run(
    folder: Path, kind: Kind, data: TrainingData, config: TrainConfig, parent: ParentModel | None
) -> Run[Any]:
    """The run that a command asks for. Nothing is written yet."""
    if parent:
        recipe = parent.manifest.preprocessing
        lineage = Parent(name=parent.name, version=parent.manifest.version())
        new_labels = data.dataset.labels != [label.name for label in parent.manifest.labels]
    else:
        recipe = choose_recipe(data.dataset, config.image_size, config.colour, config.margins)
        lineage = None
        new_labels = False
    if strays := config.about.codes.keys() - set(data.dataset.labels):
        raise InvalidData(f"about.codes names {min(strays)!r}, which is no label of the data.")
    record = RunRecord(
        kind=kind,
        concept_space=uuid.uuid4().hex[:12],
        labels=tuple(data.dataset.labels),
        task=data.dataset.task,
        preprocessing=recipe,
        data=data.fingerprint(),
        settings=config.stored(),
        concepts=tuple(data.concepts),
        parent=lineage,
        new_labels=new_labels,
    )
    return Run(folder, record, config)


@contextmanager
def running(
    wanted: Run[Any], data: TrainingData, parent: ParentModel | None, reporter: Reporter
) -> Iterator[tuple[Run[Any], Cache]]:
    """The run with its images cached, locked against a second training."""
    with ExitStack() as held:
        if processes.is_leader():
            held.enter_context(_locked(wanted.folder))
            _prepare(wanted, data, parent, reporter)
        processes.wait_for_all()
        run = open_run(wanted.folder)
        torch.manual_seed(run.config.seed)
        torch.set_flush_denormal(True)  # decayed weights would slow a CPU manyfold
        yield run, run.open_cache()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    holds_other_files = not (folder / RECORD).exists() and any(folder.glob("[!.]*"))
    if folder.is_file() or holds_other_files:
        raise InvalidRequest(f"{folder} exists and isn't a run. Choose a new folder.")
    make_folder(folder.parent, PUBLIC)
    make_folder(folder)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InvalidRequest(f"Another training is running in {folder}.") from None
    try:
        with suppress(PermissionError):  # it may have been made before, as a mount point is
            folder.chmod(folder.stat().st_mode & PRIVATE)
        yield
    finally:
        lock.release()


def _prepare(
    run: Run[Any], data: TrainingData, parent: ParentModel | None, reporter: Reporter
) -> None:
    """Writes the record, the parent's weights and the cache, and checks that they can be used."""
    old = open_run(run.folder) if (run.folder / RECORD).exists() else None
    resuming = False
    if old and old.has_started():
        resuming = True
        _check_same(old, run)
        run = replace(run, record=old.record.model_copy(update={"settings": run.record.settings}))
    if not resuming:
        run.discard_preparations()
    run.write_record()
    if parent:
        run.inherit(parent.weights(), parent.bundle, parent.names)
    record, config = run.record, run.config
    if not (resuming and is_cached(run.folder)):
        progress = reporter.task("Reading the images")
        dataset = build_cache(
            run.folder,
            data,
            record.preprocessing,
            config.split,
            config.columns,
            config.augment,
            progress,
        )
        for note in dataset.notes:
            reporter.note(note)
    cache = run.open_cache()
    _check_labels(record, cache)
    METHODS[record.kind].check_learnable(run, cache)
    sizes = ", ".join(f"{len(cache.rows(each)):,} {each}" for each in ("train", "val", "test"))
    reporter.note(f"Images: {sizes}. Labels: {len(record.labels)}, task: {record.task}.")
    if config.margins == "auto" and record.preprocessing.margins == "kept" and not record.parent:
        reporter.note("Flat margins aren't trimmed: in most of these images they are the ground.")
    if record.labels:
        calibration = METHODS[record.kind].calibration_rows(run, cache)
        for note in what_the_data_supports(record.labels, cache, calibration):
            reporter.note(note)


def _check_same(old: Run[Any], new: Run[Any]) -> None:
    open_settings = _ALWAYS_OPEN | METHODS[old.record.kind].open_settings(old)
    changed = [
        name
        for name, value in new.config
        if name not in open_settings and value != getattr(old.config, name, value)
    ]
    for name in ("kind", "data", "parent"):
        if getattr(new.record, name) != getattr(old.record, name):
            changed.append(name)
    if changed:
        raise InvalidData(
            f"{old.folder} holds a run that differs in: {', '.join(changed)}. Repeat its command"
            " to resume it, or choose a new --out."
        )


def _check_labels(record: RunRecord, cache: Cache) -> None:
    if record.task == "none":
        return
    least = 2 if record.task == "exclusive" else 1
    if len(record.labels) < least:
        raise InvalidData(f"Training needs two classes; the data has {list(record.labels)}.")
    for split in ("train", "val"):
        if not len(cache.labelled(split)):
            raise InvalidData(f"No image of the {split} split has a label.")
    if (
        record.new_labels or not record.parent
    ):  # a parent knows already what these images may not show
        targets = cache.targets[cache.rows("train")]
        check_both_answers(record.labels, targets, "image {} the label")
