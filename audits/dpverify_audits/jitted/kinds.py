"""Recognise compiled code, without loading Numba to do so."""

import sys
from functools import partial
from typing import Any

from dpverify_audits.mechanisms import LearnerPlays, unwrapped


def is_jitted(code: Any) -> bool:
    """Whether it is an `njit` function or a `jitclass`, perhaps with some arguments fixed."""
    target = unwrapped(code.cls if isinstance(code, LearnerPlays) else code)
    target = target.func if isinstance(target, partial) else target
    if "numba" not in sys.modules:
        return False
    from numba.core.registry import CPUDispatcher

    if isinstance(target, CPUDispatcher):
        return not target.targetoptions.get("forceobj")
    return isinstance(target, type) and "class_type" in vars(target)
