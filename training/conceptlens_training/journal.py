"""What a run shows of its progress: log.jsonl, curves for TensorBoard, and traversal sheets."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from conceptlens.explain.canvas import to_image
from conceptlens.explain.sheets import Row, Tile, lay_out, save_png

_SIDE = 150


class Journal:
    def __init__(self, run: Path, stage: str, start: int) -> None:
        self._run, self._stage = run, stage
        # A killed run may have written past its last checkpoint.
        self._curves = SummaryWriter(run / "tensorboard" / stage, purge_step=start + 1)

    def losses(self, step: int, losses: Mapping[str, float]) -> None:
        for name, value in losses.items():
            self._curves.add_scalar(f"loss/{name}", value, step)

    def validation(self, step: int, losses: dict[str, float], figures: dict[str, float]) -> None:
        with (self._run / "log.jsonl").open("a") as log:
            entry = {"stage": self._stage, "step": step, "loss": losses, "validation": figures}
            print(json.dumps(entry), file=log)
        for name, value in figures.items():
            self._curves.add_scalar(f"validation/{name}", value, step)
        self._curves.flush()

    def sheet(self, step: int, traversals: Mapping[str, Tensor]) -> None:
        def tile(picture: Tensor) -> Tile:
            image = to_image(picture.permute(1, 2, 0).cpu().numpy())
            return Tile(image.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS))

        rows = [Row(title, list(map(tile, pictures))) for title, pictures in traversals.items()]
        sheet = lay_out(rows, [f"The {self._stage} at step {step}."], caption=True)
        save_png(sheet, self._run / "sheets" / f"{self._stage}-{step:06}.png")
        self._curves.add_image("traversals", np.asarray(sheet), step, dataformats="HWC")

    def close(self) -> None:
        self._curves.close()
