"""Finds the least change of concepts that moves some logits far enough."""

import numpy as np

from ..util.arrays import Floats
from .collection import Concepts
from .domains import Choices

_LEAST_MOVE = 1e-6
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
            now = unit[own.start + code[own].argmax()]
            others = (unit[own][int(each)] - now for each in domain.sweep())
            moves += [(change, index, _BINARY, 0.0, 1.0) for change in others if change.any()]
            continue
        low, high = domain.low - code[own.start], domain.high - code[own.start]
        for sign, least, most in ((1, low, high), (-1, -high, -low)):
            kind = _SEMI_CONTINUOUS if least > 0 else 0
            moves.append((sign * unit[own.start], -1, kind, max(least, 0), max(most, 0)))
    if not moves:
        return code if (needed <= 0).all() else None
    changes, owners, kinds, lower, upper = map(np.array, zip(*moves, strict=True))
    one_choice_each = LinearConstraint(owners == np.arange(len(concepts))[:, None], ub=1)
    solution = milp(
        np.ones(len(moves)),
        constraints=[LinearConstraint(directions @ changes.T, needed), one_choice_each],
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
