"""What all peers share: ConceptLens's own model and answer, so that only the serving differs."""

import io
import json
import os
from collections.abc import Sequence

import numpy as np
import pydicom
from PIL import Image

import conceptlens
from conceptlens.explain.predictor import Case

TUNING = json.loads(os.environ["PEER_TUNING"])
MODEL, OUR_READER = os.environ["PEER_MODEL"], os.environ["PEER_READER"] == "our reader"
PORT = int(os.environ["PEER_PORT"])


class Explainer:
    def __init__(self) -> None:
        self._predictor = conceptlens.load(MODEL, device="cpu", threads=1)._predictor

    def read(self, image: bytes | Image.Image) -> Case:
        """The usual reader decodes the whole image, with Pillow or pydicom, and resizes it."""
        if OUR_READER:
            return self._predictor.read(image)
        if isinstance(image, bytes) and image[128:132] == b"DICM":
            image = Image.fromarray(pydicom.dcmread(io.BytesIO(image)).pixel_array)
        elif isinstance(image, bytes):
            image = Image.open(io.BytesIO(image))
        recipe = self._predictor.manifest.preprocessing
        small = image.convert(recipe.mode).resize((recipe.size,) * 2, Image.Resampling.LANCZOS)
        return Case(np.atleast_3d(np.asarray(small)))

    def explain(self, cases: Sequence[Case]) -> list[dict]:
        batch = self._predictor.encode(np.stack([case.pixels for case in cases]))
        return [
            record | {"model": dict(record["model"]), "warnings": [*map(dict, record["warnings"])]}
            for record in self._predictor.records(batch, [case.header for case in cases])
        ]
