"""At the limits, reading fits in 1 GiB. Past them, or with too little memory, it says so."""

import struct
import sys
import zlib

import numpy as np
import openpyxl
import pytest
from PIL import Image

from dicoms import dicom
from helpers import command

SIDE = 8000
UNDER_A_CAP = """
import resource, sys
import psutil
from conceptlens.errors import ConceptLensError
from conceptlens.images import Preprocessing, open_image
from conceptlens.labels.spreadsheet import read_spreadsheet
from pathlib import Path
path, mebibytes, seconds = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
most = psutil.Process().memory_info().vms + mebibytes * 2**20
resource.setrlimit(resource.RLIMIT_AS, (most, most))
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
try:
    if path.suffix == ".xlsx":
        print(len(read_spreadsheet(path, ["file"]).lines), "rows")
    else:
        print(open_image(path).pixels(Preprocessing(size=64, channels=3, margins="trimmed")).shape)
except ConceptLensError as error:
    print(error.code)
"""


def outcome(path, mebibytes=900, seconds=90):
    """The interpreter itself takes the rest of the GiB."""
    program = [sys.executable, "-c", UNDER_A_CAP]
    return command(path, mebibytes, seconds, program=program).stdout.strip()


def write_png(path, colour_type, channels, side=SIDE):
    """16 bits a channel."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    row = b"\0" + (np.arange(SIDE * channels) % 4096).astype(">u2").tobytes()
    same_again = b"\2" + bytes(len(row) - 1)
    packer = zlib.compressobj(1)
    data = b"".join(map(packer.compress, [row] + [same_again] * (SIDE - 1))) + packer.flush()
    header = struct.pack(">IIBBBBB", side, side, 16, colour_type, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def ramp(dtype):
    return np.broadcast_to(np.arange(SIDE).astype(dtype), (SIDE, SIDE))


def write_turned_jpeg(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(ramp("u1")).convert("CMYK").save(path, "JPEG", exif=exif)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_png(path, 6, 4),
        lambda path: write_png(path, 0, 1),
        lambda path: Image.fromarray(ramp("f4") / 3).save(path, "TIFF", compression="tiff_deflate"),
        lambda path: path.write_bytes(dicom(ramp("u2").copy(), bits=14)),
        write_turned_jpeg,
    ],
)
def test_an_image_at_the_pixel_limit_fits_in_a_gibibyte(tmp_path, write):
    write(tmp_path / "image")
    assert outcome(tmp_path / "image") == "(64, 64, 3)"


def test_past_the_limit_is_refused_quickly_and_short_memory_isnt_damage(tmp_path):
    write_png(tmp_path / "over", 0, 1, side=SIDE + 1)
    assert outcome(tmp_path / "over", mebibytes=50, seconds=10) == "too_large"
    write_png(tmp_path / "sound", 0, 1)
    assert outcome(tmp_path / "sound", mebibytes=50) == "machine_fault"


def test_a_stray_space_in_a_workbooks_last_cell_costs_little(tmp_path):
    book = openpyxl.Workbook()
    for row in (["file", "label"], ["a.png", "x"], ["b.png", "y"]):
        book.active.append(row)
    book.active["XFD1048576"] = " "
    book.save(tmp_path / "book.xlsx")
    assert outcome(tmp_path / "book.xlsx", mebibytes=150, seconds=20) == "2 rows"
