"""Where a parts model's pictures change, on layouts that are drawn by hand."""

import pytest
import torch
import torch.nn.functional as F

from conceptlens_training.methods.parts.model import Parts, to_activation
from conceptlens_training.methods.parts.pictures.planner import Planner

SPOT, MOULD, BLADE, TABLE = range(4)
GRID = 12


def leaves(sign, count=30):
    """A blade of 6 x 6 cells on a table, with 2 x 2 cells of the sign somewhere on it."""
    cells = torch.full((count, GRID, GRID), TABLE)
    cells[:, 3:9, 3:9] = BLADE
    for number, image in enumerate(cells):
        row, column = 3 + number % 5, 3 + number // 5 % 5
        image[row : row + 2, column : column + 2] = sign
    return F.one_hot(cells, 4).permute(0, 3, 1, 2).float()


def planned(layout, spot_cells, substitute=False):
    """The layout with that many cells of spots."""
    model = Parts(channels=4, embedding=8, prototypes=4, labels=2)
    model.head.allowed[:] = torch.eye(2, 4)
    planner = Planner(model, GRID, substitute)
    labels = torch.eye(2).repeat_interleave(30, 0)
    planner.fit([leaves(SPOT), leaves(MOULD)], labels, retired=torch.zeros(4))
    code = to_activation(layout[:, :2].mean((2, 3)))
    code[:, SPOT] = to_activation(torch.tensor(spot_cells / GRID**2))
    return planner(layout, layout[:, :2], code, planner.scatter)


def test_a_concept_grows_by_what_is_asked_and_keeps_what_it_had():
    healthy = leaves(BLADE, count=1)
    some, more = planned(healthy, 5.5), planned(healthy, 20)
    assert [some[0, SPOT].sum(), more[0, SPOT].sum()] == pytest.approx([5.5, 20], abs=0.01)
    assert (more[0, SPOT] >= some[0, SPOT] - 1e-3).all()
    assert torch.allclose(more.sum(1), torch.ones(1))


def test_nothing_is_put_on_the_table():
    healthy = leaves(BLADE, count=1)
    assert torch.equal(planned(healthy, 100)[0, TABLE], healthy[0, TABLE])


@pytest.mark.parametrize(("substitute", "instead"), [(False, BLADE), (True, MOULD)])
def test_a_removed_concept_becomes_plain_tissue_or_another_concept(substitute, instead):
    healed = planned(leaves(SPOT)[12:13], 0, substitute)
    assert torch.equal(healed.argmax(1), leaves(instead)[12:13].argmax(1))


def test_a_concept_at_the_tip_of_a_leaf_heals_to_blade_and_not_to_table():
    leaf = leaves(BLADE, count=1)
    leaf[0, :, 1, 1] = F.one_hot(torch.tensor(SPOT), 4)
    assert planned(leaf, 0)[0, :, 1, 1].argmax() == BLADE
