"""Starts a run in its folder, or takes up the one that is there."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout

from conceptlens.bundle.lineage import Lineage, Mode, Parent
from conceptlens.bundle.splits import SplitRecord
from conceptlens.choices import Device, Kind
from conceptlens.errors import DeviceUnavailable, InvalidData, InvalidRequest
from conceptlens.images import Preprocessing
from conceptlens.labels.loading import ImageStream, choose_preprocessing, sample_of
from conceptlens.labels.summary import describe, describe_preprocessing
from conceptlens.util.files import PRIVATE, PUBLIC, make_folder
from conceptlens.util.progress import Reporter
from conceptlens.util.text import counted

from .core import processes
from .core.config import TrainConfig
from .core.run import RECORD, Run, RunRecord
from .data.cache import Cache, TrainingData, check_both_answers, is_cached, to_tensor
from .data.filling import build_cache
from .data.shortcuts import has_plain_ground
from .methods import METHODS, open_run
from .parents import ParentModel
from .support import what_the_data_supports

_ALWAYS_OPEN = {"about", "intended_use", "compile", "mixed_precision", "columns"}
"""Settings that may change when a run is resumed. What `columns` decide is checked as data."""


def why_no_gpu() -> str | None:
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
    wanted, present = int(os.environ.get("LOCAL_WORLD_SIZE", "1")), torch.cuda.device_count()
    if 0 < present < wanted:  # those on the CPU and those on a GPU would wait for each other
        raise DeviceUnavailable(
            f"torchrun started {wanted} processes on this computer, which has"
            f" {counted(present, 'GPU')}. Give it --nproc-per-node {present}, or give --device cpu."
        )
    reason = why_no_gpu()
    if reason and present and "LOCAL_RANK" in os.environ:
        raise DeviceUnavailable(f"All processes must be on one kind of device, and {reason}.")
    if reason and device == "cuda":
        raise DeviceUnavailable(f"CUDA was asked for, and {reason}.")
    return torch.device("cpu" if reason else "cuda")


def _without_a_plain_ground(
    config: TrainConfig, data: TrainingData, preprocessing: Preprocessing, reporter: Reporter
) -> TrainConfig:
    """Return the settings with the background among the shortcuts, if it is a plain ground."""
    small = preprocessing.model_copy(update={"size": 64})
    pixels = np.concatenate(list(ImageStream(sample_of(data.dataset, 64), small)))
    if not has_plain_ground(to_tensor(pixels)):
        return config
    if os.environ.get("RANK", "0") == "0":
        reporter.note(
            "The images show an object on a plain ground, which is kept out of the decision. If the"
            " ground matters, set shortcuts = [] under [augment]."
        )
    augment = config.augment.model_copy(update={"shortcuts": ("background",)})
    return config.model_copy(update={"augment": augment})


def earlier_defaults(folder: Path, kind: Kind) -> dict[str, Any]:
    """Return the settings that are fixed in a run which an earlier release began in that folder.

    They stand in for today's defaults, so that the run's own command resumes it.
    """
    if not (folder / RECORD).exists():
        return {}
    old = open_run(folder)
    if old.record.content or old.record.kind != kind or not old.has_started():
        return {}
    return old.config.stored(without=_ALWAYS_OPEN | METHODS[kind].open_settings(old)).values


def new_run(
    folder: Path,
    kind: Kind,
    data: TrainingData,
    config: TrainConfig,
    parent: ParentModel | None,
    reporter: Reporter,
    feedback: tuple[str, ...] | None = None,
    boxes: Path | None = None,
) -> tuple[Run[Any], TrainingData]:
    """Return the run that a command asks for, and its data with the boxes. Nothing is written yet.

    A run with `feedback`, in words, is a revision: its concepts keep their parent's names.
    """
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks for all
        for line in describe(data.dataset):
            reporter.note(line)
    concept_space, lineage, new_labels = uuid.uuid4().hex[:12], Lineage(), False
    if parent:
        manifest = parent.manifest
        preprocessing = manifest.preprocessing
        new_labels = data.dataset.labels != [label.name for label in manifest.labels]
        mode: Mode = "pictures" if kind == "parts" and not config.steps else "adapt"
        if feedback is not None:
            mode, concept_space = "revise", manifest.concept_space
        origin = Parent(name=parent.name, version=manifest.version(), feedback=feedback or ())
        lineage = manifest.lineage.child(mode, origin, same_labels=not new_labels)
    elif (folder / RECORD).exists() and (old := open_run(folder)).has_started():
        preprocessing = old.record.preprocessing
    else:
        preprocessing = choose_preprocessing(
            data.dataset, config.image_size, config.colour, config.margins, config.proportions
        )
    may_keep_out = not (parent or data.has_measurements) and kind != "icsn"
    if may_keep_out and "shortcuts" not in config.augment.model_fields_set:
        config = _without_a_plain_ground(config, data, preprocessing, reporter)
    data = METHODS[kind].framed(data, preprocessing, config)
    if boxes:
        data = METHODS[kind].with_boxes(data, boxes, preprocessing, config)
    if lineage.mode != "pictures":
        lineage = lineage.model_copy(update={"used_boxes": boxes is not None})
    if strays := config.about.codes.keys() - set(data.dataset.labels):
        raise InvalidData(f"about.codes names {min(strays)!r}, which is no label of the data.")
    record = RunRecord(
        kind=kind,
        concept_space=concept_space,
        labels=tuple(data.dataset.labels),
        task=data.dataset.task,
        preprocessing=preprocessing,
        data=data.fingerprint(),
        content=data.content_digest(),
        settings=config.stored(),
        concepts=tuple(data.concepts),
        lineage=lineage,
        new_labels=new_labels,
    )
    return Run(folder, record, config), data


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
        kept: dict[str, object] = {"settings": run.record.settings}
        if not old.has_concepts() and old.record.lineage.mode != "pictures":
            # They are learned anew, so no name and no painter of the old ones may be theirs.
            kept["concept_space"] = run.record.concept_space
            old.discard_stages_after_the_concepts()
        run = replace(run, record=old.record.model_copy(update=kept))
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
            None if config.holds_nothing_out() else config.split,
            config.augment,
            progress,
            SplitRecord.read(parent.bundle.splits if parent else None),
            config.intended_use,
        )
        if parent and not SplitRecord.read(parent.bundle.splits).digests:
            reporter.note(
                f"{parent.name} has no record of its images. If some of these trained it, give"
                " them the split train, or the figures will flatter."
            )
        for note in dataset.notes[len(data.dataset.notes) :]:
            reporter.note(note)
    cache = run.open_cache()
    _check_labels(record, cache)
    METHODS[record.kind].check_learnable(run, cache)
    sizes = ", ".join(f"{len(cache.rows(each)):,} {each}" for each in ("train", "val", "test"))
    reporter.note(describe_preprocessing(record.preprocessing))
    reporter.note(f"Images: {sizes}.")
    if record.labels and record.lineage.mode in ("new", "adapt") and len(cache.rows("val")):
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
    before, now = old.record, new.record
    differs = {
        "kind": before.kind != now.kind,
        "data": before.data != now.data or before.content not in (None, now.content),
        "parent": before.lineage.parent != now.lineage.parent,
    }
    changed += [name for name, is_other in differs.items() if is_other]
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
        if len(cache.rows(split)) and not len(cache.labelled(split)):
            raise InvalidData(f"No image of the {split} split has a label.")
    if (
        record.new_labels or not record.lineage.parent
    ):  # a parent knows already what these images may not show
        targets = cache.targets[cache.rows("train")]
        check_both_answers(record.labels, targets, "image {} the label")
