"""Pastes a retired concept's patches onto other images, so that what it leaks says nothing.

The cells of a retired concept, and those beside them, stay out of the decision. But cells further
off still see a marker, and would take over its label. They can't, once every label has the marker.
"""

import numpy as np
import torch
import torch.nn.functional as F

from ...data.cache import Rows
from .features import Views, features_of
from .model import Parts
from .training import TrainingContext

MOST_PASTED = 600
_BATCH = 16
_LARGEST = 0.25  # of the image; a larger paste would hide what the image shows


@torch.no_grad()
def with_pasted_views(context: TrainingContext, model: Parts, patches: Views, rows: Rows) -> Views:
    """With one more view for some of the rows, in the last `MOST_PASTED` entries of the array."""
    batches = (batch.to(context.device) for batch in patches.batches(rows))
    retired = torch.cat([model.codebook(batch).retired > 0.5 for batch in batches]).cpu()
    shares = retired.float().mean((1, 2)).numpy()
    donors = np.flatnonzero((shares > 0) & (shares <= _LARGEST))
    if not len(donors):
        return patches
    random = np.random.default_rng(0)
    receivers = random.permutation(rows)[:MOST_PASTED]
    donors = random.choice(donors, len(receivers))

    first_entry = len(patches.array) - MOST_PASTED
    for start in range(0, len(receivers), _BATCH):
        given = donors[start : start + _BATCH]
        images = context.cache.images(receivers[start : start + _BATCH])
        mask = F.interpolate(retired[given][:, None].float(), images.shape[2:])
        pasted = torch.lerp(images, context.cache.images(rows[given]), mask).to(context.device)
        features = features_of(context.backbone, pasted, context.run.config.mixed_precision)
        features = context.backbone.in_context(features)
        entries = slice(first_entry + start, first_entry + start + len(given))
        patches.array[entries] = model.projection(features).half().cpu().numpy()
    new_view = np.full(len(patches.entries), -1)
    new_view[receivers] = first_entry + np.arange(len(receivers))
    return Views(patches.array, np.column_stack([patches.entries, new_view]))
