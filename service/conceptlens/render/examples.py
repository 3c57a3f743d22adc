"""Each concept's real patches, and where they lie, as a result with its sheet."""

import io
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from PIL import Image

from ..errors import NotFound
from ..evaluation.encoding import choose_split, in_batches
from ..explain.examples import Example, ExampleFinder, patch, patch_box, spotlight
from ..images import Pixels, Region, open_image
from ..labels import Columns, Dataset
from ..labels.discover import read_images_or_dataset
from ..labels.loading import ImageStream
from ..progress import Progress
from ..runtime.maps import concept_cells
from ..runtime.model import Model
from ..runtime.results import ModelId
from ..schema import Result
from .layout import Line, Pictured, Sheet, Strip, Tile

REAL_PATCHES = "ConceptLens examples: parts of real images. Share this as you would share those."
PATCH_SIDE = 150
_DECODED_SIDE = 1024  # patches are cut from the file, which may have more detail than the model saw


class ExamplePatch(Result):
    file: str
    value: int | float
    """The concept's activation in that image, or its slot."""
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, as shares of the image's width and height."""


class ConceptExamples(Result):
    id: str
    name: str
    shows: str
    """Which end or slot of the concept, if it has several: high, low, slot 3."""
    patches: list[ExamplePatch]


class Examples(Pictured):
    model: ModelId
    concepts: list[ConceptExamples]
    notes: list[str]


@dataclass(frozen=True)
class ExampleRow:
    """What a strip of the sheet is made from."""

    title: str
    examples: Sequence[Example]
    captions: Sequence[Sequence[str]]
    """The lines below each example."""


def example_sheet(
    rows: Iterable[ExampleRow], image_at: Callable[[int], Image.Image], share: float
) -> Sheet:
    """`share` is the side of a patch, as a share of the image's."""
    strips = []
    for row in rows:
        tiles: list[Tile] = []
        for example, caption in zip(row.examples, row.captions, strict=True):
            image = image_at(example.image)
            if not tiles and example.cells is not None:
                where = spotlight(image, example.cells, PATCH_SIDE)
                tiles.append(Tile(where, [Line("where, in the first")]))
            lines = [Line(text) for text in caption]
            tiles.append(Tile(patch(image, example.cells, share, PATCH_SIDE), lines))
        nothing = Tile(Image.new("RGB", (1, 1), "white"), [Line("in none of the images")])
        strips.append(Strip(row.title, tiles or [nothing]))
    return Sheet(strips, [REAL_PATCHES], caption=False, comment=REAL_PATCHES)


def find_examples(
    model: Model, chunks: Iterable[Sequence[Pixels] | Pixels], groups: Callable[[int], int]
) -> ExampleFinder:
    """Runs the model over the images. `groups` gives the group of the image at a position."""
    finder = ExampleFinder()
    seen = 0
    for pixels in in_batches(model, chunks):
        encoding = model.concepts.encode(pixels)
        cells = concept_cells(model, encoding.cells) if model.can("locate") else None
        positions = range(seen, seen + len(pixels))
        own_groups = [groups(position) for position in positions]
        finder.offer_batch(model.concepts, positions, own_groups, encoding.code, cells)
        seen += len(pixels)
    return finder


def _label_text(dataset: Dataset, row: int) -> str:
    labels = zip(dataset.labels, dataset.targets[row], strict=True)
    return ", ".join(name for name, target in labels if target == 1) or dataset.files[row].name


def _within(outer: Region, inner: Region) -> Region:
    """`inner` is given as shares of `outer`. The result is in the units of `outer`."""
    left, top, right, bottom = outer
    width, height = right - left, bottom - top
    return (
        left + inner[0] * width,
        top + inner[1] * height,
        left + inner[2] * width,
        top + inner[3] * height,
    )


def examples(
    model: Model,
    data: str | os.PathLike[str],
    concept: str | None = None,
    split: str | None = None,
    columns: Columns | None = None,
    progress: Progress | None = None,
) -> Examples:
    """From all the data's images, or one split's. They need no labels."""
    wanted = model.concepts.index(concept) if concept else None
    dataset, _ = choose_split(read_images_or_dataset(data, columns), split or "all", usual="all")
    stream = ImageStream(dataset, model.manifest.preprocessing, progress)
    numbers = dataset.group_numbers()
    finder = find_examples(model, stream, lambda position: numbers[stream.rows[position]])
    dataset = stream.readable()

    share = model.concepts.example_side
    names = model.names.read()
    results, rows = [], []
    for (index, shows), found in finder.found().items():
        if wanted not in (None, index):
            continue
        id = model.concepts.ids[index]
        patches = [
            ExamplePatch(
                file=str(dataset.files[each.image]),
                value=each.value,
                box=_within(stream.regions[each.image], patch_box(each.cells, share)),
            )
            for each in found
        ]
        name = model.concepts.name(model.concepts.get(id), names)
        results.append(ConceptExamples(id=id, name=name, shows=shows, patches=patches))
        captions = [
            [model.names.value_text(id, each.value, marked=False), _label_text(dataset, each.image)]
            for each in found
        ]
        title = model.names.title(id)
        rows.append(ExampleRow(f"{title}, {shows}" if shows else title, found, captions))

    def image_at(position: int) -> Image.Image:
        image, _ = open_image(dataset.files[position]).decode("RGB", _DECODED_SIDE)
        return image.crop(_within((0, 0, *image.size), stream.regions[position]))

    result = Examples(model=model.id, concepts=results, notes=list(dataset.notes))
    result._sheet = example_sheet(rows, image_at, share)
    return result


def bundled_examples(model: Model, concept: str) -> bytes:
    """The PNG file of a concept's patches, if the bundle was exported with them."""
    model.concepts.index(concept)
    if concept not in model.bundle.examples:
        raise NotFound(
            f"The bundle holds no example patches of {concept}. Export it with --examples, or run"
            " conceptlens examples on your own images."
        )
    return model.bundle.examples[concept]


def patch_grid(rows: Sequence[Sequence[Image.Image]]) -> bytes:
    """Patches side by side, a row for each ranking, as a PNG file without text or metadata."""
    width = PATCH_SIDE * max(map(len, rows))
    grid = Image.new("RGB", (width, PATCH_SIDE * len(rows)), "white")
    for row, patches in enumerate(rows):
        for column, each in enumerate(patches):
            grid.paste(each, (column * PATCH_SIDE, row * PATCH_SIDE))
    content = io.BytesIO()
    grid.save(content, "PNG")
    return content.getvalue()
