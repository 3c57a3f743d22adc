"""Names for the kinds of NumPy array that pass between modules."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]
Indexes = NDArray[np.intp]
