"""Finding, checking and writing bundle folders."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..concepts import Concepts
from ..errors import InvalidBundle, NotFound
from ..util.schema import describe
from .folder import (
    MANIFEST,
    PICTURES,
    SPLITS,
    Listing,
    example_file,
    has_manifest,
    read_file,
    write_file,
)
from .graphs import Head, head_graph
from .manifest import FORMAT, HeadWeights, Manifest
from .migrations import upgrade

_MOST_READINGS = 5


def shipped() -> dict[str, Path]:
    """The bundles that come with ConceptLens: inside the wheel, or in a checkout or Bento."""
    package = Path(__file__).resolve().parents[1]
    for folder in (package / "exported", package.parents[1] / "exported"):
        if found := sorted(folder.glob(f"*/{MANIFEST}")):
            return {manifest.parent.name: manifest.parent for manifest in found}
    return {}


def find(model: str | os.PathLike[str]) -> Path:
    """A bundle folder wins over a shipped name; a data folder that has such a name doesn't."""
    path, names = Path(model), shipped()
    if has_manifest(path):
        return Path(os.path.abspath(path))
    if isinstance(model, str) and model in names:
        return names[model]
    if os.path.isfile(path / "run.json"):
        raise NotFound(f"{path} is a run. Make a bundle of it: conceptlens export {path} --out DIR")
    raise NotFound(
        f"{str(model)!r} is neither a folder with a {MANIFEST} nor a shipped model"
        f" ({', '.join(names) or 'none'})."
    )


def sample_file(label: int) -> str:
    """The name of the synthetic picture of the label at that position."""
    return f"{PICTURES}/sample-{label}.jpg"


def prototype_file(concept: str) -> str:
    return f"{PICTURES}/prototype-{concept}.jpg"


def digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}


def _manifest_bytes(folder: Path) -> bytes:
    try:
        return read_file(folder, MANIFEST)
    except OSError as error:
        raise InvalidBundle(f"{folder / MANIFEST} can't be read: {error.strerror}.") from error


def _record(path: Path, content: bytes) -> dict[str, Any]:
    """A manifest's JSON, if it is of a format that this release knows."""
    record = TypeAdapter(dict[str, Any]).validate_json(content.removeprefix(b"\xef\xbb\xbf"))
    format = record.get("format")
    if format in range(1, FORMAT + 1):
        return record
    newer = isinstance(format, int) and format > FORMAT
    advice = "Upgrade ConceptLens." if newer else "It isn't a ConceptLens manifest."
    raise InvalidBundle(f"{path} has format {format}; this release reads 1 to {FORMAT}. {advice}")


def _read_files(folder: Path, sha256: Mapping[str, str]) -> dict[str, bytes]:
    try:
        files = {name: read_file(folder, name) for name in sha256}
    except OSError as error:
        raise InvalidBundle(f"{error.filename} can't be read: {error.strerror}.") from error
    for name, digest in digests(files).items():
        if digest != sha256[name]:
            raise InvalidBundle(
                f"{folder / name} doesn't match its SHA-256 in the manifest:"
                " it was changed or copied incompletely."
            )
    return files


@dataclass(frozen=True)
class Bundle:
    """A bundle in memory. What runs are the very bytes whose hashes were checked."""

    manifest: Manifest
    files: Mapping[str, bytes]
    examples: Mapping[str, bytes] = field(default_factory=dict)
    """By concept, a PNG file of real patches. They aren't hashed, so anyone may delete them."""
    splits: bytes | None = None
    """The content of `splits.npz`, which isn't hashed either."""

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        """Opens a bundle of any released format. The folder is left as it is."""
        for _ in range(_MOST_READINGS):
            content = _manifest_bytes(folder)
            try:
                return cls._read(folder, content)
            except InvalidBundle:
                if _manifest_bytes(folder) == content:  # or it was replaced meanwhile
                    raise
        raise InvalidBundle(f"{folder} keeps changing while it is read.")

    @classmethod
    def _read(cls, folder: Path, content: bytes) -> "Bundle":
        path = folder / MANIFEST
        try:
            record = _record(path, content)
            files = _read_files(folder, Listing.model_validate(record).sha256)
            manifest = Manifest.model_validate(upgrade(record, files))
        except ValidationError as error:
            raise InvalidBundle(f"{path} is invalid: {describe(error)}") from error
        examples = {}
        for concept in manifest.concepts:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                examples[concept.id] = read_file(folder, example_file(concept.id))
        splits = None
        with contextlib.suppress(FileNotFoundError):
            splits = read_file(folder, SPLITS)
        return cls(manifest, files, examples, splits)

    def changed(self, files: Mapping[str, bytes] | None = None, **fields: object) -> "Bundle":
        """A copy with other files or manifest fields. A new graph has no reference outputs."""
        new_files = files or {}
        all_files = {**self.files, **new_files}
        reference = {
            name: outputs
            for name, outputs in self.manifest.reference.items()
            if name not in new_files
        }
        record = {**dict(self.manifest), "reference": reference, **fields}
        record["sha256"] = digests(all_files)
        return replace(self, manifest=Manifest.model_validate(record), files=all_files)

    def with_head(self, head: Head) -> "Bundle":
        """A copy with another head, both as a graph and as data."""
        graph = head_graph(head, Concepts(self.manifest.concepts).membership())
        return self.changed({"head.onnx": graph}, head=HeadWeights.of(head))

    def all_files(self) -> dict[str, bytes]:
        """By name, with the manifest last. The card and the names aren't among them."""
        examples = {example_file(concept): png for concept, png in self.examples.items()}
        manifest = self.manifest.model_dump_json(indent=1) + "\n"
        splits = {SPLITS: self.splits} if self.splits else {}
        return {**self.files, **examples, **splits, MANIFEST: manifest.encode()}

    def write(self, folder: Path) -> None:
        """Into a folder that nobody reads yet. `publish` writes to any other."""
        for name, content in self.all_files().items():
            write_file(folder, name, content)
