"""Reads people's text files: tables, configs, feedback and keys."""

import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path

import chardet

from ..errors import InvalidData, TooLarge
from ..limits import MAX_TEXT_BYTES

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
# The more there are, the worse the guess for a short file. `--encoding` takes any other.
_LEGACY = ("cp1252", "cp1250", "cp1251", "gb18030")


@dataclass(frozen=True)
class Text:
    content: str
    notes: tuple[str, ...]
    """Names a guessed encoding, unless it is UTF-8."""


def read_text(path: Path, encoding: str | None = None, most: int = MAX_TEXT_BYTES) -> Text:
    """A name that ends in .gz is unpacked. `most` limits the bytes after that."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = bytearray()
            while len(data) <= most and (piece := file.read(2**22)):
                data += piece
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidData(f"{path} is a damaged or incomplete gzip file: {error}") from error
    if len(data) > most:
        raise TooLarge(f"{path} is larger than the limit of {most // 2**20} MiB.")
    used = (
        encoding
        or (chardet.detect(data, max_bytes=most, include_encodings=_UNICODE + _LEGACY)["encoding"])
    )
    try:
        content = data.decode(used or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise InvalidData(f"{used!r} isn't an encoding, such as utf-8 or windows-1251.") from None
    except UnicodeError:
        raise InvalidData(f"{path} isn't {used or 'known'} text. Save it as UTF-8.") from None
    if encoding or not used or used.lower().startswith(("ascii", "utf-8")):
        return Text(content, ())
    advice = "If that is wrong, save it as UTF-8, or for a table give --encoding."
    return Text(content, (f"{path.name} isn't UTF-8, and is read as {used}. {advice}",))
