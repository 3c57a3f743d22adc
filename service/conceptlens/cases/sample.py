"""The reviewed images, each weighted by how many of the store's it stands for.

Reviewers look at what they like, mostly at what was flagged. So only the cases that were drawn at
random speak for the rest. They are weighted within *strata*: flagged and unflagged, or by class.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa

from .records import REVIEWABLE
from .store import CaseStore
from .tables import cases, expired, verdicts
from .worklist import moment_of

_NEARLY_ALL = 0.9  # of a stratum; with that many reviewed, all of them count


@dataclass
class ReviewedImage:
    file: Path
    labels: dict[str, bool | None]
    concepts: dict[str, str | float]
    patient: str
    station: str
    date: datetime
    stratum: str
    chance: float | None
    weight: float = 0


@dataclass(frozen=True)
class Sample:
    images: list[ReviewedImage]
    population: int
    unrepresented: dict[str, int]
    """The sizes of the strata for which no reviewed case can speak."""


def reviewed_sample(store: CaseStore) -> Sample:
    """An image that several versions scored counts once, with its first case and last verdict.

    An image that another has replaced doesn't count at all.
    """
    reviewable = cases.c.state.in_(REVIEWABLE)
    first_ids = sa.select(sa.func.min(cases.c.id)).where(reviewable).group_by(cases.c.image)
    first = sa.select(cases).where(cases.c.id.in_(first_ids)).subquery()
    judged = (
        sa.select(first, verdicts.c.labels, verdicts.c.concepts)
        .select_from(verdicts.join(cases, cases.c.id == verdicts.c.case_id))
        .join(first, first.c.image == cases.c.image)
        .order_by(first.c.id, verdicts.c.given, verdicts.c.number)
    )
    by_stratum = sa.select(first.c.stratum, sa.func.count()).group_by(first.c.stratum)
    with store.database.reading() as connection:
        sizes = Counter({row[0]: row[1] for row in connection.execute(by_stratum)})
        for gone in connection.execute(sa.select(expired)):
            sizes[gone.stratum] += gone.images
        latest = {row.image: row for row in connection.execute(judged)}
    images = [
        ReviewedImage(
            file=store.folder.image_file(row.image),
            labels=row.labels,
            concepts=row.concepts,
            patient=row.patient,
            station=row.station,
            date=moment_of(row.date),
            stratum=row.stratum,
            chance=row.chance if row.drawn else None,
        )
        for row in latest.values()
    ]
    return Sample(images, sum(sizes.values()), _weigh(images, sizes))


def _weigh(images: list[ReviewedImage], sizes: dict[str, int]) -> dict[str, int]:
    """Sets weights that sum to each stratum's size, and gives the strata where none can."""
    members = defaultdict(list)
    for image in images:
        members[image.stratum].append(image)
    unrepresented = {}
    for stratum, size in sizes.items():
        own = members[stratum]
        shares = [1 / image.chance if image.chance else 0 for image in own]
        if len(own) >= _NEARLY_ALL * size:
            shares = [1] * len(own)
        if not (total := sum(shares)):
            unrepresented[stratum] = size
            continue
        for image, share in zip(own, shares, strict=True):
            image.weight = size * share / total
    return unrepresented
