"""Finds the real images that show each concept best, and the place in each. Memory stays flat."""

import heapq
import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from ..concepts import Concepts
from ..concepts.domains import Choices, Domain
from ..drawing.canvas import SPEAKS_FOR, to_image
from ..drawing.layout import Line, Pictured, Sheet, Strip, Tile
from ..errors import NotFound
from ..evaluation.encoding import choose_split, in_batches
from ..images import Pixels, Region, open_image, within
from ..labels import Columns, Dataset
from ..labels.discover import read_images_or_dataset
from ..labels.loading import ImageStream
from ..runtime.maps import concept_cells
from ..runtime.model import Model
from ..runtime.results import ModelId
from ..util.arrays import Floats
from ..util.progress import Progress
from ..util.schema import Result

MOST_EXAMPLES = 7
PART_SHARE = 0.25


@dataclass(frozen=True)
class ExampleRanking:
    """One way in which a batch of images can be examples of a concept."""

    caption: str
    scores: Floats
    """For each image; higher is better, and NaN is no example."""
    sign: int = 1
    """-1 if the concept shows where its map is lowest."""


def rankings_of(domain: Domain, values: Floats, codes: Floats) -> list[ExampleRanking]:
    """Return the ways in which images with those values can be examples of a concept.

    `codes` are the concept's own columns.
    """
    if isinstance(domain, Choices) and domain.names:
        return [
            ExampleRanking(name, np.where(values == number, codes[:, number], np.nan))
            for number, name in enumerate(domain.names)
        ]
    if isinstance(domain, Choices):
        return [
            ExampleRanking(f"slot {e}", np.where(values == e, 1, np.nan)) for e in domain.sweep()
        ]
    if domain.can_be_absent:
        return [ExampleRanking("", np.where(values > 0, values, np.nan))]
    return [ExampleRanking("high", values), ExampleRanking("low", -values, sign=-1)]


def patch_share(domain: Domain) -> float:
    """Return the side of an example's patch, as a share of the image's."""
    return PART_SHARE if domain.can_be_absent else 0.5


@dataclass(frozen=True, order=True)
class Example:
    score: float
    image: int
    """Its position among all that were offered."""
    value: float = field(compare=False)
    """The concept's, in that image."""
    cells: Floats | None = field(compare=False)
    """(rows, columns), highest where the image shows it. None if the model has no maps."""


class ExampleFinder:
    """Keeps the best image of each of the best groups, so that one leaf or patient shows once."""

    def __init__(self) -> None:
        self._best: dict[tuple[int, str], dict[int, Example]] = defaultdict(dict)

    def offer(
        self,
        concept: int,
        ranking: ExampleRanking,
        images: Sequence[int],
        groups: Iterable[int],
        values: Sequence[float],
        cells: Floats | None,
    ) -> None:
        """A batch of images for one concept. `cells` is (images, rows, columns)."""
        kept = self._best[concept, ranking.caption]
        for row, (score, group) in enumerate(zip(ranking.scores.tolist(), groups, strict=True)):
            if np.isnan(score) or (group in kept and kept[group].score >= score):
                continue
            own_cells = None if cells is None else ranking.sign * cells[row]
            kept[group] = Example(score, images[row], values[row], own_cells)
        best = heapq.nlargest(MOST_EXAMPLES, kept.items(), key=lambda item: item[1])
        self._best[concept, ranking.caption] = dict(best)

    def offer_batch(
        self,
        concepts: Concepts,
        images: Sequence[int],
        groups: Sequence[int],
        codes: Floats,
        maps: Mapping[str, Floats],
    ) -> None:
        """Offer a batch for every concept. `maps` are by id, each (images, rows, columns)."""
        values = [concepts.values(code) for code in codes]
        for index, own in enumerate(zip(*values, strict=True)):
            columns = codes[:, concepts.columns[index]]
            for ranking in rankings_of(concepts.domains[index], np.array(own), columns):
                self.offer(index, ranking, images, groups, own, maps.get(concepts.ids[index]))

    def found(self) -> Mapping[tuple[int, str], list[Example]]:
        """By a concept's position and a ranking's caption, the examples from the best down."""
        return {key: sorted(kept.values(), reverse=True) for key, kept in self._best.items()}


def patch_box(cells: Floats | None, share: float) -> tuple[float, float, float, float]:
    """Left, top, right and bottom, from 0 to 1: a box with that side around the map's peak."""
    if cells is None:
        return 0, 0, 1, 1
    from scipy.ndimage import uniform_filter  # slow to import

    # Of equally high cells, the one amid others.
    peaks = cells + uniform_filter(cells, size=3, mode="constant")
    row, column = np.unravel_index(peaks.argmax(), peaks.shape)
    top = float(np.clip((row + 0.5) / cells.shape[0] - share / 2, 0, 1 - share))
    left = float(np.clip((column + 0.5) / cells.shape[1] - share / 2, 0, 1 - share))
    return left, top, left + share, top + share


