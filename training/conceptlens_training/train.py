"""`conceptlens train`."""

from pathlib import Path
from typing import Any

from conceptlens.choices import Device, Kind
from conceptlens.errors import InvalidRequest
from conceptlens.progress import Reporter

from .core import processes
from .methods import METHODS, read_config
from .parents import open_parent
from .starting import choose_device, new_run, running

_FURTHER_STEPS = 1000


def train(
    kind: Kind,
    data: Path,
    out: Path,
    config_file: Path | None,
    flags: dict[str, Any],
    start: str | None,
    device: Device,
    reporter: Reporter,
) -> None:
    """`flags` override the config file's settings. `start` is a model to go on from."""
    method = METHODS[kind]
    torch_device = choose_device(device)
    parent = open_parent(start, None) if start else None
    if parent is None:
        config = read_config(kind, config_file, flags)
        training_data = method.read(data, config, None)
    else:
        if parent.manifest.kind != kind:
            raise InvalidRequest(f"{parent.name} is of the kind {parent.manifest.kind}.")
        config = read_config(kind, config_file, flags, parent.settings(_FURTHER_STEPS))
        parent.check_shape(config)
        training_data = parent.read(data, config)
    wanted = new_run(out, kind, training_data, config, parent)
    with (
        processes.joined(torch_device),
        running(wanted, training_data, parent, reporter) as (run, cache),
    ):
        if processes.is_leader():
            reporter.note(f"Device: {torch_device}. Processes: {processes.count()}.")
        method.train(run, cache, torch_device, reporter)
