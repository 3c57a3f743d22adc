"""What all peers share: ConceptLens's own model and answer, so that only the serving differs."""

import io
import json
import os
from collections.abc import Sequence

import numpy as np
import pydicom
from PIL import Image

from conceptlens.runtime.model import PreparedImage, load_model

TUNING = json.loads(os.environ["PEER_TUNING"])
MODEL, OUR_READER = os.environ["PEER_MODEL"], os.environ["PEER_READER"] == "our reader"
PORT = int(os.environ["PEER_PORT"])


class Explainer:
    def __init__(self) -> None:
        self._model = load_model(MODEL, threads=1)

    def read(self, image: bytes | Image.Image) -> PreparedImage:
        """The usual reader decodes the whole image, with Pillow or pydicom, and resizes it."""
        if OUR_READER:
            return self._model.read(image)
        if isinstance(image, bytes) and image[128:132] == b"DICM":
            image = Image.fromarray(pydicom.dcmread(io.BytesIO(image)).pixel_array)
        elif isinstance(image, bytes):
            image = Image.open(io.BytesIO(image))
        preprocessing = self._model.manifest.preprocessing
        small = image.convert(preprocessing.mode).resize(
            (preprocessing.size,) * 2, Image.Resampling.LANCZOS
        )
        return PreparedImage(np.atleast_3d(np.asarray(small)))

    def explain(self, cases: Sequence[PreparedImage]) -> list[dict]:
        return [prediction.model_dump() for prediction in self._model.predict(cases)]
