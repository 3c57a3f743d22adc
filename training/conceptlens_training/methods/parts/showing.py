"""The sheet of real patches with which a run ends."""

import numpy as np
import torch
from PIL import Image

from conceptlens.drawing.canvas import to_image
from conceptlens.drawing.layout import save_png
from conceptlens.explain.examples import (
    PART_SHARE,
    ExampleFinder,
    ExampleRanking,
    ExampleRow,
    example_sheet,
)
from conceptlens.util.progress import Reporter

from ...core.run import Run
from ...data.cache import Cache
from .config import PartsTraining
from .features import Views
from .model import Parts

_MOST_IMAGES = 2000


@torch.no_grad()
def show_concepts(
    run: Run[PartsTraining], cache: Cache, model: Parts, patches: Views, reporter: Reporter
) -> None:
    """Writes `concepts.png`, from the training images."""
    finder = ExampleFinder()
    rows = cache.rows("train", most=_MOST_IMAGES)
    for chosen in np.array_split(rows, 1 + len(rows) // 64):
        match = model.codebook(patches.of(chosen).to(model.head.links.device))
        presence = match.presence.cpu().numpy()
        for concept in model.concepts():
            cells = presence[..., concept]
            shares = cells.mean((1, 2))
            ranking = ExampleRanking("", np.where(shares > 0, shares, np.nan))
            finder.offer(
                concept, ranking, chosen.tolist(), cache.groups[chosen], shares.tolist(), cells
            )

    labels = np.array(run.record.labels)
    weights = model.head.weights().cpu().numpy()
    names = run.names()
    sheet_rows = []
    for (concept, _), examples in finder.found().items():
        title = f"c{concept} {names.of(f'c{concept}').marked()}".strip()
        supported = ", ".join(labels[weights[:, concept] > 0]) or "no label"
        captions = [
            [f"{each.value:.0%} of the image", ", ".join(labels[cache.targets[each.image] == 1])]
            for each in examples
        ]
        sheet_rows.append(
            ExampleRow(f"{title}: speaks for {supported}", examples, captions, PART_SHARE)
        )

    def image_at(row: int) -> Image.Image:
        return to_image(cache.pixels[row] / 255)

    path = run.folder / "concepts.png"
    save_png(example_sheet(sheet_rows, image_at).picture(), path)
    reporter.note(f"Look at {path}: it shows the {len(sheet_rows)} concepts' real patches.")
