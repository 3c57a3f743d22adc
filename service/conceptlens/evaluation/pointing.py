"""Whether a label's evidence lies where someone drew a box around the finding."""

from collections import defaultdict

import numpy as np

from ..images import Region
from ..labels import Dataset
from ..labels.boxes import Boxes
from ..runtime.maps import label_cells
from ..runtime.model import Model
from ..util.arrays import Floats
from ..util.schema import Result


class Pointing(Result):
    label: str
    findings: int
    """Images with a box of this label."""
    hits: int
    """Those in which the centre of the map's highest cell lies in one of the label's boxes."""
    chance: float
    """The mean share of an image that the boxes cover."""


def _peak(cells: Floats, region: Region) -> tuple[float, float] | None:
    """As shares of the image. Of equal cells, the one amid others; and none for an empty map."""
    from scipy.ndimage import uniform_filter  # slow to import

    if not cells.any():
        return None
    peaks = cells + 1e-3 * uniform_filter(cells, size=3, mode="constant")
    row, column = np.unravel_index(peaks.argmax(), peaks.shape)
    left, top, right, bottom = region
    x = left + (right - left) * (column + 0.5) / cells.shape[1]
    return float(x), float(top + (bottom - top) * (row + 0.5) / cells.shape[0])


def pointing(model: Model, dataset: Dataset, boxes: Boxes) -> list[Pointing]:
    """For each label that has boxes on the data set's images."""
    by_image: dict[int, dict[int, list[Region]]] = defaultdict(lambda: defaultdict(list))
    for row, box in boxes.by_row(dataset):
        by_image[row][box.label].append(box.edges)
    outcomes: dict[int, list[tuple[bool, float]]] = defaultdict(list)
    for row, by_label in by_image.items():
        case = model.read(dataset.files[row])
        encoding = model.encode([case])[0]
        for label, edges in by_label.items():
            peak = _peak(label_cells(model, encoding, dataset.labels[label]), case.region)
            hit = peak is not None and any(
                left <= peak[0] <= right and top <= peak[1] <= bottom
                for left, top, right, bottom in edges
            )
            area = sum((right - left) * (bottom - top) for left, top, right, bottom in edges)
            outcomes[label].append((hit, min(area, 1)))
    return [
        Pointing(
            label=dataset.labels[label],
            findings=len(found),
            hits=sum(hit for hit, _ in found),
            chance=float(np.mean([area for _, area in found])),
        )
        for label, found in sorted(outcomes.items())
    ]
