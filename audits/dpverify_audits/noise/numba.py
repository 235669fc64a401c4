"""The generators of Numba's compiled code, of which each thread has its own.

They are seeded and watched, but their draws cannot be intercepted.
"""

import random
import sys
from typing import Any

import numpy as np

from dpverify_audits.interfaces import NoiseBackend


def _generators() -> tuple[Any, list[int]]:
    """Numba's helpers, and this thread's stand-ins for `np.random` and for `random`."""
    helpers = sys.modules["numba"]._helperlib
    return helpers, [helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr()]


def _seed(words: Any) -> None:
    """With a further word each, since equal keys would repeat the draws of the real ones."""
    helpers, pointers = _generators()
    for index, pointer in enumerate(pointers):
        helpers.rnd_seed(pointer, np.append(words, index + 1).astype(np.uint32).tobytes())


def _get_state() -> Any:
    helpers, pointers = _generators()
    return [helpers.rnd_get_state(pointer) for pointer in pointers]


def _set_state(states: Any) -> None:
    helpers, pointers = _generators()
    for pointer, state in zip(pointers, states, strict=True):
        helpers.rnd_set_state(pointer, state)


def copy_global_generators() -> None:
    """Give compiled code on this thread the draws that Python code would get next."""
    numpy, python = np.random.get_state(legacy=False), random.getstate()[1]  # noqa: NPY002
    if numpy["bit_generator"] == "MT19937":
        ours = numpy["state"]["pos"], numpy["state"]["key"].tolist()
        _set_state([ours, (python[-1], list(python[:-1]))])


BACKEND = NoiseBackend("numba", _seed, _get_state, _set_state)
