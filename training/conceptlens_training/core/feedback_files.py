"""Finds the files that feedback names, by path or by digest."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from conceptlens.errors import ConceptLensError, InvalidData
from conceptlens.images import Preprocessing, open_image
from conceptlens.labels.paths import files_below
from conceptlens.util.files import file_digest

_DIGEST = re.compile(r"(?:sha256:)?([0-9a-f]{64})", re.IGNORECASE)


@dataclass(frozen=True)
class FeedbackFiles:
    beside: Path
    """The feedback's own folder. It may be anyone's Downloads, so it is never searched."""
    images: Path | None
    """The folder given as `--images`."""
    data: Path
    """The folder of the training data."""

    def find(self, name: str) -> Path:
        """A file by its path, relative to any of the three folders."""
        folders = [folder for folder in (self.beside, self.images, self.data) if folder]
        for folder in folders:
            for spelling in (name, name.replace("\\", "/")):
                if os.path.isfile(folder / spelling):
                    return folder / spelling
        listed = ", ".join(dict.fromkeys(map(str, folders)))
        raise InvalidData(
            f"The feedback names {name!r}, which isn't in {listed}. Use --images DIR."
        )

    def find_images(
        self, names: Collection[str], data_files: Sequence[Path], preprocessing: Preprocessing
    ) -> dict[str, Path]:
        """Each name's file, which is readable. A digest is sought in `--images` and the data."""
        digests = {name: match[1].lower() for name in names if (match := _DIGEST.fullmatch(name))}
        by_digest = self._search(set(digests.values()), data_files) if digests else {}
        found = {}
        for name in names:
            file = by_digest[digests[name]] if name in digests else self.find(name)
            try:
                open_image(file).pixels(preprocessing)
            except ConceptLensError as error:
                raise InvalidData(f"The feedback's image {file}: {error}") from error
            found[name] = file
        return found

    def _search(self, wanted: set[str], data_files: Sequence[Path]) -> dict[str, Path]:
        candidates = [*files_below(self.images), *data_files] if self.images else data_files
        found: dict[str, Path] = {}
        for file in candidates:
            if file.is_file() and (digest := file_digest(file)) in wanted:
                found.setdefault(digest, file)
                if len(found) == len(wanted):
                    return found
        missing = min(wanted - found.keys())
        raise InvalidData(f"No image has the feedback's SHA-256 {missing}. Use --images DIR.")
