"""Writes a whole bundle folder, with its card, or nothing."""

import shutil
from pathlib import Path

from .bundle.names import Annotations, AnnotationStore
from .bundle.store import CARD, EXAMPLES, MANIFEST, Bundle
from .errors import InvalidRequest
from .files import check_new_folder, replacing_folder, write_atomically
from .render.card import render_card


def check_destination(folder: Path, overwrite: bool) -> None:
    """A new or empty folder, or if allowed a bundle. Never someone's other files."""
    if not (folder / MANIFEST).is_file():
        check_new_folder(folder)
    elif not overwrite:
        raise InvalidRequest(
            f"{folder} already exists. Choose a new folder, or replace it with --overwrite."
        )


def publish(bundle: Bundle, folder: Path, names: Annotations | None = None) -> None:
    """Over an older bundle, what people wrote or put there is kept."""
    space = bundle.manifest.concept_space
    names = names or AnnotationStore(folder, space).read()
    with replacing_folder(folder) as new:
        if folder.exists():
            graphs = shutil.ignore_patterns("*.onnx", "*.safetensors")
            shutil.copytree(folder, new, ignore=graphs, dirs_exist_ok=True)
            for old in new.glob(f"{EXAMPLES}/c*.png"):
                if old.stem.removeprefix("c").isdecimal():  # an earlier export's patches
                    old.unlink()
        bundle.write(new)
        write_atomically(new / CARD, render_card(bundle, names))
        if names.concepts:
            names.write(new)