def patch(image: Image.Image, cells: Floats | None, share: float, side: int) -> Image.Image:
    """The part of the image around the map's peak, enlarged to a square."""
    left, top, right, bottom = patch_box(cells, share)
    box = (left * image.width, top * image.height, right * image.width, bottom * image.height)
    return image.convert("RGB").resize((side, side), Image.Resampling.BICUBIC, box)


def spotlight(image: Image.Image, cells: Floats, side: int) -> Image.Image:
    """The whole image, dimmed but where the map is high, and outlined there."""
    whole = np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.LANCZOS)) / 255
    strength = Image.fromarray((cells / max(cells.max(), 1e-9)).astype(np.float32))
    strength = strength.resize((side, side), Image.Resampling.BICUBIC)
    inside = np.asarray(strength) > 0.4
    outline = (inside != np.roll(inside, 1, 0)) | (inside != np.roll(inside, 1, 1))
    outline[0] = outline[:, 0] = False
    shown = np.where(inside[..., None], whole, whole * 0.45)
    shown[outline] = np.array(SPEAKS_FOR) / 255
    return to_image(shown)


REAL_PATCHES = "ConceptLens examples: parts of real images. Share this as you would share those."
PATCH_SIDE = 150
_DECODED_SIDE = 1024  # patches are cut from the file, which may have more detail than the model saw


class ExamplePatch(Result):
    file: str
    value: int | float | str
    """The concept's activation in that image, its slot, or its value."""
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, as shares of the image's width and height."""


class ConceptExamples(Result):
    id: str
    name: str
    shows: str
    """Which end or slot of the concept, if it has several: high, low, slot 3, oval."""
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
    share: float
    """The side of a patch, as a share of the image's."""


def example_sheet(rows: Iterable[ExampleRow], image_at: Callable[[int], Image.Image]) -> Sheet:
    strips = []
    for row in rows:
        tiles: list[Tile] = []
        for example, caption in zip(row.examples, row.captions, strict=True):
            image = image_at(example.image)
            if not tiles and example.cells is not None:
                where = spotlight(image, example.cells, PATCH_SIDE)
                tiles.append(Tile(where, [Line("where, in the first")]))
            lines = [Line(text) for text in caption]
            tiles.append(Tile(patch(image, example.cells, row.share, PATCH_SIDE), lines))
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
        encoding = model.encoder.encode(pixels)
        maps = concept_cells(model, encoding.cells)
        positions = range(seen, seen + len(pixels))
        own_groups = [groups(position) for position in positions]
        finder.offer_batch(model.concepts, positions, own_groups, encoding.code, maps)
        seen += len(pixels)
    return finder


def _label_text(dataset: Dataset, row: int) -> str:
    labels = zip(dataset.labels, dataset.targets[row], strict=True)
    return ", ".join(name for name, target in labels if target == 1) or dataset.files[row].name


def _in_the_image(region: Region) -> Region:
    """Cut off what lies in the padding."""
    left, top, right, bottom = (min(max(edge, 0), 1) for edge in region)
    return left, top, right, bottom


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

    names = model.names.read()
    results, rows = [], []
    for (index, shows), found in finder.found().items():
        if wanted not in (None, index):
            continue
        id, share = model.concepts.ids[index], patch_share(model.concepts.domains[index])
        patches = [
            ExamplePatch(
                file=str(dataset.files[each.image]),
                value=model.concepts.shown_value(index, each.value),
                box=_in_the_image(within(stream.regions[each.image], patch_box(each.cells, share))),
            )
            for each in found
        ]
        name = model.concepts[index].name(names)
        results.append(ConceptExamples(id=id, name=name, shows=shows, patches=patches))
        captions = [
            [model.names.value_text(id, each.value, marked=False), _label_text(dataset, each.image)]
            for each in found
        ]
        title = model.names.title(id)
        rows.append(ExampleRow(f"{title}, {shows}" if shows else title, found, captions, share))

    def image_at(position: int) -> Image.Image:
        image, _ = open_image(dataset.files[position]).decode(
            "RGB", _DECODED_SIDE, model.manifest.preprocessing.unwindowed
        )
        return image.crop(within((0, 0, *image.size), stream.regions[position]))

    result = Examples(model=model.id, concepts=results, notes=list(dataset.notes))
    result._sheet = example_sheet(rows, image_at)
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
