"""The network of the paper's Figure 3."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.layers import ChannelsLast, conv_block, doublings
from ...core.run import Run, load_weights
from .config import IcsnConfig, IcsnTraining

LATENT = 128
_NEVER = -1e4  # added to the score of a forbidden slot


def one_hot(winners: Tensor, slots: Sequence[int]) -> list[Tensor]:
    """Each concept's code, from (images, concepts) of slot numbers."""
    return [F.one_hot(each, count).float() for each, count in zip(winners.T, slots, strict=True)]


class Codebook(nn.Module):
    """One read-out encoder m_j with its codebook P_j."""

    allowed: Tensor

    def __init__(self, slots: int, encoding: int) -> None:
        super().__init__()
        self.read_out = nn.Sequential(nn.Linear(LATENT, encoding), nn.LeakyReLU(0.01))
        # Group norm with one group for each concept: a scalar scale and shift.
        self.scale = nn.Parameter(torch.ones(1))
        self.shift = nn.Parameter(torch.zeros(1))
        self.prototypes = nn.Parameter(
            nn.init.trunc_normal_(torch.empty(slots, encoding), 0, 0.5, -1, 1)
        )
        self.register_buffer("allowed", torch.ones(slots))

    def encode(self, latent: Tensor) -> Tensor:
        """The concept's encoding, phi_j: (images, Q)."""
        encoding = self.read_out(latent)
        return F.layer_norm(encoding, encoding.shape[1:]) * self.scale + self.shift

    def scores(self, encoding: Tensor) -> Tensor:
        """Eq. 1 before its softmax."""
        dot = encoding @ self.prototypes.T / math.sqrt(self.prototypes.shape[1])
        return dot + (1 - self.allowed) * _NEVER

    def sharpen(self, similarities: Tensor, temperature: float) -> Tensor:
        """Eq. 2: the second softmax, which comes nearer to one-hot as the temperature falls."""
        return (similarities / temperature + (1 - self.allowed) * _NEVER).softmax(1)


class Icsn(nn.Module):
    def __init__(self, config: IcsnConfig, slots: Sequence[int], channels: int, size: int) -> None:
        super().__init__()
        w = config.width
        extra = doublings(size)
        self.encoder = nn.Sequential(
            conv_block(channels, w, 2, 4),
            *(conv_block(w, w, 2, 4) for _ in range(extra)),
            conv_block(w, 2 * w, 2),
            conv_block(2 * w, 3 * w, 2),
            conv_block(3 * w, 4 * w, 2),
            nn.Flatten(),
            nn.Linear(4 * w * 4 * 4, LATENT, bias=False),
            nn.BatchNorm1d(LATENT),
            nn.ReLU(),
        )
        self.codebooks = nn.ModuleList(Codebook(count, config.encoding) for count in slots)
        self.continuous = nn.Linear(LATENT, config.continuous) if config.continuous else None
        # One input layer for each concept, so that a concept can be added.
        self.embeddings = nn.ModuleList(nn.Linear(count, 96, bias=False) for count in slots)
        self.style_embedding = nn.Linear(max(1, config.continuous), 96)
        self.embedding_norm = nn.BatchNorm1d(96) if config.embedding_norm else nn.Identity()
        self.decoder = nn.Sequential(
            nn.ReLU(),
            nn.Linear(96, 2 * w * 4 * 4),
            nn.Unflatten(1, (2 * w, 4, 4)),
            ChannelsLast(),
            *(
                nn.Sequential(nn.Upsample(scale_factor=2), conv_block(2 * w, 2 * w))
                for _ in range(2 + extra)
            ),
            nn.Conv2d(2 * w, channels * 16, 1),
            nn.PixelShuffle(4),
        )
        self.slots = list(slots)

    def codebook(self, index: int) -> Codebook:
        codebook = self.codebooks[index]
        assert isinstance(codebook, Codebook)
        return codebook

    def encode(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each concept's encoding, and the continuous code: one zero if there is none."""
        latent = self.encoder(images * 2 - 1)
        style = self.continuous(latent).sigmoid() if self.continuous else latent[:, :1] * 0
        encodings = [self.codebook(j).encode(latent).float() for j in range(len(self.slots))]
        return encodings, style.float()

    def similarities(self, encodings: Sequence[Tensor]) -> list[Tensor]:
        """Eq. 1: for each concept, (images, slots)."""
        return [self.codebook(j).scores(each).softmax(1) for j, each in enumerate(encodings)]

    def decode(self, codes: Sequence[Tensor], style: Tensor) -> Tensor:
        x = self.style_embedding(style)
        for embedding, code in zip(self.embeddings, codes, strict=True):
            x = x + embedding(code)
        return self.decoder(self.embedding_norm(x)).float() * 0.25 + 0.5

    def winners(self, images: Tensor) -> Tensor:
        """(images, concepts): the slot numbers."""
        encodings, _ = self.encode(images)
        return torch.stack([each.argmax(1) for each in self.similarities(encodings)], 1)


def new_model(run: Run[IcsnTraining]) -> Icsn:
    preprocessing, config = run.record.preprocessing, run.config.icsn
    slots = [config.slots_of(concept) for concept in run.record.concepts]
    return Icsn(config, slots, preprocessing.channels, preprocessing.size)


def trained_model(run: Run[IcsnTraining]) -> Icsn:
    model = new_model(run)
    load_weights(model, run.load("model", "best"))
    return model.eval().requires_grad_(False)
