"""The settings that every method has, and reading TOML. See docs/training.md."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, model_validator

from conceptlens.bundle.manifest import About, IntendedUse, TrainingSettings
from conceptlens.errors import InvalidData, NotFound
from conceptlens.labels import Columns
from conceptlens.util.schema import Strict
from conceptlens.util.textfiles import read_text

from ..data.augment import AugmentConfig
from ..data.splitting import SplitConfig
from .migrations import SETTINGS_FORMAT

BatchSize = Annotated[int, Field(ge=4, le=16_384)]


class TrainConfig(Strict):
    """A method's subclass adds its own tables, and may have other defaults."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    """The same seed gives the same weights on the same CPU."""
    steps: int = Field(default=4000, ge=1)
    """The number of steps in which the concepts are learned."""
    batch_size: BatchSize = 64
    """The number of images in a step, or of pairs for iCSN."""
    optimizer: Literal["muon", "adam"] = "muon"
    """`muon` uses Muon for the inner convolutions and AdamW for the rest; or `adam`."""
    learning_rate: float = Field(default=6e-3, gt=0)
    """The highest learning rate of the schedule."""
    schedule: Literal["linear", "constant"] = "linear"
    """`linear` warms up, holds, and falls to zero; or `constant`."""
    weight_decay: float = Field(default=0.1, ge=0)
    """The weight decay of AdamW and of Muon."""
    image_size: int = Field(default=64, ge=32, le=1024)
    """The side in pixels of the square that the model sees. Parts takes any multiple of its
    backbone's stride, and the other kinds take 64, 128 or 256."""
    colour: Literal["auto", "grey", "rgb"] = "auto"
    """`grey` or `rgb`. `auto` goes by the images."""
    compile: bool = False
    """Use torch.compile for CLAP. It starts slowly, makes steps faster, and needs a C++
    compiler."""
    mixed_precision: bool = True
    """Train in bfloat16 on a GPU that has it. For parts, this applies to a CPU too."""
    margins: Literal["auto", "trimmed", "kept"] = "auto"
    """`trimmed` or `kept`. `auto` trims flat margins, unless many images show a small thing on a
    flat ground."""
    proportions: Literal["auto", "kept", "stretched"] = "auto"
    """`kept` pads the image, and `stretched` doesn't. `auto` pads if the images differ in them."""
    columns: Columns = Columns()
    split: SplitConfig = SplitConfig()
    augment: AugmentConfig = AugmentConfig()
    about: About = About()
    intended_use: IntendedUse = IntendedUse()

    @model_validator(mode="after")
    def _flips_suit_the_images(self) -> Self:
        self.augment.refuse_flips_for(set(map(str.upper, self.intended_use.modality)))
        return self

    def holds_nothing_out(self) -> bool:
        """Return whether every image is for training, because folds give the figures."""
        return False

    def stored(self, without: set[str] | None = None) -> TrainingSettings:
        values = self.model_dump(mode="json", exclude=without)
        return TrainingSettings(format=SETTINGS_FORMAT, values=values)

    def rate(self, progress: float) -> float:
        """The share of the learning rate to use at this point of a stage."""
        if self.schedule == "constant":
            return 1
        return min(0.01 + progress / 0.03, 1, (1 - progress) / 0.8)


ConfigT = TypeVar("ConfigT", bound=TrainConfig)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The settings of both. Tables are merged too, and `changes` wins."""
    result = dict(base)
    for name, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(result.get(name), dict)
        result[name] = merged(result[name], value) if both_tables else value
    return result


def read_toml(path: Path, note: Callable[[str], None]) -> dict[str, Any]:
    if not path.is_file():
        raise NotFound(f"There is no config file {path}.")
    text = read_text(path)
    try:
        settings = tomllib.loads("\n".join(text.content.splitlines()))
    except RecursionError:
        raise InvalidData(f"{path} is nested too deeply to be a config.") from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidData(f"{path} isn't valid TOML: {error}") from error
    for each in text.notes:
        note(each)
    if not settings:
        note(f"{path} holds no settings, so the defaults apply.")
    return settings
