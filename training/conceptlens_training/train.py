"""`conceptlens train`."""

from pathlib import Path
from typing import Any

from conceptlens.bundle.manifest import Kind
from conceptlens.choices import Device
from conceptlens.errors import InvalidRequest
from conceptlens.progress import Reporter

from . import processes
from .config import read_config
from .methods import METHODS
from .parents import open_parent
from .starting import choose_device, new_record, running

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
    method, chosen = METHODS[kind], choose_device(device)
    parent = open_parent(start, None) if start else None
    if parent is None:
        config = read_config(config_file, flags, method.defaults)
        source = method.read(data, config, ())
    else:
        if parent.bundle.manifest.kind != kind:
            raise InvalidRequest(f"{parent.name} is of the kind {parent.bundle.manifest.kind}.")
        config = read_config(config_file, flags, parent.settings(_FURTHER_STEPS))
        parent.check_shape(config)
        source = parent.read(data, config)
    record = new_record(kind, source, config, parent)
    with processes.joined(chosen), running(out, record, source, parent, reporter) as (run, cache):
        if not processes.rank():
            reporter.note(f"Device: {chosen}. Processes: {processes.count()}.")
        method.train(run, cache, chosen, reporter)
