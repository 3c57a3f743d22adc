"""How long looking for copies takes beside reading the images, and how many copies it finds.

    python benchmarks/copies.py DATA SIZE

The copies are made of 200 of the images: as JPEG files of quality 75, and enlarged by half.
"""

import argparse
import io
import time

import numpy as np
from PIL import Image

from conceptlens.images import open_image
from conceptlens.labels import read_dataset
from conceptlens.labels.copies import copy_numbers, thumbnails
from conceptlens.labels.loading import ImageStream, choose_preprocessing


def as_jpeg(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=75)
    return content.getvalue()


def enlarged(image: Image.Image) -> Image.Image:
    return image.resize((image.width * 3 // 2, image.height * 3 // 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("size", type=int)
    arguments = parser.parse_args()
    dataset = read_dataset(arguments.data)
    preprocessing = choose_preprocessing(dataset, arguments.size)

    copy_numbers(np.eye(256, dtype=np.uint8))  # it imports SciPy, which takes 0.2 s once
    started = time.perf_counter()
    chunks = list(ImageStream(dataset, preprocessing))
    reading = time.perf_counter() - started  # with the thumbnails, which are timed again below
    started = time.perf_counter()
    small = np.concatenate(list(map(thumbnails, chunks)))
    reducing = time.perf_counter() - started
    pictures = len(set(copy_numbers(small)))
    looking = time.perf_counter() - started
    print(f"{len(small):,} images of {pictures:,} pictures, read in {reading - reducing:.2f} s")
    print(f"Looking for copies: {looking:.2f} s, {looking / (reading - reducing):.1%} more")

    rows = np.linspace(0, len(small) - 1, 200).astype(int)
    for change in (as_jpeg, enlarged):
        changed = (change(Image.open(dataset.files[row]).convert("RGB")) for row in rows)
        copies = thumbnails(np.stack([open_image(each).pixels(preprocessing) for each in changed]))
        numbers = copy_numbers(np.vstack([small, copies]))
        print(f"Found, {change.__name__}: {np.mean(numbers[rows] == numbers[len(small) :]):.0%}")


if __name__ == "__main__":
    main()
