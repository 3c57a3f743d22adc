"""`conceptlens train`: starts a run, or goes on with one."""

import uuid
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from conceptlens.bundle.manifest import Kind
from conceptlens.datasets import Dataset, read_dataset
from conceptlens.errors import DeviceUnavailable, InvalidData, InvalidRequest
from conceptlens.explain.sessions import Device

from .cache import Cache, build_cache, choose_recipe, is_cached
from .clap.stages import train_clap
from .config import TrainConfig
from .loop import Reporter
from .run import RECORD, Run, RunRecord, fingerprint

_LOCK = ".lock"


def choose_device(device: Device) -> torch.device:
    if device == "cuda" and not torch.cuda.is_available():
        raise DeviceUnavailable("CUDA was asked for, and torch finds no GPU that it can use.")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def train(
    kind: Kind, data: Path, out: Path, config: TrainConfig, device: Device, reporter: Reporter
) -> None:
    chosen = choose_device(device)
    dataset = read_dataset(data, config.columns)
    if out.is_file() or not (out / RECORD).exists() and any(out.glob("[!.]*")):
        raise InvalidRequest(f"{out} exists and isn't a run. Choose a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / _LOCK, timeout=0):
            run = _start(kind, dataset, out, config, reporter)
            cache = Cache.open(out, run.record.preprocessing)
            sizes = ", ".join(f"{len(cache.rows(s)):,} {s}" for s in ("train", "val", "test"))
            reporter.note(
                f"Images: {sizes}. {len(dataset.labels)} labels, {dataset.task}. Device: {chosen}."
            )
            torch.manual_seed(config.seed)
            torch.set_flush_denormal(True)  # decayed weights would slow a CPU manyfold
            train_clap(run, cache, chosen, reporter)
    except Timeout:
        raise InvalidRequest(f"Another training is running in {out}.") from None


def _start(kind: Kind, dataset: Dataset, out: Path, config: TrainConfig, reporter: Reporter) -> Run:
    old = Run.open(out) if (out / RECORD).exists() else None
    started = old is not None and old.has("model", "last")
    if old and started:
        _check_same(old, kind, dataset, config)
        record = old.record.model_copy(update={"config": config})
    else:
        record = RunRecord(
            kind=kind,
            concept_space=uuid.uuid4().hex[:12],
            labels=tuple(dataset.labels),
            task=dataset.task,
            preprocessing=choose_recipe(dataset, config),
            data=fingerprint(dataset),
            config=config,
        )
    run = Run(out, record)
    run.write_record()
    if not (started and is_cached(out)):
        progress = reporter.task("Reading the images")
        for note in build_cache(out, dataset, record.preprocessing, config, progress).notes:
            reporter.note(note)
    return run


def _check_same(old: Run, kind: Kind, dataset: Dataset, config: TrainConfig) -> None:
    """The card's text may change at any time, and the editor's settings until it starts."""
    free = {"about", "intended_use", "compile", *["editor"] * (not old.has("editor", "last"))}
    changed = [
        name
        for name, value in config
        if name not in free and value != getattr(old.record.config, name)
    ]
    changed += ["model kind"] * (old.record.kind != kind)
    changed += ["data"] * (old.record.data != fingerprint(dataset))
    if changed:
        raise InvalidData(
            f"{old.folder} holds a run that differs in: {', '.join(changed)}. Repeat its command"
            " to resume it, or choose a new --out."
        )
