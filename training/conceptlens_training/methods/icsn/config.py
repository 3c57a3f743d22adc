"""iCSN's settings."""

from typing import Annotated, Literal

from pydantic import Field

from conceptlens.util.schema import Strict

from ...core.config import BatchSize, TrainConfig
from ...data.augment import AugmentConfig

SlotCount = Annotated[int, Field(ge=2, le=64)]


class IcsnConfig(Strict):
    attributes: tuple[str, ...] = ()
    """For a table of attributes: the columns that are concepts. Default: all with few values."""
    slots: SlotCount | dict[str, SlotCount] = 6
    """Slots in each codebook, or in each concept's by name. Leave some spare for `revise`."""
    width: int = Field(default=16, ge=4, le=128)
    """Channels of the encoder's first layer."""
    encoding: int = Field(default=64, ge=4, le=1024)
    """The length of a concept encoding and of a prototype: the paper's Q."""
    continuous: int = Field(default=0, ge=0, le=64)
    """The length of the continuous read-out, for what no concept describes."""
    embedding_norm: bool = False
    """Batch normalisation after the decoder's first layer, as the paper's authors have it. The
    paper's loss alone needs it, or the encoder saturates to make its soft codes heard."""
    temperatures: tuple[Annotated[float, Field(gt=0)], ...] = Field(
        default=(0.3, 0.1, 0.01), min_length=1
    )
    """The second softmax's temperature, for equal parts of the training."""
    together: float = Field(default=0.02, ge=0)
    """The weight of the term that gives a pair's shared concepts the same slot."""
    apart: float = Field(default=0.04, ge=0)
    """The weight of the term that gives a pair's other concepts different slots. Use 0 if your
    pairs list only some of what they share."""
    guess: float = Field(default=0.1, ge=0)
    """The weight of a first guess at the slots, which is made from the pairs' pixels. It applies to
    the first 40% of the steps, and helps only where the images are aligned."""

    def slots_of(self, concept: str) -> int:
        return self.slots if isinstance(self.slots, int) else self.slots.get(concept, 6)

    def temperature(self, progress: float) -> float:
        count = len(self.temperatures)
        return self.temperatures[min(int(progress * count), count - 1)]


class IcsnAugment(AugmentConfig):
    shift: float = Field(default=0.02, ge=0, le=0.4)
    light: float = Field(default=0.05, ge=0, le=0.5)


class IcsnTraining(TrainConfig):
    steps: int = Field(default=400, ge=1)
    batch_size: BatchSize = 32
    image_size: Literal[64, 128, 256] = 64
    augment: IcsnAugment = IcsnAugment()
    icsn: IcsnConfig = IcsnConfig()
