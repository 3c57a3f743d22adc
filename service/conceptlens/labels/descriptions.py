"""An expert's descriptions: the columns of a label table that become supervised concepts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..concepts import Concepts
from ..concepts.supervised import YES_NO, CategoricalConcept, NumericConcept, SupervisedConcept
from ..errors import InvalidData
from ..util.arrays import Flags, Floats
from ..util.text import counted, printable
from . import cells
from .dataset import Dataset, fold
from .measurements import numbers_in

GUESS = " (model's guess)"
"""Ends the name of a column that a model has filled."""
LEAST_TO_LEARN = 5

_UNKNOWN = ("notapplicable", "na")
_MOST_VALUES = 30
_LONGEST_VALUE = 80
_LEAST_ROWS = 10  # with fewer, a column may mirror the labels, or lack repeats, by chance


def is_unknown(cell: str) -> bool:
    return not cells.known(cell.strip()) or cells.says_unknown(cell) or fold(cell) in _UNKNOWN


def value_key(text: str) -> str:
    """Return the same key for every spelling of a value, and for every way to say yes or no."""
    number = cells.number_text(text.strip())
    with suppress(ValueError):
        return {1.0: "yes", 0.0: "no"}.get(float(number), number)
    return fold(text)


def _as_id(name: str) -> str:
    return re.sub(r"\W", "_", unicodedata.normalize("NFC", name.strip()))


def _has_several(cell: str) -> bool:
    return bool(re.search(r"\S\s*[&|]\s*\S", cell)) or cell[:1] + cell[-1:] == "[]"


def _words(cell: str) -> list[str]:
    """A prefix before a spaced hyphen, as in `not circumscribed - angular`, is a word too."""
    if cell.strip() == "[]":
        return []
    parts = (part for each in cells.split_list(cell) for part in re.split(r"&|\s[-–]\s", each))
    return [part.strip() for part in parts if part.strip()]


def _spellings(texts: Sequence[str]) -> dict[str, str]:
    """Return the commonest spelling of each value, by its key, with the commonest value first."""
    tidy = [unicodedata.normalize("NFC", " ".join(text.split())) for text in texts]
    spelling: dict[str, str] = {}
    for text, _ in Counter(tidy).most_common():
        spelling.setdefault(value_key(text), text)
    return {key: spelling[key] for key, _ in Counter(map(value_key, tidy)).most_common()}


def _refuse_free_text(name: str, values: Sequence[str], described: int) -> None:
    is_all_new = described >= _LEAST_ROWS and len(values) > max(8, described / 2)
    if len(values) > _MOST_VALUES or is_all_new or max(map(len, values)) > _LONGEST_VALUE:
        raise InvalidData(
            f"The column {name!r} looks like free text or ids: it has {len(values):,} different"
            f" values in {described:,} rows, such as {printable(max(values, key=len)[:90])!r}. A"
            f" concept needs numbers, or at most {_MOST_VALUES} short values that repeat."
        )


def _numbers(dataset: Dataset, name: str) -> Floats:
    column = ["" if is_unknown(cell) else cell.strip() for cell in dataset.column(name)]
    alone = Dataset.unlabelled(dataset.files, [], [])
    alone.columns[name] = column
    return np.array(numbers_in(alone, name, "concept"))


def _numeric(dataset: Dataset, name: str) -> NumericConcept:
    numbers = _numbers(dataset, name)
    known = np.sort(numbers[np.isfinite(numbers)])
    is_distinct = len(known) >= _LEAST_ROWS and (np.diff(known) > 0).all() and not (known % 1).any()
    if is_distinct and (np.median(np.diff(known)) == 1 or re.search(r"(^|[\W_])id$", name, re.I)):
        raise InvalidData(f"The column {name!r} looks like ids: it numbers the rows.")
    limits = {"low": known[0], "high": known[-1], "mean": known.mean(), "spread": known.std()}
    return NumericConcept(
        id=_as_id(name), source=name, column=name, shares=(0, 1, 0), error=0, **limits
    )


def _categorical(
    name: str, values: Sequence[str], word: str | None = None, excludes: Sequence[str] = ()
) -> CategoricalConcept:
    return CategoricalConcept(
        id=f"{_as_id(name)}.{_as_id(word)}" if word else _as_id(name),
        source=f"{name}: {word}" if word else name,
        column=name,
        values=tuple(values),
        shares=(1 / len(values),) * len(values),
        word=word,
        excludes=tuple(f"{_as_id(name)}.{_as_id(other)}" for other in excludes),
    )


def _one_for_each_word(name: str, known: Sequence[str]) -> list[SupervisedConcept]:
    lists = list(map(_words, known))
    spellings = _spellings([word for words in lists for word in words])
    _refuse_free_text(name, list(spellings.values()) or [""], len(known))
    holds = np.array([[key in map(value_key, words) for key in spellings] for words in lists], int)
    together, counts = holds.T @ holds, holds.sum(0)
    # Two rare words may never have met by chance.
    apart = (together == 0) & (np.outer(counts, counts) / len(known) >= 3)
    words = np.array(list(spellings.values()))
    return [
        _categorical(name, YES_NO, str(word), words[others].tolist())
        for word, others in zip(words, apart, strict=True)
    ]


def _concepts_of(dataset: Dataset, name: str) -> list[SupervisedConcept]:
    known = [cell.strip() for cell in dataset.column(name) if not is_unknown(cell)]
    if name.endswith(GUESS):
        raise InvalidData(f"The column {name!r} holds a model's guesses, and no descriptions.")
    spellings = _spellings(known)
    if len(spellings) < 2:
        says = f"says {known[0]!r} wherever it is filled" if known else "is empty"
        raise InvalidData(f"The column {name!r} {says}, so nothing can be learned from it.")
    if spellings.keys() == set(YES_NO):
        return [_categorical(name, YES_NO)]
    numbers = sum(bool(re.fullmatch(r"[-+−]?[\d.,]+(e[-+]?\d+)?", each, re.I)) for each in known)
    if numbers == len(known) or (numbers > 0.8 * len(known) and len(spellings) > 12):
        return [_numeric(dataset, name)]
    if any(map(_has_several, known)):
        return _one_for_each_word(name, known)
    _refuse_free_text(name, list(spellings.values()), len(known))
    return [_categorical(name, list(spellings.values()))]


def _refuse_the_label(dataset: Dataset, name: str) -> None:
    """A column is the label under another name if each of the two follows from the other."""
    keys = np.array(["" if is_unknown(cell) else value_key(cell) for cell in dataset.column(name)])
    singly = list(dataset.targets.T) if dataset.task == "multilabel" else []
    for targets in (dataset.targets, *singly):
        targets = targets.reshape(len(keys), -1)
        rows = (keys != "") & np.isfinite(targets).all(1)
        labels = [each.tobytes() for each in targets[rows]]
        pairs = {*zip(keys[rows], labels, strict=True)}
        mirrors = len(pairs) == len(set(keys[rows])) == len(set(labels)) > 1
        if (mirrors and rows.sum() >= _LEAST_ROWS) or name in dataset.source.columns["labels"]:
            raise InvalidData(
                f"The column {name!r} is the label under another name: each follows from the"
                " other. As a concept, it would explain the label by itself."
            )


def concepts_from(dataset: Dataset, columns: Sequence[str]) -> list[SupervisedConcept]:
    """Return the concepts that those columns hold. Training fills in their statistics."""
    concepts = []
    for given in columns:
        dataset.column(given)
        name = next(header for header in dataset.columns if fold(header) == fold(given))
        _refuse_the_label(dataset, name)
        concepts += _concepts_of(dataset, name)
    ids = Counter(concept.id for concept in concepts)
    if clash := [id for id, count in ids.items() if count > 1 or re.fullmatch(r"c\d+", id)]:
        raise InvalidData(
            f"The id {clash[0]!r} would stand for two concepts. Give a column once, or rename it."
        )
    return concepts


def _choices(dataset: Dataset, concept: CategoricalConcept, name: str) -> tuple[Floats, set[str]]:
    """Return a one-hot row for each image, or NaN, and the values that the concept lacks."""
    keys = list(map(value_key, concept.values))
    rows = np.full((len(dataset.files), len(keys)), np.nan)
    foreign = set()
    for row, cell in enumerate(dataset.column(name)):
        if is_unknown(cell):
            continue
        key = value_key(cell)
        if concept.word and name == concept.column:
            key = "yes" if value_key(concept.word) in map(value_key, _words(cell)) else "no"
        if key in keys:
            rows[row] = np.equal(keys, key)
        else:
            foreign.add(cell.strip())
    return rows, foreign


def columns_for(concept: SupervisedConcept) -> list[str]:
    """Return the columns that may describe it. A case store's verdicts go by its id."""
    return list(dict.fromkeys([concept.column, concept.id]))


