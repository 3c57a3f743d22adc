"""Class folders, with or without train, val and test folders above them."""

from pathlib import Path

from ..bundle.manifest import Task
from ..errors import InvalidData
from ..util.text import counted
from .cells import from_names, merged_spellings, without_no_finding
from .dataset import SPLITS, Dataset, fold
from .paths import files_below, is_hidden


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and not is_hidden(path.name))


def read_folders(root: Path, task: Task | None) -> Dataset:
    top = _subfolders(root)
    others = [folder.name for folder in top if fold(folder.name) not in SPLITS]
    if others and len(others) < len(top):
        raise InvalidData(
            f"{root} has split folders beside others ({', '.join(others[:3])}). Keep either class"
            " folders, or train, val and test folders that hold them."
        )
    parents = [("", root)] if others else [(SPLITS[fold(each.name)], each) for each in top]
    rows = [
        (file, folder.name, split)
        for split, parent in parents
        for folder in _subfolders(parent)
        for file in files_below(folder)
    ]
    if not rows:
        raise InvalidData(f"{root} has neither a label table nor class folders with files in them.")
    names = [[label] for _, label, _ in rows]
    labels, targets = from_names(names)
    notes = merged_spellings(names, labels)
    places = dict.fromkeys([root, *(parent for _, parent in parents)])
    if loose := [each for place in places for each in _files_in(place)]:
        notes.append(
            f"Left out, in no class folder: {counted(len(loose), 'file')}, such as {loose[0]}."
        )
    if task == "multilabel":
        labels, targets = without_no_finding(labels, targets)
    return Dataset(
        files=[file for file, _, _ in rows],
        labels=labels,
        targets=targets,
        task=task or "exclusive",
        groups=[""] * len(rows),
        splits=[split for _, _, split in rows],
        notes=tuple(notes),
    )
