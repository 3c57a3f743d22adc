"""Where a model came from, and what its descendants inherit. Runs and bundles both store it."""

from typing import Literal, Self

from ..util.schema import Strict

Mode = Literal["new", "adapt", "revise", "pictures", "lab"]
"""A model is new, trained on from a parent, corrected by feedback, only given pictures, or fitted
to another laboratory by the command `adapt`."""
Precision = Literal["float32", "int8"]


class Parent(Strict):
    """The model that this one was revised or trained from."""

    name: str
    version: str
    feedback: tuple[str, ...] = ()
    """The rules that were applied to it, without the names of files."""


class OperatingPoint(Strict):
    """What a user asks of a label's threshold."""

    measure: str
    """Such as `specificity`; or `youden` or `unreported`, which have no value."""
    value: float = 1


class OperatingPoints(Strict):
    common: OperatingPoint | None = None
    """Without one, normal images are kept mostly clear."""
    by_label: dict[str, OperatingPoint] = {}
    uncertain: OperatingPoint | None = None
    """A second, lower threshold. A label between the two is uncertain."""

    def changed_by(self, given: Self) -> Self:
        """Return these operating points, with those that are given in the place of their own."""
        return type(self)(
            common=given.common or self.common,
            by_label=self.by_label | given.by_label,
            uncertain=given.uncertain or self.uncertain,
        )


class Lineage(Strict):
    mode: Mode = "new"
    parent: Parent | None = None
    operating_points: OperatingPoints = OperatingPoints()
    """Each later calibration meets them again, unless it is given others."""
    precision: Precision = "float32"
    """Of the encoder."""
    used_boxes: bool = False
    """Whether boxes around findings took part in the training."""
    added: dict[str, str] = {}
    """A tag for each concept or slot that a revision added, by its key among the names.

    Two revisions of one model give their new concepts the same ids. Names are stored under these
    tags, so that neither takes the other's.
    """

    def child(self, mode: Mode, parent: Parent, same_labels: bool = True) -> Self:
        """Return the lineage of a model that is derived from this one."""
        changes: dict[str, object] = {"mode": mode, "parent": parent}
        if mode == "adapt":  # it gets a new concept space, and its own boxes if any
            changes |= {"added": {}, "used_boxes": False}
        if not same_labels:
            changes["operating_points"] = OperatingPoints()
        return self.model_copy(update=changes)
