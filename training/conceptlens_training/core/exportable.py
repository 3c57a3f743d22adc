"""What a method hands to `export`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

from conceptlens.bundle.graphs import Head
from conceptlens.bundle.manifest import Capability, MapGeometry
from conceptlens.bundle.measures import Measures, SampleQuality
from conceptlens.bundle.store import Bundle
from conceptlens.concepts import AnyConcept
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Flags, Floats, Indexes


@dataclass(frozen=True)
class GraphSource:
    module: nn.Module
    inputs: dict[str, Tensor]
    """A batch made from real images."""
    outputs: Sequence[str]
    small: bool = False
    """Whether to store in 16 bits those weights that lose nothing by it."""


@dataclass(frozen=True)
class Pictures:
    """Synthetic pictures for a bundle to hold."""

    files: dict[str, bytes]
    samples: tuple[SampleQuality, ...]


@dataclass(frozen=True)
class OutOfFold:
    """Training images, each with its logits from a model that was trained without it."""

    rows: Indexes
    logits: Floats


@dataclass(frozen=True)
class Exportable:
    graphs: dict[str, GraphSource]
    weights: dict[str, Tensor]
    """All that further training needs, under the stored names."""
    head: Head | None
    logits: Tensor | None
    """The torch model's own, for the images in the encoder's inputs."""
    concepts: Sequence[AnyConcept]
    capabilities: Sequence[Capability]
    feature_blocks: Sequence[int]
    map: MapGeometry | None = None
    typical: Callable[[Flags], Floats] | None = None
    """A decoder input that stands for the chosen training images, if there is a decoder."""
    pictures: Callable[[Model], Pictures] | None = None
    """Without a decoder: draws samples, with the calibrated model to judge them."""
    out_of_fold: OutOfFold | None = None
    backbone: str | None = None
    """The pretrained network inside, if there is one."""
    checked_concepts: Callable[[Model], Sequence[AnyConcept]] | None = None
    """Gives the concepts with what only the exported model can tell of them."""
    manifest_fields: Mapping[str, object] = field(default_factory=dict)
    """Those that only this kind of model has."""
    measure: Callable[[Model, str], Measures] | None = None
    """Stands in for the method's, where the figures need more than the bundle and the cache."""
    decides_as: Bundle | None = None
    """A bundle of this very model. Its calibration, familiarity and names are kept."""
