"""BentoML's adaptive batching. Its images come as Pillow images, and other files as paths."""

from pathlib import Path

import bentoml
from PIL import Image
from shared import MODEL, OUR_READER, PORT, TUNING, Explainer

Upload = Image.Image if MODEL == "tomato" and not OUR_READER else Path


@bentoml.service(workers=TUNING["workers"], logging={"access": {"enabled": False}})
class Peer:
    def __init__(self) -> None:
        self.explainer = Explainer()

    @bentoml.api(batchable=True, max_batch_size=TUNING["batch"], max_latency_ms=60_000)
    def predict(self, image: list[Upload]) -> list[dict]:
        contents = (each.read_bytes() if isinstance(each, Path) else each for each in image)
        return self.explainer.explain(list(map(self.explainer.read, contents)))


if __name__ == "__main__":
    folder = str(Path(__file__).parent)
    bentoml.serve(
        "with_bentoml:Peer", host="127.0.0.1", port=PORT, working_dir=folder, blocking=True
    )
