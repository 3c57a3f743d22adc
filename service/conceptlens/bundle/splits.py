"""`splits.npz`: which images trained, validated and tested a model or any of its ancestors.

An image is known by a digest of its pixels as the model reads them. So the record holds no name,
and knows an image that was renamed, or whose tags were changed.
"""

import hashlib
import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..errors import InvalidBundle
from ..images import Pixels

Digests = NDArray[np.uint64]

SPLITS = ("train", "val", "test")
"""An image that has been in several counts as being in the first of them."""


def digests_of(images: Iterable[Pixels]) -> Digests:
    joined = b"".join(hashlib.sha256(e.tobytes()).digest()[:8] for e in images)
    return np.frombuffer(joined, "<u8")


def digests_in(chunks: Iterable[Iterable[Pixels]]) -> Digests:
    return digests_of(chain.from_iterable(chunks))


@dataclass(frozen=True)
class SplitRecord:
    digests: dict[str, Digests] = field(default_factory=dict)
    """By split."""
    calibration: Digests = field(default_factory=lambda: np.empty(0, np.uint64))
    """The images of the last `calibrate`. A further training may give them any split."""

    @classmethod
    def read(cls, content: bytes | None) -> Self:
        if content is None:
            return cls()
        try:
            with np.load(io.BytesIO(content)) as stored:
                digests = {split: stored[split] for split in SPLITS if split in stored}
                return cls(digests, stored.get("calibration", cls().calibration))
        except Exception as error:  # NumPy and zipfile raise many kinds on a damaged file
            raise InvalidBundle("The bundle's splits.npz is damaged.") from error

    def content(self) -> bytes:
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, calibration=self.calibration, **self.digests)
        return content.getvalue()

    def with_images(self, digests: Digests, splits: NDArray[np.str_]) -> Self:
        """Return the record with those images added, each in its split."""
        none: Digests = np.empty(0, np.uint64)
        own = {split: self.digests.get(split, none) for split in SPLITS}
        return type(self)({e: np.union1d(own[e], digests[splits == e]) for e in SPLITS})

    def splits_of(self, digests: Digests) -> NDArray[np.str_]:
        """Return each image's split, or an empty string for one that isn't known."""
        splits = np.full(len(digests), "", "U5")
        for split in reversed(SPLITS):
            if split in self.digests:
                splits[np.isin(digests, self.digests[split])] = split
        return splits
