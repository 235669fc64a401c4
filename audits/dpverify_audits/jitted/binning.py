"""A search that is several times quicker than NumPy's, for when Numba is loaded in any case."""

import numba
import numpy as np

from dpverify_audits.arrays import Floats, Ints

_TOGETHER = 256


def _search(padded: Floats, values: Floats, places: Ints) -> None:
    """Many values descend the tree together, so that no step waits on a branch or on another."""
    for first in range(0, len(values), _TOGETHER):
        some, found = values[first : first + _TOGETHER], places[first:]
        step = len(padded) // 2
        while step:
            for i in range(len(some)):
                found[i] += 0 if padded[np.uint64(found[i] + step - 1)] >= some[i] else step
            step //= 2


_compiled = numba.njit(_search, nogil=True)


def searchsorted(edges: Floats, values: Floats) -> Ints:
    """As NumPy's, for edges that are not NaN."""
    padded = np.full(1 << len(edges).bit_length(), np.inf)
    padded[: len(edges)] = edges
    places = np.zeros(np.size(values), np.int64)
    _compiled(padded, np.require(values, float, ["C", "W"]).ravel(), places)
    return np.minimum(places, len(edges), out=places).reshape(np.shape(values))
