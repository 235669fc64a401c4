"""Users' code that Numba has compiled. `agreement`, `gain` and `source` do not load it."""

import sys
from functools import partial
from typing import Any

from dpverify_audits.mechanisms import Function, LearnerPlays, unwrapped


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


def learner_plays(cls: Any, epsilon: float, delta: float, bandit: bool = False) -> LearnerPlays:
    if not is_jitted(cls):
        return LearnerPlays(cls, epsilon, delta, bandit)
    from dpverify_audits.jitted.learners import JittedPlays

    return JittedPlays(cls, epsilon, delta, bandit)


def compiled_function(code: Any, example: Any) -> Function:
    """A jitted mechanism in its loop, which is compiled now for this input."""
    from dpverify_audits.jitted.functions import JittedFunction
    from dpverify_audits.jitted.learners import JittedLearner

    return (JittedLearner if isinstance(code, LearnerPlays) else JittedFunction)(code, example)
