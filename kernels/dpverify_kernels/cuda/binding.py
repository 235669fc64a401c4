"""Turn a CPU kernel into a CUDA device function with the same bytecode.

numba-cuda can call a CPU kernel itself, but would read its `fastmath={"contract"}` as full
fast math, would not inline it, and offers no way to swap a callee. Its simulator cannot.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import cuda

from dpverify_kernels import simd
from dpverify_kernels.cuda import draws
from dpverify_kernels.jit import flat
from dpverify_kernels.random import bits, noise, norms

SIMULATED = bool(cuda.config.ENABLE_CUDASIM)
_TWINS: dict[Any, Any] = {
    noise.laplace: draws.laplace,
    noise.gaussian: draws.gaussian,
    norms.l2_norm: norms.lone_l2_norm,
    norms.max_norm: norms.lone_max_norm,
    simd.transpose: draws.transpose,
}


def device_function(function: Callable[..., Any]) -> Any:
    """Inlining everything makes the shapes constants, so that small arrays become registers."""
    if SIMULATED:  # which runs it as Python, where NumPy warns whenever a word wraps round
        return np.errstate(all="ignore")(function)
    return cuda.jit(device=True, forceinline=True)(function)


@cache
def on_device(part: Any) -> Any:
    """The device function for a kernel or helper, calling those of its callees."""
    if part is bits.take:
        raise TypeError("a GPU thread has no bank of generators: add a twin to cuda/draws.py")
    function = _TWINS.get(part, part).py_func
    names = function.__code__.co_names
    scope = _rebound(function.__globals__, names)
    return device_function(FunctionType(function.__code__, scope, None, function.__defaults__))


def _rebound(scope: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """A copy of a module's globals, in which `names` mean what they do on the device."""
    copy = dict(scope)
    for name in scope.keys() & names:
        value = scope[name]
        if numba.extending.is_jitted(value):
            copy[name] = on_device(value)
        elif value is flat and SIMULATED:
            copy[name] = np.ravel
        elif isinstance(value, ModuleType) and value.__name__.startswith("dpverify_kernels."):
            copy[name] = ModuleType(value.__name__)
            vars(copy[name]).update(_rebound(vars(value), names))
    return copy
