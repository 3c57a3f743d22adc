"""The parts model's settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from conceptlens.util.schema import Strict

from ...backbones.sources import DEFAULT_BACKBONE
from ...core.config import BatchSize, TrainConfig
from ...data.augment import AugmentConfig


class BackboneConfig(Strict):
    name: str = DEFAULT_BACKBONE
    """The pretrained network: a folder, or a Hugging Face name with an optional `@commit`."""
    layers: tuple[Annotated[int, Field(ge=1)], ...] = ()
    """The blocks whose outputs describe a patch, from 1. Default: the middle ones."""
    tuning_steps: int = Field(default=0, ge=0)
    """Steps in which its upper blocks learn the labels, before the concepts are looked for."""
    tuned_blocks: int = Field(default=2, ge=0)
    """With 0, the tuning trains only the context, on cached features, which is far quicker."""
    context: int = Field(default=0, ge=0, le=1024)
    """The width of new layers above it that know a cell's place. The tuning trains them."""
    batch_size: BatchSize = 16
    """The number of images in a step of the tuning."""
    learning_rate: float = Field(default=8e-4, gt=0)
    """The learning rate of the tuning."""


class PartsConfig(Strict):
    concepts: int = Field(default=24, ge=1, le=256)
    """At most this many concepts are kept, but every label keeps its best one."""
    per_label: int = Field(default=5, ge=1, le=5)
    """At most this many concepts speak for one label."""
    least_share: float = Field(default=0.05, ge=0, lt=1)
    """A concept goes if it gives less than this share of what sets its label apart."""
    likeness: float = Field(default=0.75, gt=0, le=1)
    """Of two concepts of a label whose prototypes have a higher cosine, the weaker goes."""
    swap: tuple[tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=0)]], ...] = ()
    """Pairs of concepts that exchange their numbers, to keep an id that programs already use."""
    prototypes: int = Field(default=64, ge=4, le=1024)
    """The size of the codebook. Fewer prototypes give broader concepts. Those that don't become
    concepts take up the patches that decide nothing."""
    embedding: int = Field(default=96, ge=8, le=1024)
    """The length of a patch's embedding."""
    whitening: float = Field(default=0.5, ge=0, le=1)
    """How far the embedding's components are made equal. Raise it after a long tuning, whose
    features are mostly the labels, so that concepts go by what a patch looks like."""
    views: int = Field(default=3, ge=1, le=16)
    """Cached versions of each training image: itself, a flipped one, then other labs' ones."""
    description: float = Field(default=4.0, ge=0)
    """The weight of the term that makes a patch resemble its prototype."""
    consistency: float = Field(default=2.0, ge=0)
    """The weight of the term that gives a patch the same prototype in two views."""
    specificity: float = Field(default=0.1, ge=0)
    """The weight of the term that keeps a label's concepts out of other images."""
    plain_tissue: float = Field(default=0.0, ge=0)
    """The weight of the term that makes concepts stand out from the object's own colour, as a
    lesion does."""
    boxes: float = Field(default=0.5, ge=0)
    """The weight of the term that pulls a label's evidence into its box, with `--boxes`."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """The chance that a concept is hidden from the head, so that a label learns several."""


class SupervisedConfig(Strict):
    columns: tuple[str, ...] = ()
    """The table's columns that hold an expert's descriptions. With any, they decide the labels."""
    discover: int = Field(default=0, ge=0, le=64)
    """At most this many parts are added, for what the descriptions miss."""
    folds: int = Field(default=0, ge=0, le=20)
    """With 2 or more, the model learns from all images, and so many folds give its figures."""
    regions: int = Field(default=4, ge=1, le=16)
    """Without masks: the kinds of patch over which the features are averaged."""


class PicturesConfig(Strict):
    painter_steps: int = Field(default=4000, ge=0)
    """The painter's training steps. With 0, the model draws nothing."""
    sketcher_steps: int = Field(default=3000, ge=0)
    """The sketcher's steps. With 0, the model has no samples and no pictures of its concepts."""
    substitute: bool = False
    """Put another label's concept where one is removed. For things that have no plain tissue."""
    upright: bool = True
    """Whether the sketcher sees the images only the way up that they are. Shapes come sooner."""
    candidates: int = Field(default=16, ge=1, le=256)
    """Pictures that `export` makes up for each label, to choose the samples from."""
    width: int = Field(default=24, ge=4, le=128)
    """The channels of the sketcher's and of the critic's layers are in proportion to this."""
    painter_width: int = Field(default=16, ge=4, le=128)
    """The same for the painter, whose time grows with the square of it."""
    batch_size: BatchSize = 8
    """The number of images in a step of the painter."""
    learning_rate: float = Field(default=1.5e-3, gt=0)
    """The painter's learning rate."""


class PartsAugment(AugmentConfig):
    flips: Literal["auto", "none", "horizontal", "all"] = "auto"  # type: ignore[assignment]
    """`auto` is `all` for colour images, and `none` for grey ones, which may be radiographs."""
    zoom: float = Field(default=0.15, ge=0, le=0.5)
    light: float = Field(default=0.15, ge=0, le=0.5)
    labs: float = Field(default=0.5, ge=0, le=2)

    def refuse_flips_for(self, modalities: set[str]) -> None:
        if self.flips != "auto":
            super().refuse_flips_for(modalities)

    def resolved(self, channels: int) -> AugmentConfig:
        """Without `auto`, for images with that many channels."""
        flips = self.flips
        if flips == "auto":
            flips = "all" if channels == 3 else "none"
        return AugmentConfig.model_validate({**dict(self), "flips": flips})


class PartsTraining(TrainConfig):
    steps: int = Field(default=400, ge=0)
    """With 0 and `--from`, that model stays as it is, and only gets pictures."""
    batch_size: BatchSize = 16
    """Images. Each is taken in two of its views."""
    learning_rate: float = Field(default=0.02, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    image_size: int = Field(default=224, ge=32, le=1024)
    augment: PartsAugment = PartsAugment()
    backbone: BackboneConfig = BackboneConfig()
    parts: PartsConfig = PartsConfig()
    supervised: SupervisedConfig = SupervisedConfig()
    pictures: PicturesConfig = PicturesConfig()

    @model_validator(mode="before")
    @classmethod
    def _keeps_what_is_described(cls, values: Any) -> Any:
        """A size may be a concept. Only an object with a mask is brought to one scale anyway."""

        def table(name: str) -> dict[str, Any]:
            own = values.get(name) if isinstance(values, dict) else None
            return own if isinstance(own, dict) else {}

        if not table("supervised").get("columns") or not isinstance(
            values.get("augment", {}), dict
        ):
            return values
        usual = (
            {"marks": 0.5, "labs": 1}
            if table("columns").get("mask")
            else {"zoom": 0, "light": 0.05, "labs": 0.3}
        )
        return values | {"augment": usual | table("augment")}

    @model_validator(mode="after")
    def _has_what_supervision_needs(self) -> Self:
        supervised = self.supervised
        if not supervised.columns and (
            supervised.discover or supervised.folds or self.columns.mask
        ):
            raise ValueError("--mask-column, --discover and --folds need a --concept-column")
        if supervised.folds == 1:
            raise ValueError("--folds must be at least 2")
        if supervised.columns and self.backbone.context:
            raise ValueError("backbone.context is for discovered concepts only")
        return self

    def holds_nothing_out(self) -> bool:
        return bool(self.supervised.folds)
