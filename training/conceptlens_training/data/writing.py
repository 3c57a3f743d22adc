"""Writes images with known factors as a folder that `train` reads."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from PIL import Image

from conceptlens.labels.writing import label_cell
from conceptlens.util.files import filling_folder, write_csv
from conceptlens.util.progress import Progress

Example = tuple[Image.Image, Sequence[object], Mapping[str, object], str]
"""An image, its factors, whether each label holds, and its split."""


def write_examples(
    out: Path, factors: Sequence[str], examples: Iterable[Example], count: int, progress: Progress
) -> None:
    def rows(folder: Path) -> Iterator[list[str]]:
        for number, (image, values, labels, split) in enumerate(examples):
            file = f"images/{number // 10_000:03}/{number:07}.png"
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            image.save(folder / file, compress_level=1)
            progress(number + 1, count)
            yield [file, *map(str, values), label_cell(labels), split]

    with filling_folder(out) as folder:
        write_csv(folder / "labels.csv", ["file", *factors, "label", "split"], rows(folder))
