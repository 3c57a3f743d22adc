"""What a run shows of its progress: log.jsonl, curves for TensorBoard, and traversal sheets."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from conceptlens.drawing.canvas import to_image
from conceptlens.drawing.layout import Line, Strip, Tile, lay_out, save_png

Frames = Tensor | Mapping[str, Tensor]
"""Pictures from a concept's low end to its high end, or each under its own caption."""

_SIDE = 150


def _captioned(frames: Frames) -> Iterable[tuple[str, Tensor]]:
    if isinstance(frames, Tensor):
        return zip(["low", *[""] * (len(frames) - 2), "high"], frames, strict=True)
    return frames.items()


def concept_title(index: int, names: Sequence[str]) -> str:
    """For a training sheet. `names` are those of the first concepts."""
    return f"c{index}: {names[index]}" if index < len(names) else f"c{index}"


class Journal:
    def __init__(self, folder: Path, stage: str, start: int) -> None:
        """`start` is the number of steps that are done already."""
        self._folder = folder
        self._stage = stage
        # A killed run may have written past its last checkpoint.
        self._curves = SummaryWriter(self._folder / "tensorboard" / stage, purge_step=start + 1)

    def losses(self, step: int, losses: Mapping[str, float]) -> None:
        for name, value in losses.items():
            self._curves.add_scalar(f"loss/{name}", value, step)

    def validation(self, step: int, losses: dict[str, float], figures: dict[str, float]) -> None:
        with (self._folder / "log.jsonl").open("a") as log:
            entry = {"stage": self._stage, "step": step, "loss": losses, "validation": figures}
            print(json.dumps(entry), file=log)
        for name, value in figures.items():
            self._curves.add_scalar(f"validation/{name}", value, step)
        self._curves.flush()

    def sheet(self, step: int, traversals: Mapping[str, Frames]) -> None:
        def tile(caption: str, picture: Tensor) -> Tile:
            image = to_image(picture.permute(1, 2, 0).cpu().numpy())
            return Tile(image.resize((_SIDE, _SIDE), Image.Resampling.LANCZOS), [Line(caption)])

        strips = [
            Strip(title, [tile(*each) for each in _captioned(frames)])
            for title, frames in traversals.items()
        ]
        sheet = lay_out(
            strips,
            [f"The {self._stage} at step {step}. Each row changes one concept of one image."],
            caption=True,
        )
        save_png(sheet, self._folder / "sheets" / f"{self._stage}-{step:06}.png")
        self._curves.add_image("traversals", np.asarray(sheet), step, dataformats="HWC")

    def close(self) -> None:
        self._curves.close()