def read_descriptions(dataset: Dataset, concepts: Concepts) -> tuple[Floats, list[str]]:
    """Return people's values as codes, with NaN for what is unknown, and notes."""
    codes = np.full((len(dataset.files), concepts.width), np.nan, np.float32)
    present, notes = set(map(fold, dataset.columns)), []
    for concept, own in zip(concepts.vocabulary.concepts, concepts.vocabulary.columns, strict=True):
        name = next((each for each in columns_for(concept) if fold(each) in present), None)
        if name and isinstance(concept, CategoricalConcept):
            codes[:, own], foreign = _choices(dataset, concept, name)
            if foreign:
                values = printable(", ".join(sorted(foreign)[:5]))
                notes.append(
                    f"The model's {name} lacks these values, so they are left out: {values}."
                )
        elif name:
            codes[:, own.start] = _numbers(dataset, name)
    return codes, notes


def swayed(dataset: Dataset) -> Flags:
    """Return for each image whether a model's guesses stood beside it when it was described.

    People tend to accept a guess, so such a description can't judge the model.
    """
    guesses = [own for name, own in dataset.columns.items() if fold(name).endswith(fold(GUESS))]
    return np.array([any(own[row] for own in guesses) for row in range(len(dataset.files))], bool)


def fair_descriptions(dataset: Dataset, concepts: Concepts) -> tuple[Floats, list[str]]:
    """Like `read_descriptions`, without those that a model's guesses may have swayed."""
    codes, notes = read_descriptions(dataset, concepts)
    if count := int((swayed(dataset) & np.isfinite(codes).any(1)).sum()):
        notes.append(
            f"Described beside a model's guesses, and so in no figure of agreement:"
            f" {counted(count, 'image')}."
        )
    return np.where(swayed(dataset)[:, None], np.nan, codes), notes


def in_words(concepts: Concepts, descriptions: Floats) -> list[str]:
    """Return a line for each concept that says what was made of its column, with counts."""
    lines, rare = [], []
    for concept, own in zip(concepts.vocabulary.concepts, concepts.vocabulary.columns, strict=True):
        known = descriptions[np.isfinite(descriptions[:, own.start]), own]
        what = f"a number from {known.min():g} to {known.max():g}"
        if isinstance(concept, CategoricalConcept):
            counts = list(zip(concept.values, known.sum(0).astype(int), strict=True))
            what = ", ".join(f"{value} {count:,}" for value, count in counts)
            rare += [
                f"{concept.id}: {e} ({count})" for e, count in counts if count < LEAST_TO_LEARN
            ]
        lines.append(f"Concept {concept.id}, in {counted(len(known), 'image')}: {what}.")
    if rare:
        lines.append(f"Too rare to learn, though a person can set them: {'; '.join(rare)}.")
    return list(map(printable, lines))
