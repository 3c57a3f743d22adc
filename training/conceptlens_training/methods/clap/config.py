"""CLAP's settings."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from conceptlens.labels.dataset import fold
from conceptlens.util.schema import Strict

from ...core.config import BatchSize, TrainConfig


class ClapConfig(Strict):
    network: Literal["compact", "paper"] = "compact"
    """`paper` is the paper's Table 3; it takes 64 px images only and gives no evidence maps."""
    backbone: str | None = None
    """A pretrained network that replaces the compact encoder's first layers, as for parts."""
    backbone_size: int = Field(default=128, ge=32, le=1024)
    """The side in pixels to which the image is brought for that network."""
    backbone_rate: float = Field(default=0.2, ge=0)
    """That network's learning rate, as a share of `learning_rate`."""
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
    """The distribution of the pixels, p(x | z): `gaussian` or `bernoulli`."""
    pixel_sigma: float = Field(default=0.15, gt=0)
    """Standard deviation of the Gaussian likelihood."""
    label_weight: float = Field(default=10_000.0, gt=0)
    """The weight of log p(y | z). With less, the look of the image has more say."""
    label_smoothing: float = Field(default=0.05, ge=0, lt=1)
    """For exclusive classes: keeps activations from growing without bound."""
    sparsity: float = Field(default=100.0, ge=0)
    """The weight of the group penalty. More keeps fewer concepts. Scale it with `label_weight`."""
    sparsity_power: float = Field(default=0.5, gt=0, le=1)
    """Power of each group's norm. 1 is the paper's; lower comes closer to counting concepts."""
    switch_off_below: float = Field(default=0.1, ge=0, lt=1)
    """A concept is switched off when its group's norm falls below this share of the largest."""
    independence: float = Field(default=300.0, ge=0)
    """Weight of the penalty on correlation between concepts within a label."""
    factors: float = Field(default=2.0, ge=0)
    """How closely concepts follow the factor search, as a share of `label_weight`. 0 turns it
    off."""
    measurement: float = Field(default=0.3, gt=0)
    """The weight of the measured concepts' squared error, as a share of `label_weight`."""
    consistency: float = Field(default=1.0, ge=0)
    """The weight of the term that keeps an unlabelled image's prediction when the image is varied,
    as a share of `label_weight`."""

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
    """The number of images in a step of the editor."""
    learning_rate: float = Field(default=1.5e-3, gt=0)
    """The editor's learning rate."""
    width: int = Field(default=24, ge=4, le=256)
    """Channels of the editor's and the critic's first layers."""
    cycle: float = Field(default=2.0, ge=0)
    """The weight of the term that makes the encoder find the wanted activations in the picture."""
    agreement: float = Field(default=0.3, ge=0)
    """The weight of the term that gives the picture the probabilities of those activations."""
    texture: float = Field(default=1.0, ge=0)
    """The weight of the term that gives the picture the feature statistics of real images."""
    realism: float = Field(default=1.0, ge=0)
    """Weight of the adversarial term."""
    second_opinion: float = Field(default=0, ge=0)
    """The weight of a term in which the critic also judges the picture's probabilities. It gives
    larger changes."""
    grain: float = Field(default=10.0, ge=0)
    """The weight of a penalty on added fine grain. X-rays want more, and spotted leaves less."""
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
        if self.clap.network == "paper" and self.clap.backbone:
            raise ValueError("the paper's network takes no pretrained backbone")
        return self

    @property
    def editor_steps(self) -> int:
        return round(self.steps * self.editor.steps_ratio)
