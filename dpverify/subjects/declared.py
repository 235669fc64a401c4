"""Run a user's learner, and read what it declares: `decision_set` and `regret_bound`."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

from numpy.random import Generator, SeedSequence

from dpverify.options import rules
from dpverify.options.geometry import Geometry
from dpverify_audits.errors import InputError
from dpverify_audits.mechanisms import LearnerPlays
from dpverify_audits.runtime import runner

Result = TypeVar("Result")


def blame(who: str, error: BaseException) -> NoReturn:
    frames = runner.users_traceback(error)
    raise InputError(f"{who} raised an exception; fix it and run again:\n{frames}")


def guarded(work: Callable[[Generator], Result], seed: SeedSequence, who: str) -> Result:
    """Do work that calls users' code. Their exception becomes an InputError with its traceback."""
    result: Result = runner.once(work, seed, partial(blame, who))
    return result


def _sets_it_itself(cls: type) -> bool:
    """Whether instances, and not their class, say what the decision set is."""
    methods = [each for base in cls.__mro__ for each in vars(base).values()]
    names = {
        name for each in filter(inspect.isfunction, methods) for name in each.__code__.co_names
    }
    return "decision_set" in names or isinstance(getattr(cls, "decision_set", None), property)


def decision_set(code: LearnerPlays, rounds: int, dim: int) -> str | Geometry | None:
    """It is needed before any run. A learner is built to see it, unless its class settles it."""
    holder = inspect.unwrap(code.cls)
    if not inspect.isclass(holder) or _sets_it_itself(holder):
        who = f"building the learner, with rounds={rounds} and dim={dim},"
        holder = guarded(partial(code.start, rounds, dim), SeedSequence(0), who)
    found = getattr(holder, "decision_set", None)
    holds = found is None or isinstance(found, str | Geometry)
    rules.require(holds, "decision_set", 'be a name, such as "ball", or a Geometry', found)
    return found


def final_bound(learner: Any) -> float | None:
    """That of a learner which has finished its run."""
    if not hasattr(type(learner), "regret_bound") and not hasattr(learner, "regret_bound"):
        return None
    return guarded(lambda rng: regret_bound(learner), SeedSequence(0), "the learner")


def regret_bound(learner: Any) -> float | None:
    """A number, or a method without arguments that returns one."""
    found = getattr(learner, "regret_bound", None)
    found = found() if callable(found) else found
    holds = found is None or (rules.is_number(found) and found > -math.inf)
    rules.require(holds, "a learner's regret_bound", "be a number, or None", found)
    return None if found is None or found == math.inf else float(found)
