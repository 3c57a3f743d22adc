"""The stated limits on input."""

from .errors import TooLarge

MAX_BYTES = 128 * 2**20  # a file or a request body; a large mammogram has 60 MB
MAX_PIXELS = 64_000_000
MAX_DECODED_BYTES = 4 * MAX_PIXELS  # where a decoder needs the whole image at its full depth
MAX_TABLE_BYTES = 512 * 2**20  # unpacked; PadChest's table has 100 MB
MAX_TEXT_BYTES = 64 * 2**20  # a config, feedback or a file of keys
MAX_JSON_BYTES = 64 * 2**10  # the body of a PATCH or a PUT
MAX_JSON_VALUES = 5_000_000  # in a request to /v2: 32 colour images of 224 px
MAX_BATCH_IMAGES = 64
MIN_STEPS, MAX_STEPS = 2, 25
LEAST_MARGIN, MAX_MARGIN = 0.01, 10  # logits, for a counterfactual
MIN_PICTURE_SIDE, MAX_PICTURE_SIDE = 64, 1024
MAX_TRAVERSAL_PIXELS = 24_000_000  # all frames together
DECODE_SECONDS = 60  # for the DICOM decoders that run in a process of their own
MAX_HEADER_BYTES = 64 * 2**10
STALL_SECONDS = 30  # without a byte of an upload
LEAST_UPLOAD_RATE = 4 * 2**10  # bytes a second, on average, after that time

# For each worker. Past these, it answers 503.
MAX_UPLOADS = 256
MAX_HELD_BYTES = 2 * MAX_BYTES  # of all uploads together
MAX_DRAWINGS = 32


def check_bytes(count: int, most: int = MAX_BYTES) -> None:
    if count > most:
        limit = f"{most // 2**20} MiB" if most >= 2**20 else f"{most // 2**10} KiB"
        raise TooLarge(f"The input is larger than the limit of {limit}.")


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise TooLarge(
            f"The image declares {width} x {height} pixels; the limit is {MAX_PIXELS:,} in all."
        )


def check_decoded_bytes(count: int) -> None:
    if count > MAX_DECODED_BYTES:
        raise TooLarge(
            f"In this format, the image would take over {MAX_DECODED_BYTES:,} bytes when decoded,"
            " which is the limit. Save it smaller, or as PNG or TIFF."
        )
