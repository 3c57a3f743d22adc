"""Brings stored settings and runs up to today's formats, in memory.

Settings are stored in runs and in bundles, under their names in a config file. To rename one or
change its meaning, raise `SETTINGS_FORMAT` and add a step here.
"""

import re
from collections.abc import Mapping
from typing import Any, Final, TypeVar

from conceptlens.bundle.manifest import TrainingSettings
from conceptlens.errors import InvalidData

SETTINGS_FORMAT: Final = 3
RUN_FORMAT: Final = 3

Record = dict[str, Any]
T = TypeVar("T")


def _settings_from_format_1(kind: str, values: Record) -> Record:
    """Format 1 held every kind's tables, whichever was trained."""
    foreign = ("icsn",) if kind == "clap" else ("clap", "editor")
    return {name: value for name, value in values.items() if name not in foreign}


def _settings_from_format_2(kind: str, values: Record) -> Record:
    """Format 2 didn't vary what laboratories vary, and its painter had the sketcher's width."""
    if kind != "parts":
        return values
    pictures = values.get("pictures", {})
    return values | {
        "augment": {"labs": 0, **values.get("augment", {})},
        "pictures": {"painter_width": pictures.get("width", 24), **pictures},
    }


_SETTINGS_STEPS = {1: _settings_from_format_1, 2: _settings_from_format_2}


def upgrade_settings(kind: str, settings: TrainingSettings) -> Record:
    """The values in today's format."""
    if not 1 <= settings.format <= SETTINGS_FORMAT:
        raise InvalidData(
            f"The training settings have format {settings.format}. Upgrade ConceptLens."
        )
    values = settings.values
    for format in range(settings.format, SETTINGS_FORMAT):
        values = _SETTINGS_STEPS[format](kind, values)
    return values


def upgrade_run(record: Record) -> Record:
    """The JSON of `run.json` in today's format."""
    if record.get("format") == 1:
        rest = {name: value for name, value in record.items() if name != "config"}
        record = {**rest, "format": 2, "settings": {"format": 1, "values": record.get("config")}}
    if record.get("format") == 2:
        parent, values = record.get("parent"), (record.get("settings") or {}).get("values") or {}
        mode = "new"
        if isinstance(parent, dict):
            is_unchanged = record.get("kind") == "parts" and values.get("steps") == 0
            mode = "revise" if parent.get("feedback") else "pictures" if is_unchanged else "adapt"
        rest = {name: value for name, value in record.items() if name != "parent"}
        record = {**rest, "format": 3, "lineage": {"mode": mode, "parent": parent}}
    return record


_RENAMED = {
    "place": "position",
    "code": "gates",
    "reader": "activation_reader",
    "concepts": "codebooks",
}


def upgrade_weights(tensors: Mapping[str, T]) -> dict[str, T]:
    """Return stored weights under the names of today's attributes.

    Weights are stored under their `state_dict` names. To rename an attribute, add it to `_RENAMED`.
    """

    def renamed(name: str) -> str:
        own, mark, foreign = name.partition("pretrained.")
        return re.sub(r"\w+", lambda word: _RENAMED.get(word[0], word[0]), own) + mark + foreign

    return {renamed(name): tensor for name, tensor in tensors.items()}
