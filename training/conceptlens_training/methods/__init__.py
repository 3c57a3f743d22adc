"""The kinds of model. Each owns its settings, data, losses, export and revision."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from conceptlens.bundle.manifest import TrainingSettings
from conceptlens.choices import Kind
from conceptlens.errors import InvalidData
from conceptlens.util.schema import describe

from ..core.config import TrainConfig, merged, read_toml
from ..core.method import Method
from ..core.migrations import upgrade_settings
from ..core.run import Run, read_record
from .clap.method import ClapMethod
from .icsn.method import IcsnMethod
from .parts.method import PartsMethod

METHODS: dict[Kind, Method[Any]] = {
    "parts": PartsMethod(),
    "clap": ClapMethod(),
    "icsn": IcsnMethod(),
}


def _validated(kind: Kind, values: dict[str, Any], origin: object) -> TrainConfig:
    try:
        return METHODS[kind].config_type.model_validate(values)
    except ValidationError as error:
        raise InvalidData(f"{origin}: {describe(error)}") from error


def read_config(
    kind: Kind,
    path: Path | None,
    flags: dict[str, Any],
    base: dict[str, Any] | None = None,
    note: Callable[[str], None] = lambda text: None,
) -> TrainConfig:
    """The kind's defaults, then `base`, then the file, then the command's flags.

    One file may serve several kinds, so other kinds' tables in it are left out.
    """
    own = METHODS[kind].config_type.model_fields
    anyones = {name for method in METHODS.values() for name in method.config_type.model_fields}
    in_file = read_toml(path, note) if path else {}
    in_file = {name: each for name, each in in_file.items() if name in own or name not in anyones}
    values = merged(merged(base or {}, in_file), flags)
    return _validated(kind, values, path or "The settings")


def stored_config(kind: Kind, settings: TrainingSettings) -> TrainConfig:
    """From a run or a bundle of any release."""
    return _validated(kind, upgrade_settings(kind, settings), "The stored settings")


def open_run(folder: Path) -> Run[Any]:
    record = read_record(folder)
    return Run(folder, record, stored_config(record.kind, record.settings))
