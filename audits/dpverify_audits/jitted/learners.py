"""Play a `jitclass` learner's rounds, and its trials, in compiled loops."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload

from dpverify_audits.arrays import Floats, Ints
from dpverify_audits.errors import InputError
from dpverify_audits.jitted.calls import Callee
from dpverify_audits.jitted.cells import borrowed, restore
from dpverify_audits.jitted.functions import JittedFunction
from dpverify_audits.jitted.inputs import Form
from dpverify_audits.jitted.threads import (
    BEATS,
    STOP,
    call_loop,
    own_heap,
    own_signals,
    run_apart,
    seeded,
)
from dpverify_audits.mechanisms import LearnerPlays
from dpverify_audits.runtime.guards import WATCHDOG
from dpverify_audits.runtime.runner import hang_limit

_SPAN = 1024
_MISFIT = "predict() must return dim numbers, or an arm from 0 to dim - 1"


def _store(prediction: Any, plays: Floats, t: int, bandit: bool) -> bool:
    raise TypeError("only compiled code can call this")


def _store_by_type(prediction: Any, plays: Any, t: Any, bandit: Any) -> Any:
    """As `LearnerPlays.store`, which says whether the prediction was one."""
    is_whole = isinstance(prediction, types.Integer)

    def number(prediction: Any, plays: Floats, t: int, bandit: bool) -> bool:
        dim = plays.shape[1]
        if is_whole and (bandit or dim > 1):
            for i in range(dim):
                plays[t, i] = i == prediction
            return bool(0 <= prediction < dim)
        plays[t, 0] = prediction
        return bool(dim == 1)

    def array(prediction: Any, plays: Floats, t: int, bandit: bool) -> bool:
        if prediction.size != plays.shape[1]:
            return False
        for i, value in enumerate(prediction.flat):
            plays[t, i] = value
        return True

    def items(prediction: Any, plays: Floats, t: int, bandit: bool) -> bool:
        if len(prediction) != plays.shape[1]:
            return False
        for i, value in enumerate(prediction):
            plays[t, i] = value
        return True

    if isinstance(prediction, types.Array):
        return array
    if isinstance(prediction, types.Number | types.Boolean):
        return number
    is_row = isinstance(prediction, types.List | types.ListType | types.UniTuple)
    return items if is_row else lambda prediction, plays, t, bandit: False


overload(_store, strict=False, jit_options={"forceinline": True})(_store_by_type)


@cache
def _rounds(bandit: bool) -> Any:
    def play(signals: Ints, learner: Any, losses: Floats, plays: Floats) -> None:
        plays = borrowed(plays)
        for t in range(len(losses)):
            if not _store(learner.predict(), plays, t, bandit):
                raise InputError(_MISFIT)
            if bandit:
                suffered = 0.0
                for i in range(plays.shape[1]):
                    suffered += plays[t, i] * losses[t, i]
                learner.update(suffered)
            else:
                learner.update(losses[t])
            signals[BEATS] += 1
            if signals[STOP]:
                raise RuntimeError

    return numba.njit(play)


def play_built(learner: Any, losses: Floats, bandit: bool) -> Floats:
    """Play a learner that Python has built, in spans between which a hang would be noticed."""
    plays = np.empty(losses.shape)
    for start in range(0, len(losses), _SPAN):
        span = slice(start, start + _SPAN)
        _rounds(bandit)(own_signals(), learner, np.ascontiguousarray(losses[span]), plays[span])
        WATCHDOG.calls += 1
    return plays


@lru_cache(maxsize=32)
def _loops(build: Any, bandit: bool) -> tuple[Any, Any]:
    """One run, which returns its plays; and many, which return the last learner."""
    rounds = _rounds(bandit)

    def one(losses: Floats, signals: Ints, arguments: Any) -> Floats:
        plays = np.empty(losses.shape)
        rounds(signals, build(*arguments), losses, plays)
        return plays

    def many(signals: Ints, arguments: Any, losses: Floats, plays: Floats) -> Any:
        own, trial = np.empty_like(losses), 0  # the learner may write to the rows it is given
        while True:
            restore(own, losses)
            learner = build(*arguments)
            rounds(signals, learner, own, plays[trial])
            trial += 1
            if trial == len(plays):
                return learner

    return numba.njit(one), numba.njit(many, nogil=True)


class JittedPlays(LearnerPlays):
    """A `jitclass`, or an `njit` function that builds one."""

    def __init__(self, cls: Any, epsilon: float, delta: float = 0.0, bandit: bool = False) -> None:
        self.callee = cls if isinstance(cls, Callee) else Callee(cls)
        self.source = LearnerPlays(self.callee.source, epsilon, delta, bandit)
        vars(self).update(vars(self.source), cls=self.callee.code)
        self.is_compiled, self.is_reentrant = True, self.callee.is_reentrant

    def __reduce__(self) -> tuple[Any, ...]:
        return JittedPlays, (self.callee, self.epsilon, self.delta, self.bandit)

    def arguments(self, losses: Floats, rng: Any) -> tuple[Any, ...]:
        return self.callee.arguments(**self.settings(len(losses), losses.shape[1], rng))

    def runs(
        self, losses: Floats, seed: np.random.SeedSequence, plays: Floats,
        failed: Callable[[BaseException], Any],
    ) -> Any:  # fmt: skip
        loop, table = (
            _loops(self.callee.target, self.bandit)[1],
            np.require(losses, float, ["C", "W"]),
        )
        given = self.arguments(table, np.random.default_rng(0)), table, plays
        self.callee.compiled(loop, (own_signals(), *given), "these losses")

        def work() -> Any:
            arguments = self.arguments(table, seeded(seed, self.is_reentrant))
            try:
                with own_heap():
                    return call_loop(loop, arguments, table, plays)
            except InputError:
                raise
            except Exception as error:
                return failed(error)

        return run_apart(work, hang_limit(None), self.is_reentrant)


class JittedLearner(JittedFunction):
    """Such a learner as a mechanism, from losses to plays."""

    def __init__(self, plays: JittedPlays, example: Floats, forms: Sequence[Form]) -> None:
        self._plays = plays
        super().__init__(plays.callee, example, forms)

    def __reduce__(self) -> tuple[Any, ...]:
        return JittedLearner, (self._plays, self._example, [self._form])

    @property
    def source(self) -> LearnerPlays:
        return self._plays.source

    def _written(self) -> Any:
        return self._plays.source

    def _target(self) -> Any:
        return _loops(self._callee.target, self._plays.bandit)[0]

    def _around(self, data: Floats, rng: Any, size: int | None) -> tuple[Any, Any]:
        return (), (own_signals(), self._plays.arguments(data, rng))
