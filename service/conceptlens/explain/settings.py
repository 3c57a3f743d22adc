"""Concepts that a person sets: read from text, and written into a code."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ..concepts.domains import Choices
from ..errors import InvalidRequest, NotFound
from ..labels.dataset import fold
from ..labels.descriptions import value_key
from ..runtime.model import Model
from ..runtime.results import Notice
from ..util.arrays import Floats

Value = float | str
"""A number, or a categorical concept's word."""


def _index(model: Model, name: str) -> int:
    """A supervised concept may also be spelled as its column is."""
    concepts = model.concepts
    alike = [id for id in concepts.vocabulary.ids if fold(id) == fold(name)]
    return concepts.index(alike[0] if len(alike) == 1 else name)


def _words_of(model: Model, index: int) -> tuple[str, ...]:
    domain = model.concepts.domains[index]
    return domain.names if isinstance(domain, Choices) else ()


def parse_values(model: Model, texts: Iterable[str]) -> dict[str, Value]:
    """Read concepts with their values, written as `c0:1.5,c3:-2` or as `Shape:oval,Halo:no`.

    An expert's word may hold commas and colons, so the longest run that is a known word is taken.
    """
    values: dict[str, Value] = {}
    for text in texts:
        pieces = text.split(",")
        while pieces:
            name, colon, first = pieces[0].partition(":")
            if not (colon and first.strip()):
                raise InvalidRequest(
                    f"{pieces[0]!r} isn't concept:value, as in c0:1.5,c3:-2 or Shape:oval."
                )
            index = _index(model, name.strip())
            words = _words_of(model, index)
            most = 1 + max((word.count(",") for word in words), default=0)
            runs = [",".join([first, *pieces[1:count]]) for count in range(1, most + 1)]
            known = [each for each in runs if value_key(each) in map(value_key, words)]
            value = known[-1] if known else first
            if (id := model.concepts.ids[index]) in values:
                raise InvalidRequest(f"{id!r} is set twice.")
            values[id] = value.strip()
            del pieces[: value.count(",") + 1]
    return values


def _as_number(model: Model, index: int, value: Value) -> float:
    id = model.concepts.ids[index]
    if words := _words_of(model, index):
        keys = list(map(value_key, words))
        if value_key(str(value)) not in keys:
            raise NotFound(f"{id} has no value {str(value)[:80]!r}. It has: {'; '.join(words)}.")
        return keys.index(value_key(str(value)))
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InvalidRequest(f"The value for {id} must be a finite number, as in {id}:1.5.")
    return number


def set_values(
    model: Model, code: Floats, values: Mapping[str, Value]
) -> tuple[Floats, list[Notice]]:
    """Return the code with those concepts set, and a warning for each value that was limited.

    A word that is set to yes also rules out the words that never go with it.
    """
    concepts, warnings = model.concepts, []
    for name, value in values.items():
        index = _index(model, name)
        number = _as_number(model, index, value)
        code = concepts.with_value(code, index, number)
        used = concepts.values(code)[index]
        if not math.isclose(used, number, rel_tol=1e-6, abs_tol=1e-5):
            message = f"{name} was set to {used:.2f}, the end of its training range."
            warnings.append(Notice(code="outside_training_range", message=message))
    vocabulary = concepts.vocabulary
    is_set = _fixed(model, values) @ vocabulary.members
    for own, other in vocabulary.exclusions:
        if is_set[own] and code[own] == 1:
            if is_set[other] and code[other] == 1:
                ids = np.array(vocabulary.ids)[vocabulary.members[:, [own, other]].any(1)]
                raise InvalidRequest(f"{' and '.join(ids)} exclude each other.")
            code[other : other + 2] = 0, 1
    return code, warnings


def _fixed(model: Model, values: Mapping[str, Value]) -> np.ndarray:
    given = [model.concepts.ids[_index(model, name)] for name in values]
    return np.isin(model.concepts.vocabulary.ids, given)


def propagated(model: Model, before: Floats, after: Floats, values: Mapping[str, Value]) -> Floats:
    """Move the other supervised concepts to suit those values, if that helped in validation."""
    if not model.manifest.coupling:
        return after
    fixed, coupling = _fixed(model, values)[None], np.array(model.manifest.coupling)
    return model.concepts.vocabulary.propagated(before[None], after[None], fixed, coupling)[0]
