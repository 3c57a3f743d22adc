"""Class folders, among folders that are no classes: splits, wrappers, and those of masks."""

from collections.abc import Collection, Iterator
from pathlib import Path

from ..errors import InvalidData
from ..util.text import counted
from . import cells
from .dataset import Columns, Dataset, Source, fold
from .masks import find_masks
from .paths import files_below
from .studies import with_groups_from_paths
from .words import is_a_patients, is_container, split_of

_Row = tuple[Path, str, str, str]
"""A file, its class, its split and its group."""
_MANY_FOLDERS = 10


class NoClasses(InvalidData):
    """No folder is a class."""


def _are_groups(folder: Path, below: dict[str, list[Path]]) -> bool:
    """Return whether the folders are patients: by name, or as many numbers with like classes."""
    if all(map(is_a_patients, below)):
        return True
    if len(below) <= _MANY_FOLDERS or not all(any(map(str.isdigit, name)) for name in below):
        return False
    paths = [file.parts[len(folder.parts) + 1 :] for files in below.values() for file in files]
    inner = {path[0] for path in paths}
    are_classes = not any(split_of(name) or is_container(name) for name in inner)
    return min(map(len, paths)) > 1 and 2 <= len(inner) <= len(below) / 4 and are_classes


def _rows(
    folder: Path,
    files: list[Path],
    split: str,
    expected: Collection[str],
    may_be_wrapped: bool = True,
) -> Iterator[_Row]:
    """Yield those of the files below the folder that lie in a class."""
    below: dict[str, list[Path]] = {}
    for file in files:
        if len(file.parts) > len(folder.parts) + 1:
            below.setdefault(file.parts[len(folder.parts)], []).append(file)
    structural = [name for name in below if split_of(name) or is_container(name)]
    structural = [name for name in structural if fold(name) not in expected]
    classes = [name for name in below if name not in structural]
    if classes and any(map(split_of, structural)):
        raise InvalidData(
            f"{folder} has split folders beside others ({', '.join(classes[:3])}). Keep either"
            " class folders, or train, val and test folders that hold them."
        )
    is_expected = any(fold(name) in expected for name in classes)
    if classes and not is_expected and _are_groups(folder, {name: below[name] for name in classes}):
        for name in classes:
            for file, label, own, _ in _rows(folder / name, below[name], split, expected, False):
                yield file, label, own, name.casefold()
        return
    # One folder can't be a choice of classes. If it holds some, it is only a wrapper.
    is_alone = len(below) == len(classes) == 1 and may_be_wrapped and not is_expected
    if is_alone and (inner := list(_rows(folder / classes[0], below[classes[0]], split, expected))):
        yield from inner
        return
    for name in classes:
        for file in below[name]:
            own = next(filter(None, map(split_of, file.parts[len(folder.parts) + 1 : -1])), "")
            yield file, name, split or own, ""
    for name in [] if classes else structural:
        yield from _rows(folder / name, below[name], split_of(name) or split, expected)


def read_folders(root: Path, chosen: Columns, expected: Collection[str] = ()) -> Dataset:
    """`expected` are the labels of a model that the data is for."""
    everything = list(files_below(root))
    masks = find_masks(root, everything)
    images = [file for file in everything if file not in masks.files]
    rows = list(_rows(root, images, "", set(map(fold, expected))))
    if not rows:
        raise NoClasses(
            f"{root} has neither a table that lists its images with their labels, nor class folders"
            " with files in them. If a table does, give its path and --file-column."
        )
    files, classes, splits, groups = (list(each) for each in zip(*rows, strict=True))
    names, notes = cells.label_lists(
        classes, chosen.separator, expected, lambda _, text: InvalidData(f"{root}: {text}")
    )
    labels, targets = cells.from_names(names)
    notes += cells.merged_spellings(names, labels)
    if loose := sorted(set(images) - set(files)):
        notes.append(
            f"Left out, in no class folder: {counted(len(loose), 'file')}, such as {loose[0]}."
        )
    if lone := len(masks.files) - sum(map(len, masks.of_image.values())):
        notes.append(f"Left out, being masks without an image: {counted(lone, 'file')}.")
    has_several = bool((targets.sum(1) > 1).any())
    if has_several and chosen.task == "exclusive":
        raise InvalidData(f"{root} has folders for several labels, but the task is exclusive.")
    task = chosen.task or ("multilabel" if has_several else "exclusive")
    if task == "multilabel":
        labels, targets = cells.without_no_finding(labels, targets)
    dataset = Dataset(
        files=files,
        labels=labels,
        targets=targets,
        task=task,
        groups=groups,
        splits=splits if all(splits) else [""] * len(rows),
        masks=[tuple(masks.of_image.get(file, ())) for file in files],
        source=Source(f"class folders in {root}"),
        notes=tuple(notes),
    )
    return with_groups_from_paths(dataset, (str(file.relative_to(root)) for file in files))
