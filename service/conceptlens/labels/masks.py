"""Finds the masks among a folder's files, so that none is taken for an image.

A mask is named after its image, with a mark that many masks share: a further word, another file
ending, or a folder for masks. Where the mark could mean something else, the pixels decide.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ..errors import ConceptLensError
from ..images import open_image
from .words import (
    BESIDE_IMAGES,
    MASK_WORDS,
    is_container,
    mentions_masks,
    split_in,
    split_of,
    words_of,
)

_LOOKED_AT = 6  # files of each mark
_WITH_A_LAST_WORD = re.compile(r"(?P<stem>.*?[^\W_]\)?)[\W_]*(?P<mark>(?<![a-z])[a-z]+)[\W_]*\d*")
_WITH_A_FIRST_WORD = re.compile(r"(?P<mark>[a-z]+)[\W_]*(?P<stem>.+)")

_Key = tuple[tuple[str, ...], str]
"""The folders that say something about a file, and its name without an ending."""


@dataclass(frozen=True)
class Masks:
    of_image: dict[Path, list[Path]]
    files: set[Path]
    """All of them, even those whose image is missing."""


def _looks_like_a_mask(file: Path) -> bool:
    """A few flat colours cover nearly all of a mask, even if it was saved as a JPEG."""
    try:
        image = open_image(file).decode("RGB", 128).image
    except ConceptLensError:
        return False
    coarse = np.asarray(image.resize((96, 96), Image.Resampling.NEAREST)).reshape(-1, 3)
    counts = np.unique(coarse, axis=0, return_counts=True)[1]
    extreme = ((coarse < 16) | (coarse > 239)).all(1).mean()
    return bool(np.sort(counts)[-12:].sum() > 0.97 * len(coarse) or extreme > 0.97)


def _mostly_masks(files: Sequence[Path]) -> bool:
    some = files[:: 1 + len(files) // _LOOKED_AT]
    return 2 * sum(map(_looks_like_a_mask, some)) > len(some)


def _place(folders: Sequence[str]) -> tuple[str, ...]:
    plain = (split_in(e) if mentions_masks(e) else split_of(e) or e for e in folders)
    return tuple(each for each in plain if each and not is_container(each))


def find_masks(root: Path, files: Sequence[Path]) -> Masks:
    by_key: dict[_Key, list[Path]] = defaultdict(list)
    by_stem: dict[str, list[Path]] = defaultdict(list)
    in_mask_folders: dict[Path, tuple[_Key, str]] = {}
    for file in (each for each in files if each.suffix.lower() not in BESIDE_IMAGES):
        folders = file.parts[len(root.parts) : -1]
        key = _place(folders), file.stem.casefold()
        if folder := next(filter(mentions_masks, folders), None):
            in_mask_folders[file] = key, folder
        else:
            by_key[key].append(file)
            by_stem[key[1]].append(file)

    def marks_of(key: _Key) -> list[tuple[str, Path]]:
        """Return each word by which that name extends another file's, with that file."""
        matches = (each.fullmatch(key[1]) for each in (_WITH_A_LAST_WORD, _WITH_A_FIRST_WORD))
        others = (
            (match["mark"], by_key.get((key[0], match["stem"]))) for match in matches if match
        )
        return [(mark, found[0]) for mark, found in others if found]

    marked: dict[str, dict[Path, Path | None]] = defaultdict(dict)
    for key, same in by_key.items():
        for mark, image in marks_of(key):
            marked[mark].update(dict.fromkeys(same, image))
        if len(same) == 2 and same[0].suffix != same[1].suffix:
            for one, other in (same, same[::-1]):
                marked[one.suffix][one] = other
    for file, (key, folder) in in_mask_folders.items():
        stems = (key[1], re.sub(rf"[\W_]*({'|'.join(MASK_WORDS)})(?![a-z])[\W_]*", "", key[1]))
        near = [each for stem in stems for each in by_key.get((key[0], stem), ())]
        anywhere = [by_stem[stem][0] for stem in stems if len(by_stem.get(stem, ())) == 1]
        marked[f"{folder}/"][file] = next(iter(near + anywhere), None)

    found = Masks(defaultdict(list), set())
    for mark, images in marked.items():
        masks, owners = list(images), [each for each in images.values() if each]
        is_meant = set(words_of(mark)) <= MASK_WORDS and len(owners) > len(masks) / 2
        if mark in ("mask", "segmentation") or (
            _mostly_masks(masks) and (is_meant or not (owners and _mostly_masks(owners)))
        ):
            for mask, owner in images.items():
                if owner and mask not in found.files:
                    found.of_image[owner].append(mask)
            found.files.update(masks)
    return found
