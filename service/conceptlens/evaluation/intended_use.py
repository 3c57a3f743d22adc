"""Leaves out of some data the images that a model isn't for, by their tags or by the table."""

from dataclasses import replace
from functools import cache

from ..bundle.manifest import IntendedUse
from ..images.header import DicomHeader, Statement
from ..labels import Dataset
from ..labels.columns import VIEW_NAMES
from ..labels.dataset import fold
from ..labels.loading import Objection
from ..runtime.intended_use import check_use, contradictions

_NO_TAGS = DicomHeader((), (), (), age=None, orientation="", for_processing=False)


def objection_to(dataset: Dataset, use: IntendedUse, by_tags: bool) -> Objection:
    """An evaluation doesn't go `by_tags`: it counts such an image as one that isn't assessed."""
    columns = [cells for name, cells in dataset.columns.items() if fold(name) in VIEW_NAMES]

    @cache
    def against(views: tuple[str, ...]) -> list[str]:
        header = replace(_NO_TAGS, views=tuple(Statement(each) for each in views if each))
        return contradictions(check_use(header, use))

    def objection(row: int, header: DicomHeader | None) -> str | None:
        reasons = contradictions(check_use(header, use)) if by_tags else []
        return " ".join(reasons or against(tuple(cells[row] for cells in columns))) or None

    return objection
