"""Lays pictures out with their text as a sheet, and writes it marked as synthetic."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, PngImagePlugin
from pydantic import PrivateAttr

from ..errors import InvalidRequest
from ..util.cancellation import stop_if_cancelled
from ..util.files import check_replaceable, write_atomically
from ..util.schema import Result
from .canvas import SPEAKS_AGAINST, SPEAKS_FOR
from .fonts import Font

SYNTHETIC = "SYNTHETIC: drawn or altered by a model. For research only; not a medical device."

_INK = "#1a1a1a"
_MUTED = "#555555"
_BAR = "#a9cdea"
_TRACK = "#eeeeee"
_ALERT = "#a33a00"

# In pixels.
_GAP = 8
_LINE = 19
_TITLE = 28
_NARROWEST = 150


@dataclass(frozen=True)
class Line:
    text: str
    probability: float | None = None
    """Shown as a number and a bar."""
    reliable: bool = True


@dataclass(frozen=True)
class Tile:
    image: Image.Image
    lines: Sequence[Line] = ()


@dataclass(frozen=True)
class Strip:
    """A titled row of pictures."""

    title: str
    tiles: Sequence[Tile]


def _shortened(text: str, font: Font, width: float) -> str:
    text = " ".join(text.split())[:200]
    if font.width(text) <= width:
        return text
    while text and font.width(text + "...") > width:
        text = text[:-1]
    return text + "..."


def _wrapped(text: str, font: Font, width: int) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and font.width(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
            continue
        lines.append("")
        for letter in word:  # a file's name may be wider than the sheet
            if font.width(lines[-1] + letter) > width:
                lines.append("")
            lines[-1] += letter
    return lines


def _draw_line(draw: ImageDraw.ImageDraw, line: Line, x: int, y: int, width: int) -> None:
    font = Font(12)
    number = ""
    if line.probability is not None:
        number = f"{line.probability:.2f}" if line.reliable else f"{line.probability:.2f}*"
        draw.rectangle((x, y + 1, x + width - 1, y + _LINE - 2), _TRACK)
        if filled := round(width * line.probability):
            draw.rectangle((x, y + 1, x + filled - 1, y + _LINE - 2), _BAR)
        font.write(draw, x + width - 3 - font.width(number), y + 2, number, _INK)
    room = width - font.width(number) - 8
    font.write(draw, x + 2, y + 2, _shortened(line.text, font, room), _INK)


def bar_chart(bars: Sequence[tuple[str, str, float]], width: int) -> Image.Image:
    """Signed values, orange to the right and blue to the left, each with a name and a detail."""
    step = _LINE + 14
    middle = width // 2
    chart = Image.new("RGB", (width, step * len(bars)), "white")
    draw = ImageDraw.Draw(chart)
    unit = (middle - 4) / max(1, *(abs(value) for *_, value in bars))
    for row, (name, detail, value) in enumerate(bars):
        top = row * step
        ends = sorted((middle, middle + round(value * unit)))
        number = f"{value:+.2f}"
        Font(12).write(draw, width - 3 - Font(12).width(number), top + 2, number, _INK)
        room = max(width - 52 - Font(12).width(detail), width / 3)
        _draw_line(draw, Line(_shortened(name, Font(12), room) + detail), 0, top, width - 40)
        draw.rectangle((0, top + _LINE, width, top + _LINE + 8), _TRACK)
        colour = SPEAKS_FOR if value > 0 else SPEAKS_AGAINST
        draw.rectangle((ends[0], top + _LINE, ends[1], top + _LINE + 8), colour)
    return chart


def _paragraphs(texts: Sequence[str], width: int, colour: str, size: int) -> Image.Image:
    font = Font(size)
    step = size * 4 // 3
    lines = [line for text in texts for line in _wrapped(text, font, width - 2 * _GAP)]
    height = step * len(lines) + _GAP if lines else 0
    block = Image.new("RGB", (width, height), "white")
    for number, line in enumerate(lines):
        font.write(ImageDraw.Draw(block), _GAP, 3 + step * number, line, colour)
    return block


def _stacked(*parts: Image.Image) -> Image.Image:
    whole = Image.new("RGB", (parts[0].width, sum(part.height for part in parts)))
    top = 0
    for part in parts:
        whole.paste(part, (0, top))
        top += part.height
    return whole


def with_notes(image: Image.Image, notes: Sequence[str], colour: str = _MUTED) -> Image.Image:
    return _stacked(image, _paragraphs(notes, image.width, colour, 12))


def with_heading(image: Image.Image, heading: str, warning: str) -> Image.Image:
    title = _paragraphs([heading], image.width, _ALERT if warning else _INK, 18)
    return _stacked(title, _paragraphs([warning], image.width, _ALERT, 14), image)


def captioned(image: Image.Image, caption: bool = True) -> Image.Image:
    """With the SYNTHETIC caption below it, if wanted. The metadata says so either way."""
    image = with_notes(image, [SYNTHETIC], _ALERT) if caption else image.copy()
    image.info = {"Comment": SYNTHETIC}
    return image


def lay_out(strips: Sequence[Strip], notes: Sequence[str], caption: bool) -> Image.Image:
    """The strips one below the other, in columns of one width, with the notes at the end."""
    stop_if_cancelled()
    tiles = [tile for strip in strips for tile in strip.tiles]
    width = max(_NARROWEST, *(tile.image.width for tile in tiles))
    heights = [
        _TITLE + max(tile.image.height + _LINE * len(tile.lines) for tile in strip.tiles) + _GAP
        for strip in strips
    ]
    columns = max(len(strip.tiles) for strip in strips)
    sheet = Image.new("RGB", (_GAP + columns * (width + _GAP), sum(heights)), "white")
    draw = ImageDraw.Draw(sheet)
    top = 0
    for strip, height in zip(strips, heights, strict=True):
        title = _shortened(strip.title, Font(14), sheet.width - 2 * _GAP)
        Font(14).write(draw, _GAP, top + 6, title, _INK)
        for column, tile in enumerate(strip.tiles):
            x = _GAP + column * (width + _GAP)
            y = top + _TITLE
            sheet.paste(tile.image, (x, y))
            for number, line in enumerate(tile.lines):
                _draw_line(draw, line, x, y + tile.image.height + 1 + number * _LINE, width)
        top += height
    if not all(line.reliable for tile in tiles for line in tile.lines):
        notes = [*notes, "* This label is unreliable: see the model card."]
    return captioned(with_notes(sheet, notes), caption)


class _CancellableFile(io.BytesIO):
    """Ends the slow encoding of a large picture that nobody is waiting for."""

    def write(self, piece: Any, /) -> int:
        stop_if_cancelled()
        return super().write(piece)


def to_png(image: Image.Image, comment: str | None = None) -> bytes:
    """With a comment in its metadata: this one, or the image's own, or else SYNTHETIC."""
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Comment", comment or image.info.get("Comment", SYNTHETIC))
    content = _CancellableFile()
    image.save(content, "PNG", pnginfo=metadata, compress_level=1)
    return content.getvalue()


