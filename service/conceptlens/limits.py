"""The stated limits on input."""

from .errors import TooLarge

MAX_BYTES = 128 * 2**20  # a file or a request body; a large mammogram has 60 MB
MAX_PIXELS = 64_000_000
MAX_BATCH_IMAGES = 64
MIN_STEPS, MAX_STEPS = 2, 25
MIN_PICTURE_SIDE, MAX_PICTURE_SIDE = 64, 1024
MAX_TRAVERSAL_PIXELS = 24_000_000  # all frames together
DECODE_SECONDS = 60  # for the DICOM decoders that run in a process of their own
MAX_HEADER_BYTES = 64 * 2**10
STALL_SECONDS = 30  # without a byte of an upload

# For each worker. Past these, it answers 503.
MAX_UPLOADS = 256
MAX_HELD_BYTES = 2 * MAX_BYTES  # of all uploads together
MAX_DRAWINGS = 32


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise TooLarge(f"The input is larger than the limit of {MAX_BYTES // 2**20} MiB.")


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise TooLarge(
            f"The image declares {width} x {height} pixels; the limit is {MAX_PIXELS:,} in all."
        )
