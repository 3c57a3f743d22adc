import numpy as np
import pytest
import torch

import conceptlens
from conceptlens.errors import InvalidData, Unsupported
from conceptlens_training.methods import open_run
from conceptlens_training.methods.icsn import loss
from conceptlens_training.methods.icsn.config import IcsnTraining
from conceptlens_training.methods.icsn.data import read_pair_table, read_pairs
from conceptlens_training.methods.icsn.model import Codebook
from conceptlens_training.methods.icsn.pairs import Pairs
from helpers import ROOT, exported, trained


def test_slot_weights_are_swapped_only_where_the_concept_is_shared():
    code = torch.arange(6.0)[:, None]
    assert loss.swap(code, torch.tensor([1, 0, torch.nan]))[:, 0].tolist() == [3, 1, 2, 0, 4, 5]


def test_the_pair_terms_favour_one_slot_for_each_value():
    shared, distinct = torch.ones(4), torch.eye(4).repeat(2, 1)
    assert loss.together(torch.eye(4)[[0] * 8], shared) == pytest.approx(0, abs=0.01)
    assert loss.together(distinct, shared) == pytest.approx(-np.log(2), abs=0.01)
    assert loss.together(distinct.repeat(1, 2) / 2, shared) > loss.together(distinct, shared) + 0.3
    assert loss.apart(distinct, 1 - shared) > 10 and loss.apart(distinct, shared) == 0


def test_the_second_softmax_has_the_papers_ceiling():
    winner = torch.eye(6)[:1]
    tops = [Codebook(6, 8).sharpen(winner, tau).max().item() for tau in (2, 0.5, 1e-6)]
    assert tops == pytest.approx([0.248, 0.596, 1], abs=1e-3)


def test_pairs_without_labels_give_a_model_of_concepts_alone(ecr, tmp_path):
    settings = {"slots": {"colour": 5, "shape": 7, "size": 3}, "continuous": 1}
    trained("icsn", ecr / "plain/pairs.csv", tmp_path / "run", steps=320, icsn=settings)
    model = conceptlens.load(exported(tmp_path / "run", tmp_path / "bundle"))
    image, info = ecr / "plain/images/00000.png", model.info()
    prediction = model.predict(image)
    assert prediction.labels == prediction.predicted == []
    assert {c.name: len(c.similarities) for c in prediction.concepts} == settings["slots"]
    assert min(each.right for each in info.metrics.slots) > 0.8
    assert (tmp_path / "bundle/codebooks.onnx").exists() and "Pairs right" in model.card()
    assert model.version in model.card() and (tmp_path / "run/exports" / model.version).is_dir()
    assert model.traverse(image).png() and model.intervene(image, {}).png()
    with pytest.raises(Unsupported):
        model.counterfactual(image, "warm")
    with pytest.raises(Unsupported):
        conceptlens.evaluate(model, ecr / "plain/labels.csv")


def test_pairs_are_drawn_from_attributes_within_each_split(ecr, tmp_path):
    table, config = ecr / "plain/labels.csv", ROOT / "configs/paper/ecr.toml"
    trained("icsn", table, tmp_path / "run", config, steps=2, batch_size=8)
    run, dataset = open_run(tmp_path / "run"), read_pairs(table, IcsnTraining(), ()).dataset
    cache = run.open_cache()
    assert run.record.concepts == ("colour", "shape", "size") and len(run.record.labels) == 3
    values = np.array([dataset.column(name) for name in run.record.concepts]).T
    pairs = Pairs.from_arrays(cache.arrays)
    first, second = pairs.images.T
    assert (pairs.shared == (values[first] == values[second])).all() and pairs.shared.any(1).all()
    assert (cache.splits[first] == cache.splits[second]).all()


@pytest.fixture
def pairs(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.png").touch()

    def read(text):
        (tmp_path / "pairs.csv").write_text(text)
        return read_pair_table(tmp_path / "pairs.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "file_a,file_b,shared\na.png,b.png,view|sex\nb.png,c.png,view\na.png,c.png,",
        "Image 1;Image 2;view;sex\na;b;1;1\nb;c;1;0\na;c;0;0",
    ],
)
def test_shared_concepts_are_a_list_or_a_column_each(pairs, text):
    table = pairs(text)
    assert (table.concepts, table.shared.tolist()) == (["sex", "view"], [[1, 1], [0, 1], [0, 0]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file_a,shared\na.png,view", "file_a and file_b"),
        ("file_a,file_b\na.png,b.png", "column named shared"),
        ("file_a,file_b,shared\na.png,d.png,view", "line 2"),
    ],
)
def test_a_bad_table_of_pairs_names_its_fault(pairs, text, cause):
    with pytest.raises(InvalidData, match=cause):
        pairs(text)
