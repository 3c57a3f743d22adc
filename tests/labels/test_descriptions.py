"""What the columns of a label table become, and which are refused."""

import csv

import numpy as np
import pytest

from conceptlens.concepts import Concepts
from conceptlens.errors import InvalidData
from conceptlens.labels import Columns, read_dataset
from conceptlens.labels.descriptions import concepts_from, in_words, read_descriptions


@pytest.fixture
def read(tmp_path):
    """Gives the concepts of a column named Some trait, and people's values, for 24 images."""

    def read_column(cells, name="Some trait"):
        rows = [[f"{n}.png", "ab"[n // 12], cells[n % len(cells)]] for n in range(24)]
        for row in rows:
            (tmp_path / row[0]).touch()
        with (tmp_path / "labels.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["file", "label", "Some trait"], *rows])
        dataset = read_dataset(tmp_path / "labels.csv", Columns(), not_labels=["Some trait"])
        concepts = Concepts(concepts_from(dataset, [name]))
        return concepts, read_descriptions(dataset, concepts)[0]

    return read_column


@pytest.mark.parametrize("cells", [["yes", "no"], ["TRUE", "false"], ["1", "0"], ["1.0", "No"]])
def test_every_way_to_say_yes_and_no_is_one_concept(read, cells):
    (concept,), values = read(cells)
    assert (concept.id, concept.values) == ("Some_trait", ("yes", "no"))
    assert values[:2].tolist() == [[1, 0], [0, 1]]


def test_spellings_are_one_value_and_blanks_are_unknown(read):
    concepts, values = read(["oval", "Oval", "oval ", "OVAL", "round", "", "n/a", "Not applicable"])
    assert concepts[0].values == ("oval", "round")
    assert values[:4, 0].all() and np.isnan(values[5:8]).all()
    first, rare = in_words(concepts, values)
    assert first == "Concept Some_trait, in 15 images: oval 12, round 3." and "round (3)" in rare


@pytest.mark.parametrize(
    "both", ["angular&indistinct", "angular | indistinct", "['angular', 'indistinct']"]
)
def test_several_words_in_a_cell_are_a_concept_each(read, both):
    concepts, values = read([both, "angular", "smooth", "smooth"])
    assert set(concepts.ids) == {f"Some_trait.{e}" for e in ("angular", "indistinct", "smooth")}
    said = {id for id, value in zip(concepts.ids, values[0, ::2], strict=True) if value}
    assert said == {"Some_trait.angular", "Some_trait.indistinct"}


def test_a_shared_prefix_is_a_word_and_words_that_never_meet_never_both_hold(read):
    concepts, _ = read(["not clear - angular&faint", "not clear - faint", "clear", "clear"])
    assert "Some_trait.not_clear" in concepts.get("Some_trait.clear").excludes
    assert "Some_trait.angular" not in concepts.get("Some_trait.faint").excludes
    chances = np.random.default_rng(0).random((500, len(concepts), 1))
    codes = concepts.vocabulary.as_served(np.dstack([chances, 1 - chances]).reshape(500, -1))
    holds = np.array([concepts.values(code) for code in codes]) == 0
    clear = holds[:, concepts.index("Some_trait.clear")]
    assert clear.any() and (holds[clear].sum(1) == 1).all()


def test_numbers_keep_their_units(read):
    (concept,), values = read(["12,5", "7", "", "30"])
    assert (concept.type, concept.low, concept.high) == ("numeric", 7, 30)
    assert values[0, 0] == 12.5


@pytest.mark.parametrize(
    "cells, name, cause",
    [
        (["x", "y"], "Other", "no column 'Other'"),
        (["B"] * 12 + ["M"] * 12, "Some trait", "label under another name"),
        (["x", "y"], "label", "label under another name"),
        ([f"Seen by doctor {n}, no change" for n in range(24)], "Some trait", "free text or ids"),
        ([str(n + 100) for n in range(24)], "Some trait", "looks like ids"),
        (["oval", ""], "Some trait", "says 'oval' wherever"),
        ([""], "Some trait", "is empty"),
        ([f"{n}.5" for n in range(23)] + ["12 mm"], "Some trait", "'12 mm'"),
    ],
)
def test_a_column_that_cant_be_a_concept_is_refused_with_the_cause(read, cells, name, cause):
    with pytest.raises(InvalidData, match=cause):
        read(cells, name)
