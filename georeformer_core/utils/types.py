"""NumPy array aliases. The shape and the unit of an array are documented where it is used."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Pixels = NDArray[Any]  # (height, width, 3) RGB in 0..255: uint8, or float32 once resampled
