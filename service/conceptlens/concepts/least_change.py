"""Finds the least change of concepts that moves some logits far enough."""

import numpy as np

from ..util.arrays import Floats
from .collection import Concepts
from .domains import Choices

_LEAST_MOVE = 1e-6
_LIKELIER = 0.05  # of equally few changes, those to more probable values win
_BINARY, _SEMI_CONTINUOUS = 1, 2  # SciPy's kinds of unknown


def least_change(
    concepts: Concepts, code: Floats, directions: Floats, needed: Floats
) -> Floats | None:
    """Return the nearest code with `directions @ (new - code) >= needed`, if there is one.

    A number either stays as it is or ends inside its range, and costs as much as it moves. A choice
    that changes costs 1, and only a used one may be taken. `directions` is (demands, columns).
    """
    from scipy.optimize import Bounds, LinearConstraint, milp  # slow to import

    # Each unknown is a move: its change of the code, its concept, its kind, and its bounds.
    moves = []
    unit = np.eye(concepts.width)
    for index, (domain, own) in enumerate(zip(concepts.domains, concepts.columns, strict=True)):
        if isinstance(domain, Choices):
            now = code * unit[own].any(0)
            others = [each for each in domain.sweep() if each != domain.read(code[own].tolist())]
            for column in own.start + np.array(others, int):
                cost = 1 - _LIKELIER * code[column]
                moves.append((unit[column] - now, index, _BINARY, 0.0, 1.0, cost))
            continue
        low, high = domain.low - code[own.start], domain.high - code[own.start]
        for sign, least, most in ((1, low, high), (-1, -high, -low)):
            kind = _SEMI_CONTINUOUS if least > 0 else 0
            bounds = max(least, 0), max(most, 0)
            moves.append((sign * unit[own.start], -1, kind, *bounds, 1 / domain.step))
    if not moves:
        return code if (needed <= 0).all() else None
    changes, owners, kinds, lower, upper, costs = map(np.array, zip(*moves, strict=True))
    one_choice_each = LinearConstraint(owners == np.arange(len(concepts))[:, None], ub=1)
    constraints = [LinearConstraint(directions @ changes.T, needed), one_choice_each]
    for pair in map(list, concepts.vocabulary.exclusions):  # a word's only move is to flip
        flips = np.sign(changes[:, pair]).sum(1)
        constraints.append(LinearConstraint(flips, ub=1 - (code[pair] > 0.5).sum()))
    solution = milp(
        costs,
        constraints=constraints,
        integrality=kinds,
        bounds=Bounds(lower, upper),
    )
    if not solution.success:
        return None
    change = np.where(kinds == _BINARY, solution.x.round(), solution.x) @ changes
    nearest = code.astype(np.float32)
    for index, value in enumerate(concepts.values(code + change)):
        if np.abs(change[concepts.columns[index]]).max() > _LEAST_MOVE:
            nearest = concepts.with_value(nearest, index, value)
    return nearest
