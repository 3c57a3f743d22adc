"""Writes a whole bundle, with its card and its names, or nothing."""

from pathlib import Path

from ..bundle.folder import CARD, has_manifest, is_bundle, locked, replace_bundle
from ..bundle.names import AnnotationStore
from ..bundle.store import Bundle
from ..concepts.names import Annotations
from ..errors import InvalidRequest
from ..util.files import check_new_folder, check_writable
from .card import render_card


def check_destination(folder: Path, overwrite: bool) -> None:
    """A new or empty folder, or if allowed a bundle. Never someone's other files."""
    if not has_manifest(folder):
        check_new_folder(folder, but_for="annotations.*.json")
    elif not is_bundle(folder):
        raise InvalidRequest(f"{folder} exists, and isn't a ConceptLens bundle. Choose a new one.")
    elif not overwrite:
        raise InvalidRequest(
            f"{folder} already exists. Choose a new folder, or replace it with --overwrite."
        )
    check_writable(folder)


def publish(bundle: Bundle, folder: Path, inherited: Annotations) -> None:
    """The names that are in the folder by now win over the inherited ones."""
    check_destination(folder, overwrite=True)
    folder.mkdir(parents=True, exist_ok=True)
    store = AnnotationStore.of(bundle.manifest, folder)
    with locked(folder):
        names = store.add_missing(inherited)
        replace_bundle(folder, bundle.all_files() | {CARD: render_card(bundle, names).encode()})
        store.take_the_usual_name()
