"""`annotations.json`, format 1: where names and notes are kept, and how they are changed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from ..concepts.names import FILE, Annotation, Annotations
from ..errors import InvalidBundle, InvalidRequest, NotFound, Stale
from ..util.schema import describe
from .folder import has_manifest, locked
from .manifest import Manifest


def _set_aside(concept_space: str) -> str:
    """The file for names while another model, or none, has the folder."""
    return f"annotations.{concept_space}.json"


class AnnotationStore:
    """Reads again whenever the file changes, so that every process sees a new name.

    With `elsewhere`, changes are kept in that folder. What it says nothing of, the bundle's own
    file names: a revision adds concepts and values to those of its parent.
    """

    def __init__(
        self,
        bundle: Path,
        concept_space: str,
        elsewhere: Path | None = None,
        added: Mapping[str, str] | None = None,
    ) -> None:
        """`added` is that of the model's lineage."""
        self._added = added or {}
        self._bundle = bundle
        self._space = concept_space
        self.elsewhere = elsewhere
        self._folder = elsewhere / concept_space if elsewhere else bundle
        places = [self._folder / FILE, bundle / FILE, bundle / _set_aside(concept_space)]
        self._places = list(dict.fromkeys(places))
        self._empty = Annotations(concept_space=concept_space)
        self._parsed: dict[Path, tuple[object, Annotations]] = {}
        self._last: Annotations | None = None

    @classmethod
    def of(cls, manifest: Manifest, bundle: Path, elsewhere: Path | None = None) -> Self:
        return cls(bundle, manifest.concept_space, elsewhere, manifest.lineage.added)

    def read(self) -> Annotations:
        """Names that were given to another model's concepts are left out."""
        try:
            self._last = self._stored()
        except InvalidBundle:  # damaged since it was first read: predictions must go on
            if self._last is None:
                raise
        return self._last

    def _in_file(self, path: Path) -> Annotations | None:
        try:
            status = path.stat()
            stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
            known = self._parsed.get(path)
            if known is None or known[0] != stamp:
                content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
                known = self._parsed[path] = (stamp, Annotations.model_validate_json(content))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValidationError as error:
            raise InvalidBundle(f"{path} is invalid: {describe(error)}") from error
        return known[1]

    def _in_places(self) -> list[Annotations]:
        """This model's, with the one that counts most first."""
        found = map(self._in_file, self._places)
        return [each for each in found if each and each.concept_space == self._space]

    def _stored(self) -> Annotations:
        first, *others = self._in_places() or [self._empty]
        if others and self._folder != self._bundle:
            first = first.model_copy(update={"concepts": others[0].concepts | first.concepts})
        return first.for_model(self._added)

    def _save(self, names: Annotations, may_begin: bool) -> None:
        """Never over another model's. `may_begin` allows the usual file if there is none yet."""
        usual = self._in_file(self._folder / FILE)
        aside = self._folder / _set_aside(self._space)
        is_free = may_begin and not aside.exists()
        is_ours = usual.concept_space == self._space if usual else is_free
        names.write(self._folder, FILE if is_ours else aside.name)

    def update(self, key: str, changes: dict[str, object], etag: str | None = None) -> Annotation:
        """With `etag`, only if the entry is still the one that had it.

        A blank name is none, and a new name is a person's unless `changes` says otherwise.
        """
        if "name" in changes:
            name = str(changes["name"] or "").strip() or None
            changes = {"model_labelled": False, **changes, "name": name}
        if self._folder == self._bundle and not has_manifest(self._bundle):
            raise NotFound("The bundle's folder is gone, so the name has nowhere to go.")
        self._folder.mkdir(parents=True, exist_ok=True)
        with locked(self._folder):
            self._parsed.clear()  # two writes within a clock tick may look alike
            current = self._stored()  # a damaged file mustn't be overwritten
            key = current.stored_key(key)
            old = current.concepts.get(key, Annotation())
            if etag not in (None, "*", old.etag()):
                raise Stale("Someone else has changed this meanwhile. Read it again first.")
            try:
                new = Annotation.model_validate({**dict(old), **changes})
            except ValidationError as error:
                raise InvalidRequest(describe(error)) from error
            if self._folder != self._bundle:  # another revision may give its ids other names
                current = self._in_file(self._folder / FILE) or self._empty
            concepts = {**current.concepts, key: new}
            self._save(current.model_copy(update={"concepts": concepts}), may_begin=True)
        return new

    def add_missing(self, inherited: Annotations) -> Annotations:
        """Before this model takes the folder. Gives all its names. The caller holds the lock."""
        current = self._stored()
        names = current.model_copy(update={"concepts": inherited.concepts | current.concepts})
        if names != current:
            self._save(names, may_begin=False)
        return names

    def take_the_usual_name(self) -> None:
        """After this model took the folder: its file becomes `FILE`. The caller holds the lock."""
        usual = self._in_file(self._folder / FILE)
        if usual and usual.concept_space != self._space:
            (self._folder / FILE).replace(self._folder / _set_aside(usual.concept_space))
        aside = self._folder / _set_aside(self._space)
        if aside.exists() and not (self._folder / FILE).exists():
            aside.replace(self._folder / FILE)
