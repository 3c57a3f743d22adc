"""A bundle's parts model in torch again, with a correction of colours before it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from conceptlens.bundle.graphs import Familiarity
from conceptlens.concepts import Concepts
from conceptlens.images import Pixels
from conceptlens.runtime.model import Model
from conceptlens.util.arrays import Floats

from ..backbones.backbone import Backbone
from ..core.graph_weights import recover_weights
from ..core.run import load_weights
from ..data.cache import to_tensor
from ..methods import stored_config
from ..methods.parts.config import PartsTraining
from ..methods.parts.encoder import Encoder
from ..methods.parts.home import Home
from ..methods.parts.model import Parts
from ..methods.parts.reader import Reader

_BATCH = 10


@dataclass(frozen=True)
class Reading:
    gaps: Tensor
    """Between each image's statistics and those of the model's own images."""
    code: Tensor
    found: Tensor
    """Whether its object was found."""


class Network(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        manifest, stored = model.manifest, recover_weights(model.bundle.files)
        config = stored_config("parts", manifest.training)
        assert isinstance(config, PartsTraining)
        size, channels = manifest.preprocessing.size, manifest.preprocessing.channels
        backbone = Backbone.rebuilt(stored, config.backbone.layers, size, config.backbone.context)
        load_weights(backbone, stored, prefix="backbone.")
        self.parts = Parts.from_stored(stored) if "codebook.prototypes" in stored else None
        reader = None
        if supervised := model.concepts.vocabulary.concepts:
            has_masks = "reading.finder.last.weight" in stored
            reader = Reader(backbone, Concepts(supervised), config.supervised.regions, has_masks)
            load_weights(reader, stored, prefix="reading.")
        usual_blocks = 2 + len(backbone.maps(torch.zeros(1, channels, size, size)))
        has_sides = len(manifest.feature_blocks) > usual_blocks
        projection = self.parts.projection if self.parts else None
        self.encoder = Encoder(backbone, projection, reader, has_sides)
        self.home, self.flips = (
            Home.of(model.bundle, stored),
            config.augment.resolved(channels).flips,
        )
        tone = torch.tensor(Familiarity.of(model.bundle.files["familiarity.onnx"]).mean)
        self._home_colour, self._home_contrast = tone[:channels], tone[channels].exp()
        self.local_colour = nn.Parameter(torch.zeros(channels))
        self.mixing = nn.Parameter(torch.eye(channels))
        self.colour = nn.Parameter(torch.zeros(channels))
        self.eval().requires_grad_(False)
        backbone.to(memory_format=torch.channels_last)

    def match_tone(self, images: Tensor, hue_turn: float) -> None:
        """Start the correction so that those images get the usual mean colour and contrast.

        It also turns their hues by so many degrees, about the axis of the greys.
        """
        grey = images.mean(1)
        contrast = (grey - grey.mean((1, 2), keepdim=True)).abs().mean() + 1e-3
        self.local_colour[:], self.colour[:] = images.mean((0, 2, 3)), self._home_colour
        eye = torch.eye(len(self.mixing))
        about_grey = (eye.roll(1, 0) - eye.roll(-1, 0)) / 3**0.5
        gain = (self._home_contrast / contrast).clamp(0.4, 2.5)
        self.mixing[:] = gain * torch.linalg.matrix_exp(math.radians(hue_turn) * about_grey)

    def scales_and_shifts(self) -> list[nn.Parameter]:
        """Return the backbone's parameters that are one number for each channel."""
        return [each for each in self.encoder.backbone.pretrained.parameters() if each.ndim == 1]

    def forward(self, images: Tensor) -> Reading:
        corrected = (images.permute(0, 2, 3, 1) - self.local_colour) @ self.mixing.T + self.colour
        images = corrected.permute(0, 3, 1, 2)
        maps, gaps = self.home.gaps(self.encoder.backbone, images)
        outputs = self.encoder.outputs(images, maps)
        codes = [outputs["code"]] if "code" in outputs else []
        if self.parts:
            activations = self.parts.codebook(outputs["patches"]).activations()
            codes.append(activations[:, self.parts.concepts()])
        found = outputs.get("objectness", torch.ones(len(images))) >= 0.5
        return Reading(gaps, torch.cat(codes, 1), found)

    @torch.no_grad()
    def read(self, pixels: Pixels) -> Reading:
        batches = np.array_split(pixels, 1 + len(pixels) // _BATCH)
        readings = [vars(self(to_tensor(each))).values() for each in batches]
        return Reading(*map(torch.cat, zip(*readings, strict=True)))

    def codes(self, concepts: Concepts, pixels: Pixels) -> Floats:
        """Return the codes that a bundle with those concepts would give."""
        reading = self.read(pixels)
        return concepts.vocabulary.as_served(reading.code.numpy(), reading.found.numpy())

    @torch.no_grad()
    def finished_encoder(self) -> Encoder:
        """Move the correction of colours into the backbone, after its own normalisation."""
        backbone = self.encoder.backbone
        mean, deviation = backbone.mean.flatten(), backbone.deviation.flatten()
        mixing = self.mixing if len(self.mixing) == 3 else self.mixing * torch.eye(3)
        shift = (mixing @ (mean - self.local_colour) + self.colour - mean) / deviation
        colours = backbone.add_colours()
        earlier = colours.weight[:, :, 0, 0].clone()
        colours.weight[:, :, 0, 0] = earlier @ (mixing * deviation / deviation[:, None])
        colours.get_parameter("bias").add_(earlier @ shift)
        return self.encoder
