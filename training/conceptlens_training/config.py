"""A training's settings, and reading them from TOML. See docs/training.md."""

import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from conceptlens.bundle.manifest import About, IntendedUse
from conceptlens.datasets import Columns
from conceptlens.errors import InvalidData, NotFound
from conceptlens.files import read_text
from conceptlens.schema import Strict, describe

from .augment import AugmentConfig
from .clap.config import ClapConfig, EditorConfig
from .icsn.config import IcsnConfig

_RADIOGRAPHS = {"CR", "DX", "MG", "RG", "RF", "XA", "PX", "IO"}


class SplitConfig(Strict):
    val: float = Field(default=0.12, gt=0, le=0.4)
    """The share of the images for validation, where the data has no such split."""
    test: float = Field(default=0.12, ge=0, le=0.4)


class TrainConfig(Strict):
    seed: int = Field(default=0, ge=0, lt=2**32)
    steps: int = Field(default=4000, ge=1)
    batch_size: int = Field(default=64, ge=4)
    """Images, or for iCSN pairs."""
    optimizer: Literal["muon", "adam"] = "muon"
    learning_rate: float = Field(default=6e-3, gt=0)
    schedule: Literal["linear", "constant"] = "linear"
    """`linear` warms up, holds, and falls to zero."""
    weight_decay: float = Field(default=0.1, ge=0)
    image_size: Literal[64, 128, 256] = 64
    colour: Literal["auto", "grey", "rgb"] = "auto"
    compile: bool = False
    """Use torch.compile: a slower start and faster steps. It needs a C++ compiler."""
    mixed_precision: bool = True
    """On a GPU that has bfloat16."""
    columns: Columns = Columns()
    split: SplitConfig = SplitConfig()
    augment: AugmentConfig = AugmentConfig()
    clap: ClapConfig = ClapConfig()
    editor: EditorConfig = EditorConfig()
    icsn: IcsnConfig = IcsnConfig()
    about: About = About()
    intended_use: IntendedUse = IntendedUse()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.clap.network == "paper" and self.image_size != 64:
            raise ValueError("the paper's network takes only image_size = 64")
        self.refuse_flips_for(set(map(str.upper, self.intended_use.modality)))
        return self

    def refuse_flips_for(self, modalities: set[str]) -> None:
        if self.augment.flips != "none" and (found := modalities & _RADIOGRAPHS):
            raise InvalidData(
                f"These are radiographs (modality {min(found)}), and a flipped one is another"
                ' anatomy. Set flips = "none".'
            )

    def rate(self, progress: float) -> float:
        """The share of the learning rate to use at this point of a stage."""
        if self.schedule == "constant":
            return 1
        return min(0.01 + progress / 0.03, 1, (1 - progress) / 0.8)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merged(merged[name], value) if both_tables else value
    return merged


def read_config(
    path: Path | None, flags: dict[str, Any], base: dict[str, Any] | None = None
) -> TrainConfig:
    """The defaults, then `base`, then the file, then the command's flags."""
    settings: dict[str, Any] = {}
    if path is not None:
        if not path.is_file():
            raise NotFound(f"There is no config file {path}.")
        try:
            settings = tomllib.loads("\n".join(read_text(path).splitlines()))
        except tomllib.TOMLDecodeError as error:
            raise InvalidData(f"{path} isn't valid TOML: {error}") from error
    try:
        return TrainConfig.model_validate(_merged(_merged(base or {}, settings), flags))
    except ValidationError as error:
        raise InvalidData(f"{path or 'The settings'}: {describe(error)}") from error
