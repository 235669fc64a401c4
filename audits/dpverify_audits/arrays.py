"""Names for the array types used throughout."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Search: TypeAlias = Callable[[Any, Any], Any]  # does what `np.searchsorted` does
