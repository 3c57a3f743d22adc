"""What a run shows of its progress: log.jsonl, curves for TensorBoard, and traversal sheets."""

import json
from collections.abc import Iterable, Mapping

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from conceptlens.explain.canvas import to_image
from conceptlens.explain.sheets import Line, Row, Tile, lay_out, save_png

from .run import Run

Frames = Tensor | Mapping[str, Tensor]
"""Pictures from a concept's low end to its high end, or each under its own caption."""

_SIDE = 150


def _captioned(frames: Frames) -> Iterable[tuple[str, Tensor]]:
    if isinstance(frames, Tensor):
        return zip(["low", *[""] * (len(frames) - 2), "high"], frames, strict=True)
    return frames.items()


class Journal:
    def __init__(self, run: Run, stage: str, start: int) -> None:
        self._run, self._stage = run.folder, stage
        names = run.record.concepts or run.record.config.clap.measured
        self._titles = {f"c{index}": f"c{index}: {name}" for index, name in enumerate(names)}
        # A killed run may have written past its last checkpoint.
        self._curves = SummaryWriter(self._run / "tensorboard" / stage, purge_step=start + 1)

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

    def sheet(self, step: int, traversals: Mapping[str, Frames]) -> None:
        def tile(caption: str, picture: Tensor) -> Tile:
            image = to_image(picture.permute(1, 2, 0).cpu().numpy())
            return Tile(image.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS), [Line(caption)])

        rows = [
            Row(self._titles.get(id, id), [tile(*each) for each in _captioned(frames)])
            for id, frames in traversals.items()
        ]
        sheet = lay_out(
            rows,
            [f"The {self._stage} at step {step}. Each row changes one concept of one image."],
            caption=True,
        )
        save_png(sheet, self._run / "sheets" / f"{self._stage}-{step:06}.png")
        self._curves.add_image("traversals", np.asarray(sheet), step, dataformats="HWC")

    def close(self) -> None:
        self._curves.close()