def to_gif(frames: Sequence[Image.Image]) -> bytes:
    """There and back, for ever. One palette for all frames, or what stays would flicker."""
    strip = Image.new("RGB", (frames[0].width, frames[0].height * 3))
    for place, frame in enumerate((frames[0], frames[len(frames) // 2], frames[-1])):
        strip.paste(frame, (0, place * frame.height))
    palette = strip.quantize(255)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    content = _CancellableFile()
    rest += rest[-2::-1]
    first.save(content, "GIF", append_images=rest, duration=350, loop=0, comment=SYNTHETIC)
    return content.getvalue()


@dataclass(frozen=True)
class Sheet:
    """What a result's picture is made of."""

    strips: Sequence[Strip]
    notes: Sequence[str]
    caption: bool
    comment: str = SYNTHETIC
    """For the file's metadata."""

    def picture(self) -> Image.Image:
        picture = lay_out(self.strips, self.notes, self.caption)
        picture.info = {"Comment": self.comment}
        return picture


class Pictured(Result):
    """A result that can be drawn. Its sheet isn't part of its JSON."""

    _sheet: Sheet = PrivateAttr()

    def picture(self) -> Image.Image:
        return self._sheet.picture()

    def png(self) -> bytes:
        return to_png(self.picture())

    def _repr_png_(self) -> bytes:
        return self.png()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the picture, whose name must end in .png."""
        save_png(self.picture(), Path(path))


def check_png_name(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise InvalidRequest(f"The picture is a PNG, so {path.name} must end in .png.")
    check_replaceable(path)


def save_png(image: Image.Image, path: Path) -> None:
    check_png_name(path)
    write_atomically(path, to_png(image))
