"""What the names of folders, files and tables say about a data set's layout."""

import re
from functools import lru_cache

from .dataset import SPLITS

MASK_WORDS = {
    *("mask", "masks", "seg", "segmentation", "segmentations", "segmentationclass"),
    *("gt", "groundtruth", "truth", "annotation", "annotations", "anno", "label", "labels"),
}
BESIDE_IMAGES = (".csv", ".html", ".json", ".md", ".tsv", ".txt", ".xml", ".yaml")
"""The endings of files that come with images, and are none."""

_CONTAINERS = {
    *("image", "images", "img", "imgs", "data", "dataset", "files"),
    *("jpg", "jpeg", "png", "tif", "tiff", "dicom", "dcm"),
}
_OWNERS = {"patient", "case", "subject", "participant", "slide", "study", "exam", "specimen"}
_BATCHES = {"batch", "fold", "part", "run", "session"}
_FILLERS = {"set", "part", "input", "seg", "split", "resized", "v"}


def words_of(name: str) -> list[str]:
    """Return the words of `TrainImages_2` as train and images."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def split_in(name: str) -> str:
    """Return the one split that a name mentions, or an empty string."""
    found = {SPLITS[word] for word in words_of(name) if word in SPLITS}
    return found.pop() if len(found) == 1 else ""


@lru_cache(maxsize=4096)
def split_of(folder: str) -> str:
    """Return the split of a folder like `valid` or `train_images`, but not of `test_tube`."""
    others = set(words_of(folder)) - SPLITS.keys()
    return split_in(folder) if others <= _CONTAINERS | _FILLERS else ""


@lru_cache(maxsize=4096)
def is_container(folder: str) -> bool:
    """Return whether a folder's name says only that it holds images, as `images_001` does."""
    words = set(words_of(folder))
    is_a_batch = words <= _BATCHES and bool(words) and folder[-1].isdigit()
    return is_a_batch or (bool(words & _CONTAINERS) and words <= _CONTAINERS | _FILLERS)


def is_a_patients(folder: str) -> bool:
    """Return whether a folder is named like `patient001` or `Case 7`."""
    return folder[-1].isdigit() and set(words_of(folder)) in ({word} for word in _OWNERS)


@lru_cache(maxsize=4096)
def mentions_masks(name: str) -> bool:
    return not MASK_WORDS.isdisjoint(words_of(name)) and not split_of(name)
