"""Concepts that an expert has named and described: each is a column of the label table.

A categorical concept's part of a code is its probabilities, and a person's answer is one-hot. All
zeros mean that the model found no object to describe.
"""

import re
from typing import Literal

from pydantic import Field

from .base import Concept, Fields
from .domains import NO_VALUE, Choices, Interval
from .names import Annotations

YES_NO = ("yes", "no")
_SAYS_ABSENT = ("no", "none", "nil", "absent")
_BANDS = ("low", "usual", "high")


def _in_a_sentence(name: str) -> str:
    """Lower the first letter of a column's name, unless the name begins with an abbreviation."""
    words = name.replace("_", " ")
    return words[0].lower() + words[1:] if re.match(r"[A-Z][^A-Z]*( |$)", words) else words


class SupervisedConcept(Concept):
    id: str = Field(pattern=r"^\w+(\.\w+)?$")
    column: str
    reliable: bool = True
    """False if it agreed with people no better than chance. It then counts only once it is set."""

    def title(self, names: Annotations) -> str:
        return self.marked_name(names) or self.id

    def info_fields(self) -> Fields:
        return {"reliable": self.reliable}


class CategoricalConcept(SupervisedConcept):
    type: Literal["categorical"] = "categorical"
    values: tuple[str, ...] = Field(min_length=2)
    shares: tuple[float, ...]
    """Of each value, among the described training images."""
    word: str | None = None
    """If the column holds several words in a cell, the one for which this concept says yes."""
    excludes: tuple[str, ...] = ()
    """The ids of the column's other words that never went with this one."""

    def domain(self) -> Choices:
        return Choices((True,) * len(self.values), names=self.values)

    def identity(self) -> list[object]:
        return [self.id, self.values, self.reliable, self.shares, self.excludes]

    def result_fields(self, value: float, scores: list[float], names: Annotations) -> Fields:
        if value == NO_VALUE:
            return {"activation": 0.0, "probabilities": {}, "reliable": self.reliable}
        return {
            "value": self.values[int(value)],
            "probabilities": dict(zip(self.values, scores, strict=True)),
            "activation": scores[int(value)],
            "reliable": self.reliable,
        }

    def info_fields(self) -> Fields:
        values = zip(self.values, self.shares, strict=True)
        return {"reliable": self.reliable, "values": [{"name": n, "share": s} for n, s in values]}

    def value_text(self, value: float, names: Annotations, marked: bool) -> str:
        return "not described" if value == NO_VALUE else self.values[int(value)]

    def phrase(self, value: float, names: Annotations, is_first: bool) -> str:
        given_name, said = names.of(self.id).name, self.value_text(value, names, False)
        subject = given_name or _in_a_sentence(self.column)
        if self.word and not given_name:
            opposite = self.word[4:] if self.word.startswith("not ") else f"not {self.word}"
            return f"{self.word if said == 'yes' else opposite} {subject}"
        if said.casefold() in _SAYS_ABSENT:
            return f"no {subject}"
        return subject if self.values == YES_NO else f"{said} {subject}"

    def drift_bins(self) -> dict[str, float]:
        return dict(zip(self.values, self.shares, strict=True))

    def drift_bin(self, value: float) -> int:
        return int(value)


class NumericConcept(SupervisedConcept):
    """Its part of a code is its value, in the column's units."""

    type: Literal["numeric"] = "numeric"
    low: float
    high: float
    mean: float
    spread: float = Field(gt=0)
    shares: tuple[float, float, float]
    """Of the described training images below, within and above one spread around the mean."""
    error: float = Field(ge=0)
    """The root mean square of its error on held-out images."""

    def domain(self) -> Interval:
        return Interval(self.low, self.high, mean=self.mean, spread=self.spread, step=self.spread)

    def identity(self) -> list[object]:
        return [self.id, self.low, self.high, self.mean, self.reliable]

    def result_fields(self, value: float, scores: list[float], names: Annotations) -> Fields:
        return {"activation": value, "value": value, "reliable": self.reliable}

    def info_fields(self) -> Fields:
        return {"reliable": self.reliable, "scale": (0, 1)}

    def value_text(self, value: float, names: Annotations, marked: bool) -> str:
        return f"{float(f'{value:.3g}'):g}"

    def phrase(self, value: float, names: Annotations, is_first: bool) -> str:
        subject = names.of(self.id).name or _in_a_sentence(self.column)
        return f"{subject} of {self.value_text(value, names, False)}"

    def drift_bins(self) -> dict[str, float]:
        return dict(zip(_BANDS, self.shares, strict=True))

    def drift_bin(self, value: float) -> int:
        return (value >= self.mean - self.spread) + (value > self.mean + self.spread)
