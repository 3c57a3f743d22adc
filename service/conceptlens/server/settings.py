"""The server's settings. They reach BentoML's workers, and a Bento, through the environment."""

import os
from pathlib import Path

from pydantic import Field, ValidationError

from ..choices import Device
from ..errors import InvalidRequest
from ..schema import Strict, describe

_PREFIX = "CONCEPTLENS_"


class Settings(Strict):
    models: list[str] = []
    """Bundle folders or shipped names, separated like PATH. Empty means all shipped."""
    workers: int = Field(default=1, ge=1)
    device: Device = "auto"
    annotations: Path | None = None
    api_key_file: Path | None = None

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
        if not self.api_key_file:  # an empty one is an error
            del values["api_key_file"]
        return {_PREFIX + name.upper(): str(value or "") for name, value in values.items()}
