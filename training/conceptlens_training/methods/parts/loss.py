"""The terms of the parts model's loss, beside the labels' cross-entropy.

Maps are (images, rows, columns, prototypes). Labels are 0/1 vectors in which NaN means unknown.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_SMOOTHING = 0.05
_FULL_WEIGHT = 10.0  # a concept with this weight counts in full as one that decides


def prediction(logits: Tensor, labels: Tensor, exclusive: bool) -> Tensor:
    """The cross-entropy, over the labels that are known."""
    if exclusive:
        return F.cross_entropy(logits, labels, label_smoothing=_SMOOTHING)
    each = F.binary_cross_entropy_with_logits(logits, labels.nan_to_num(), reduction="none")
    return (each * ~labels.isnan()).sum(1).mean()


def description(assignment: Tensor, cosines: Tensor) -> Tensor:
    """The distance from each patch to its prototypes, before the adapter has changed it.

    This is CLAP's demand that a concept also describes the image. Without it, a concept would
    become its label under another name.
    """
    return (assignment * (1 - cosines)).sum(-1).mean()


def consistency(assignment: Tensor) -> Tensor:
    """The batch's halves are two views of the same images, which should get the same prototypes."""
    first, second = assignment.chunk(2)
    return (first - second).square().sum(-1).mean()


def specificity(activations: Tensor, weights: Tensor, labels: Tensor) -> Tensor:
    """The mean evidence for a label in an image that lacks it. What all images have must go."""
    absent = labels == 0
    return (activations @ weights.T * absent).sum() / absent.sum().clamp(min=1)


def on_shortcuts(assignment: Tensor, weights: Tensor, shortcut: Tensor) -> Tensor:
    """How much of the regions that shouldn't decide falls to prototypes that do.

    `weights` is the head's for each prototype, and `shortcut` is (images, rows, columns).
    """
    deciding = (weights.detach().amax(0) / _FULL_WEIGHT).clamp(max=1)
    return (assignment @ deciding * shortcut).mean()


def rehearsal(presence: Tensor, before: Tensor) -> Tensor:
    """How far each concept's map has moved from what it was, as a share of that, averaged."""
    moved = (presence - before).square().sum((0, 1, 2))
    return (moved / (before.square().sum((0, 1, 2)) + len(before))).mean()


def absent(assignment: Tensor) -> Tensor:
    """For each patch, the cross-entropy of its not falling to one prototype."""
    return -torch.log1p(-assignment.clamp(max=1 - 1e-6))


def in_boxes(assignment: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
    """One concept's part of each patch should be high inside the boxes, and low far from them.

    All three are (images, rows, columns). Outside counts less: not every instance gets a box.
    """
    found = -(assignment.clamp(min=1e-6).log() * inside).sum() / inside.sum()
    return found + (absent(assignment) * outside).sum() / outside.sum().clamp(min=1)


def beside_boxes(evidence: Tensor, inside: Tensor) -> Tensor:
    """The negative logarithm of the share of a label's evidence that lies in its boxes.

    Both are (images, labels, rows, columns). It is summed over the labels that an image has boxes
    for, and averaged over the images.
    """
    boxed = inside.sum((2, 3)) > 0.1
    within = (evidence * inside).sum((2, 3)) + 1e-4
    return -((within / (evidence.sum((2, 3)) + 1e-2)).log() * boxed).sum(1).mean()
