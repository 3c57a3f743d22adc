"""Tells what a file is, by its first bytes."""

import re

from ..errors import ConceptLensError, NotAnImage, UnreadableImage

# By Pillow's name for each format, but for JPEG XL.
_READ = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "BMP": rb"BM.{13}\x00{3}",
    "WEBP": rb"RIFF.{4}WEBP",
    "GIF": rb"GIF8[79]a",
    "AVIF": rb".{4}ftyp(avi[fs]|m[is]f1(.{4}){1,8}avif)",
    "JPEG2000": rb"\xff\x4f\xff\x51|\x00{3}\x0cjP  ",
    "JPEG XL": rb"\xff\x0a|\x00{3}\x0cJXL ",
    "PPM": rb"P[1-6f]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s",
}
_UNREAD_IMAGES = {
    "a HEIC": rb".{4}ftyp(he[iv][cxms]|m[is]f1)",
    "a camera's raw": rb".{4}ftypcrx |FUJIFILMCCD|IIR[OS]|IIU\x00|II\*\x00.{4}CR\x02",
    "a Photoshop": rb"8BPS",
    "an OpenEXR": rb"\x76\x2f\x31\x01",
    "a JPEG XR": rb"II\xbc",
    "a QOI": rb"qoif",
    "a FITS": rb"SIMPLE  =",
    "an NRRD": rb"NRRD000",
    "a NIfTI": rb".{344}n[+i]1\x00|.{4}n\+2\x00",
    "a Zeiss CZI": rb"ZISRAWFILE",
    "a Nikon ND2": rb"\xda\xce\xbe\x0a",
}
_OTHER_FILES = {
    "a macOS .DS_Store file": rb"\x00{3}\x01Bud1",
    "a macOS resource fork": rb"\x00\x05\x16\x07",
    "a PDF document": rb"%PDF",
    "a zip archive": rb"PK\x03\x04",
    "a gzip archive": rb"\x1f\x8b",
    "a video": rb".{4}ftyp|RIFF.{4}AVI ",
    "XML or HTML": rb"(\xef\xbb\xbf)?\s*<",
    "JSON": rb"(\xef\xbb\xbf)?\s*\{",
}


def _first_match(signatures: dict[str, bytes], data: bytes) -> str | None:
    start = data[:512]
    return next((name for name, sign in signatures.items() if re.match(sign, start, re.S)), None)


def sniff(data: bytes) -> str | None:
    """The name of a format that can be read, other than DICOM."""
    format = _first_match(_READ, data)
    # A raw photograph's TIFF header leads only to its preview.
    return None if format == "TIFF" and _first_match(_UNREAD_IMAGES, data) else format


def refusal(data: bytes) -> ConceptLensError:
    """Why a file of no such format isn't read. An image is never passed off as something else."""
    if not data:
        return UnreadableImage("The file is empty.")
    if name := _first_match(_UNREAD_IMAGES, data):
        return UnreadableImage(
            f"The file is {name} image, which ConceptLens can't read. Save it as PNG or JPEG."
        )
    kind = _first_match(_OTHER_FILES, data)
    what = f"{kind}, not" if kind else "not"
    return NotAnImage(f"The file is {what} a PNG, JPEG, TIFF, DICOM or other known image.")
