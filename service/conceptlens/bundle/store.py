"""Finding, checking and writing bundle folders."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from ..errors import InvalidBundle, NotFound
from ..files import write_atomically
from ..schema import describe
from .manifest import FORMAT, Manifest

MANIFEST, CARD = "manifest.json", "README.md"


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
    if os.path.isfile(path / MANIFEST):
        return Path(os.path.abspath(path))
    if isinstance(model, str) and model in names:
        return names[model]
    if os.path.isfile(path / "run.json"):
        raise NotFound(f"{path} is a run. Make a bundle of it: conceptlens export {path} --out DIR")
    raise NotFound(
        f"{str(model)!r} is neither a folder with a {MANIFEST} nor a shipped model"
        f" ({', '.join(names) or 'none'})."
    )


def digests(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())}


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InvalidBundle(f"{path} can't be read: {error}") from error
    format = record.get("format") if isinstance(record, dict) else None
    if format != FORMAT:
        newer = isinstance(format, int) and format > FORMAT
        advice = "Upgrade ConceptLens." if newer else "It isn't a ConceptLens manifest."
        raise InvalidBundle(f"{path} has format {format}; this release reads {FORMAT}. {advice}")
    try:
        return Manifest.model_validate(record)
    except ValidationError as error:
        raise InvalidBundle(f"{path} is invalid: {describe(error)}") from error


@dataclass(frozen=True)
class Bundle:
    """A bundle in memory. What runs are the very bytes whose hashes were checked."""

    manifest: Manifest
    files: Mapping[str, bytes]

    @classmethod
    def read(cls, folder: Path) -> "Bundle":
        manifest = read_manifest(folder)
        try:
            files = {name: (folder / name).read_bytes() for name in manifest.sha256}
        except OSError as error:
            raise InvalidBundle(f"{error.filename} can't be read: {error.strerror}.") from error
        for name, digest in digests(files).items():
            if digest != manifest.sha256[name]:
                raise InvalidBundle(
                    f"{folder / name} doesn't match its SHA-256 in the manifest:"
                    " it was changed or copied incompletely."
                )
        return cls(manifest, files)

    def changed(self, files: Mapping[str, bytes] | None = None, **fields: object) -> "Bundle":
        """A copy with other files or manifest fields."""
        reference = {n: r for n, r in self.manifest.reference.items() if n not in (files or {})}
        files = {**self.files, **(files or {})}
        fields = {**dict(self.manifest), "reference": reference, **fields, "sha256": digests(files)}
        return Bundle(Manifest.model_validate(fields), files)

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            write_atomically(folder / name, content)
        write_atomically(folder / MANIFEST, self.manifest.model_dump_json(indent=1) + "\n")
