"""What a model's supervised concepts do together. Every function here takes a batch of codes."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np

from ..util.arrays import Flags, Floats, Indexes
from .base import Concept
from .supervised import CategoricalConcept, NumericConcept, SupervisedConcept


class Vocabulary:
    def __init__(self, concepts: Sequence[Concept], columns: Sequence[slice], width: int) -> None:
        is_supervised = [isinstance(each, SupervisedConcept) for each in concepts]
        self.concepts = [each for each in concepts if isinstance(each, SupervisedConcept)]
        self.ids = [each.id for each in self.concepts]
        self.columns = list(compress(columns, is_supervised))
        self.members = np.zeros((len(self.concepts), width), bool)
        """(supervised concepts, columns): which columns of a code are whose."""
        self.usual = np.zeros(width, np.float32)
        """The code of an image about which nothing is known: each value's share, or the mean."""
        self._errors = np.zeros(width)
        self._is_categorical = np.zeros(width, bool)
        for row, (concept, own) in enumerate(zip(self.concepts, self.columns, strict=True)):
            self.members[row, own] = True
            if isinstance(concept, CategoricalConcept):
                self.usual[own], self._is_categorical[own] = concept.shares, True
            elif isinstance(concept, NumericConcept):
                self.usual[own], self._errors[own] = concept.mean, concept.error
        self._is_unreliable = self.members[[not each.reliable for each in self.concepts]].any(0)
        self._siblings = (self.members.T @ self.members).astype(np.float32)
        self.exclusions = [
            (own.start, self.columns[self.ids.index(other)].start)
            for concept, own in zip(self.concepts, self.columns, strict=True)
            for other in (concept.excludes if isinstance(concept, CategoricalConcept) else ())
        ]
        """Pairs of columns, in both orders: the `yes` of two words that never both hold."""

    def __bool__(self) -> bool:
        return bool(self.concepts)

    def consistent(self, codes: Floats) -> Floats:
        """Lower the weaker of two words that exclude each other, until both can't hold."""
        result = codes.copy()
        for own, other in self.exclusions:
            weaker = codes[:, own] <= codes[:, other]
            excess = weaker * (result[:, own] + codes[:, other] - 1).clip(0)
            result[:, own] -= excess
            result[:, own + 1] += excess
        return result

    def as_served(self, codes: Floats, found: Flags | None = None) -> Floats:
        """Return the codes without unreliable readings, and without any where nothing was found."""
        codes = self.consistent(np.where(self._is_unreliable, self.usual, codes))
        if self.exclusions:  # a reliable word mustn't make an unreliable one count
            codes = np.where(self._is_unreliable, self.usual, codes)
        if found is not None:
            blank = np.where(self._is_categorical, 0, self.usual)
            codes = np.where(~found[:, None] & self.members.any(0), blank, codes)
        return codes.astype(np.float32)

    def _without_a_value(self, codes: Floats) -> Flags:
        return (codes @ self._siblings == 0) & self._is_categorical

    def found_nothing(self, codes: Floats) -> Flags:
        """Return for each code whether no categorical concept has a value."""
        return (codes @ self._is_categorical == 0) & self._is_categorical.any()

    def for_the_head(self, codes: Floats) -> Floats:
        """Put the usual shares where a concept has no value, so that it contributes nothing."""
        return np.where(self._without_a_value(codes), self.usual, codes)

    def check_order(
        self, codes: Floats, weights: Floats, logits: Floats, to_chances: Callable[[Floats], Floats]
    ) -> Indexes:
        """Order the concepts by how far a person's answer is expected to move the labels' chances.

        Each possible answer counts by the model's own probability of it. For a number, the answers
        are its estimate plus and less its usual error.
        """
        codes = self.for_the_head(codes)
        now = self._siblings @ (codes[:, :, None] * weights.T)
        moves = np.where(self._is_categorical[:, None], weights.T - now, 0)
        moves = moves + self._errors[:, None] * weights.T
        before = to_chances(logits)[:, None]
        change = np.abs(to_chances(logits[:, None] + moves) - before).sum(2)
        if self._errors.any():
            downward = np.abs(to_chances(logits[:, None] - moves) - before).sum(2)
            change = np.where(self._is_categorical, change, (change + downward) / 2)
        expected = (change * np.where(self._is_categorical, codes, 1)) @ self.members.T
        return np.argsort(-expected, axis=1, kind="stable")

    def propagated(self, before: Floats, after: Floats, fixed: Flags, coupling: Floats) -> Floats:
        """Let the categorical concepts that nobody set follow the corrections of the others.

        `fixed` is (images, supervised concepts). `coupling` says what each column's rise adds to
        the logarithm of each other's probability.
        """
        is_fixed = fixed @ self.members
        surprise = (after - self.for_the_head(before)) * is_fixed
        moved = after * np.exp((surprise @ coupling).clip(-20, 20))
        moved = moved / np.maximum(moved @ self._siblings, 1e-30)
        follows = self._is_categorical & ~self._is_unreliable & ~is_fixed
        return self.consistent(np.where(follows, moved, after).astype(np.float32))
