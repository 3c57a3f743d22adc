"""`conceptlens train`."""

from pathlib import Path
from typing import Any

from conceptlens.choices import Device, Kind
from conceptlens.errors import InvalidRequest
from conceptlens.labels.dataset import UnknownLabels
from conceptlens.util.progress import Reporter

from .core import processes
from .core.config import TrainConfig, merged
from .data.cache import TrainingData
from .methods import METHODS, read_config
from .parents import ParentModel, open_parent
from .starting import choose_device, earlier_defaults, new_run, running


def _read_for_parent(
    parent: ParentModel,
    data: Path,
    config_file: Path | None,
    flags: dict[str, Any],
    reporter: Reporter,
) -> tuple[TrainConfig, TrainingData]:
    """The data under the parent's labels; or if it has others, under its own."""
    kind = parent.manifest.kind
    inherited = merged(parent.settings(), {"about": {"mere_places": ()}})  # its ids will change
    config = read_config(kind, config_file, flags, inherited, reporter.note)
    parent.check_shape(config)
    try:
        return config, parent.read(data, config)
    except UnknownLabels as error:
        if not METHODS[kind].takes_new_labels:
            raise
        if processes.is_leader():
            reporter.note(f"{error} So the new model gets the data's labels, and a new head.")
    # The parent's task, card and intended use were about its own labels.
    unrelated: dict[str, Any] = {"columns": {}, "about": {}, "intended_use": {}}
    config = read_config(kind, config_file, flags, parent.settings() | unrelated)
    return config, METHODS[kind].read(data, config, parent.manifest)


def train(
    kind: Kind,
    data: Path,
    out: Path,
    config_file: Path | None,
    flags: dict[str, Any],
    start: str | None,
    device: Device,
    reporter: Reporter,
    boxes: Path | None = None,
) -> None:
    """`flags` override the config file's settings. `start` is a model to go on from."""
    method = METHODS[kind]
    torch_device = choose_device(device)
    parent = open_parent(start, None) if start else None
    if parent is None:
        config = read_config(kind, config_file, flags, earlier_defaults(out, kind), reporter.note)
        training_data = method.read(data, config, None)
    else:
        if parent.manifest.kind != kind:
            raise InvalidRequest(f"{parent.name} is of the kind {parent.manifest.kind}.")
        config, training_data = _read_for_parent(parent, data, config_file, flags, reporter)
    wanted, training_data = new_run(out, kind, training_data, config, parent, reporter, boxes=boxes)
    with (
        processes.joined(torch_device),
        running(wanted, training_data, parent, reporter) as (run, cache),
    ):
        if processes.is_leader():
            reporter.note(f"Device: {torch_device}. Processes: {processes.count()}.")
        method.train(run, cache, torch_device, reporter)
