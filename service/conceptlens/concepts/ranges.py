"""What-ifs for concepts that each have a range of activations."""

import numpy as np

from ..util.arrays import Floats


def nearest_in_ranges(
    code: Floats, low: Floats, high: Floats, directions: Floats, needed: Floats
) -> Floats | None:
    """The least L1 change with `directions @ change >= needed`, or None if there is none.

    A concept either stays as it is or ends inside its range. `directions` is (demands, concepts).
    """
    from scipy.optimize import Bounds, LinearConstraint, milp  # slow to import

    # The unknowns are each concept's rise, then its fall: zero, or between these bounds.
    least = np.concatenate([low - code, code - high]).clip(0)
    most = np.concatenate([high - code, code - low]).clip(0)
    solution = milp(
        np.ones(len(least)),
        constraints=LinearConstraint(np.hstack([directions, -directions]), needed),
        integrality=np.where(least > 0, 2, 0),  # 2 is "semi-continuous"
        bounds=Bounds(least, most),
    )
    if not solution.success:
        return None
    rise, fall = np.split(solution.x, 2)
    moved = np.abs(rise - fall) > 1e-6
    changed = (code + rise - fall).clip(low, high)
    return np.where(moved, changed, code).astype(np.float32)
