"""The server's settings. They reach BentoML's workers, and a Bento, through the environment."""

import os
from pathlib import Path

from pydantic import Field, ValidationError

from ..choices import Device
from ..errors import InvalidRequest
from ..util.schema import Strict, describe

_PREFIX = "CONCEPTLENS_"
NO_STATE = "Give the server a folder that lasts, with --state or CONCEPTLENS_STATE."


class Settings(Strict):
    models: list[str] = []
    """Bundle folders or shipped names, separated like PATH. Empty means all shipped."""
    workers: int = Field(default=1, ge=1)
    device: Device = "auto"
    annotations: Path | None = None
    state: Path | None = None
    """A lasting folder for what the server is told while it runs."""
    api_key_file: Path | None = None
    cases: Path | None = None
    database: str | None = None
    container: bool = False
    """Replicas share no key and no disk, so the server makes no key and has no default state."""
    keep_alive: int = Field(default=5, ge=1)
    """Seconds for which an idle connection stays open."""
    shared_gpus: tuple[str, int] | None = Field(default=None, exclude=True)
    """In one of several workers: the server's random id, and the worker's number."""

    @classmethod
    def from_environment(cls) -> "Settings":
        given: dict[str, object] = {
            name: value.split(os.pathsep) if name == "models" else value
            for name in cls.model_fields
            if (value := os.environ.get(_PREFIX + name.upper()))
        }
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InvalidRequest(f"A {_PREFIX} variable is invalid: {describe(error)}") from error

    def to_environment(self) -> dict[str, str]:
        values = {**dict(self), "models": os.pathsep.join(self.models)}
        del values["shared_gpus"]
        if not self.api_key_file:  # an empty one is an error
            del values["api_key_file"]
        for name in (
            "cases",
            "database",
            "container",
            "keep_alive",
        ):  # those of the environment then hold
            if name not in self.model_fields_set or not values[name]:
                del values[name]
        return {_PREFIX + name.upper(): str(value or "") for name, value in values.items()}
