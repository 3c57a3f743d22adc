"""What a user would otherwise deploy: a backbone in PyTorch, with Grad-CAM, in BentoML.

Its head is untrained, which costs the same. The gradient goes back only as far as the last map.
"""

from pathlib import Path

import bentoml
import numpy as np
import torch
from PIL import Image
from shared import PORT, TUNING

from conceptlens_training.backbones.backbone import Backbone
from conceptlens_training.backbones.libraries import fetch
from conceptlens_training.data.cache import to_tensor


@bentoml.service(workers=TUNING["workers"], logging={"access": {"enabled": False}})
class Peer:
    def __init__(self) -> None:
        torch.set_num_threads(1)
        backbone = Backbone(*fetch(TUNING["backbone"]), (), 224)
        self.backbone = backbone.to(memory_format=torch.channels_last)
        self.head = torch.nn.Linear(backbone.channels[-1], 10)

    @bentoml.api(batchable=True, max_batch_size=TUNING["batch"], max_latency_ms=60_000)
    def predict(self, image: list[Image.Image]) -> list[dict]:
        pixels = np.stack([each.convert("RGB").resize((224, 224)) for each in image])
        with torch.no_grad():
            features = self.backbone.maps(to_tensor(pixels))[-1]
        logits = self.head(features.requires_grad_().mean((2, 3)))
        (gradient,) = torch.autograd.grad(logits.amax(1).sum(), features)
        maps = (gradient.mean((2, 3), keepdim=True) * features).sum(1).relu()
        answers = zip(logits.softmax(1).tolist(), maps.tolist(), strict=True)
        return [{"probabilities": chances, "map": cells} for chances, cells in answers]


if __name__ == "__main__":
    folder = str(Path(__file__).parent)
    bentoml.serve(
        "with_gradcam:Peer", host="127.0.0.1", port=PORT, working_dir=folder, blocking=True
    )
