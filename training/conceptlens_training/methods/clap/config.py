"""CLAP's settings."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from conceptlens.labels.dataset import fold
from conceptlens.util.schema import Strict

from ...core.config import BatchSize, TrainConfig


class ClapConfig(Strict):
    network: Literal["compact", "paper"] = "compact"
    """`paper` is the paper's Table 3; it takes 64 px images only and gives no evidence maps."""
    width: int = Field(default=24, ge=4, le=256)
    """Channels of the compact encoder's first layer; later layers have two and four times that."""
    depth: int = Field(default=1, ge=0, le=12)
    """Residual blocks on the compact encoder's last, 8 x 8 feature map."""
    concepts: int = Field(default=10, ge=1, le=64)
    """Core latents to start with. Sparsity switches off those that aren't needed."""
    measured: tuple[str, ...] = ()
    """Columns of numbers that each get a concept of their own, before the others."""
    styles: int = Field(default=20, ge=1, le=256)
    """Style latents: what the decoder needs and the labels don't."""
    likelihood: Literal["gaussian", "bernoulli"] = "gaussian"
    """p(x | z)."""
    pixel_sigma: float = Field(default=0.15, gt=0)
    """Standard deviation of the Gaussian likelihood."""
    label_weight: float = Field(default=10_000.0, gt=0)
    """Weight of log p(y | z), summed over the labels."""
    label_smoothing: float = Field(default=0.05, ge=0, lt=1)
    """For exclusive classes: keeps activations from growing without bound."""
    sparsity: float = Field(default=100.0, ge=0)
    """Weight of the group penalty; higher keeps fewer concepts."""
    sparsity_power: float = Field(default=0.5, gt=0, le=1)
    """Power of each group's norm. 1 is the paper's; lower comes closer to counting concepts."""
    switch_off_below: float = Field(default=0.1, ge=0, lt=1)
    """A concept is switched off when its group's norm falls below this share of the largest."""
    independence: float = Field(default=300.0, ge=0)
    """Weight of the penalty on correlation between concepts within a label."""
    factors: float = Field(default=2.0, ge=0)
    """Weight, as a share of `label_weight`, of following independent factors if any are found."""
    measurement: float = Field(default=0.3, gt=0)
    """Weight of the measured concepts' squared error, likewise."""
    consistency: float = Field(default=1.0, ge=0)
    """Weight, likewise, of: an unlabelled image keeps its prediction when it is varied."""

    @field_validator("measured")
    @classmethod
    def _named_once(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(map(fold, names))) < len(names):
            raise ValueError("a column is named twice")
        return names

    @property
    def latents(self) -> int:
        return len(self.measured) + self.concepts


class EditorConfig(Strict):
    steps_ratio: float = Field(default=0.5, ge=0)
    """The editor's steps for each of the model's. With 0, pictures show the decoder's change."""
    batch_size: BatchSize = 32
    learning_rate: float = Field(default=1.5e-3, gt=0)
    width: int = Field(default=24, ge=4, le=256)
    """Channels of the editor's and the critic's first layers."""
    cycle: float = Field(default=2.0, ge=0)
    """Weight of: the encoder finds, in the picture, the activations that were asked for."""
    agreement: float = Field(default=0.3, ge=0)
    """Weight of: the picture gets the probabilities of those activations."""
    texture: float = Field(default=1.0, ge=0)
    """Weight of: the picture has the feature statistics of a real image with those activations."""
    realism: float = Field(default=1.0, ge=0)
    """Weight of the adversarial term."""
    second_opinion: float = Field(default=0, ge=0)
    """Weight of: the critic, which then also learns the probabilities of real images, agrees."""
    grain: float = Field(default=10.0, ge=0)
    """Weight of fine grain that the picture has and the image hadn't. Higher suits X-rays."""
    restraint: float = Field(default=2.0, ge=0)
    """Weight of the mean absolute change of the pixels."""


class ClapTraining(TrainConfig):
    image_size: Literal[64, 128, 256] = 64
    clap: ClapConfig = ClapConfig()
    editor: EditorConfig = EditorConfig()

    @model_validator(mode="after")
    def _network_takes_the_size(self) -> Self:
        if self.clap.network == "paper" and self.image_size != 64:
            raise ValueError("the paper's network takes only image_size = 64")
        return self

    @property
    def editor_steps(self) -> int:
        return round(self.steps * self.editor.steps_ratio)
