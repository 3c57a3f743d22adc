"""What a run takes over from the bundle that it starts from."""

from typing import Any

import numpy as np

from conceptlens.bundle.splits import SplitRecord, digests_of

from ..data.cache import Cache
from .run import Run


def inherited_splits(run: Run[Any]) -> SplitRecord:
    """Return the splits that images had for the run's ancestors."""
    return SplitRecord.read(run.inherited_bundle().splits if run.has_inherited_bundle() else None)


def splits_so_far(run: Run[Any], cache: Cache) -> SplitRecord:
    """Return the splits that images have had for the run and for its ancestors."""
    return inherited_splits(run).with_images(digests_of(cache.pixels), np.asarray(cache.splits))


def labels_known_to_be_reliable(run: Run[Any]) -> set[str]:
    """Return the labels that were reliable for the parent, if the run kept the parent's head."""
    if run.record.new_labels or not run.has_inherited_bundle():
        return set()
    return {label.name for label in run.inherited_bundle().manifest.labels if not label.unreliable}
