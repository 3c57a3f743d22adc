"""Draws any text with the fonts that the machine has. A letter never becomes an empty box."""

from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby

from PIL import ImageDraw, ImageFont

Face = ImageFont.FreeTypeFont | ImageFont.ImageFont

_USUAL = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_EAST_ASIAN = (
    *("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "DroidSansFallbackFull.ttf"),
    *("Arial Unicode.ttf", "msyh.ttc", "malgun.ttf"),
)
_IN_NO_FONT = "\U0010fffe"


@cache
def _installed(name: str, size: int) -> Face | None:
    try:
        return ImageFont.truetype(name, size)
    except OSError:
        return None


@cache
def _usual(size: int) -> Face:
    """A system font if there is one, for Pillow's own has few letters beyond English."""
    faces = (_installed(name, size) for name in _USUAL)
    return next(filter(None, faces), None) or ImageFont.load_default(size + 1)


@lru_cache(maxsize=4096)
def _face_for(letter: str, size: int) -> Face | None:
    if letter.isascii() or letter.isspace():
        return _usual(size)
    for name in (None, *_EAST_ASIAN):
        face = _installed(name, size) if name else _usual(size)
        if face and bytes(face.getmask(letter)) != bytes(face.getmask(_IN_NO_FONT)):
            return face
    return None


@dataclass(frozen=True)
class Font:
    size: int

    def _runs(self, text: str) -> list[tuple[Face, str]]:
        """A letter that no font has is written as its code, such as <U+80BA>."""
        if text.isascii():
            return [(_usual(self.size), text)]
        runs = []
        for face, group in groupby(text, lambda letter: _face_for(letter, self.size)):
            letters = list(group)
            shown = letters if face else (f"<U+{ord(letter):04X}>" for letter in letters)
            runs.append((face or _usual(self.size), "".join(shown)))
        return runs

    def width(self, text: str) -> float:
        return sum(face.getlength(run) for face, run in self._runs(text))

    def write(self, draw: ImageDraw.ImageDraw, x: float, y: float, text: str, colour: str) -> None:
        """With its upper left corner there."""
        for face, run in self._runs(text):
            draw.text((x, y), run, colour, face)
            x += face.getlength(run)
