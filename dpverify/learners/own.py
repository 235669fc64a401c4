"""Users' kernels as learners and aggregators, which then run as the built-ins do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numba.core.errors import NumbaError

from dpverify.inputs.code import reference_to
from dpverify.learners import domains
from dpverify.learners.aggregators import aggregate
from dpverify.learners.aggregators.base import LAWS, Aggregator, NoisePlan, Paying
from dpverify.learners.algorithm import Algorithm, Calibration, Spec
from dpverify.learners.bandits import noisy_channel
from dpverify.options import rules
from dpverify_audits.errors import InputError
from dpverify_audits.interfaces import Law
from dpverify_audits.jitted.calls import numba_cause
from dpverify_kernels import adapters

Size: TypeAlias = float | Callable[[int, int], float]  # or a function of the rounds and the dim
_REHEARSED_CELLS, _LANES, _MOST_CELLS = 1 << 17, 3, 1 << 24


class _Kernel:
    """It goes by its function's name, and `py_func` is what a checkpoint belongs to."""

    def __init__(self, *functions: Callable[..., Any]) -> None:
        for each in functions:
            rules.require(hasattr(each, "__code__"), "a kernel", "be a function", each)
        self.kernels = tuple(map(adapters.users_kernel, functions))
        self.py_func = [each.py_func for each in self.kernels]
        self.name = self.summary = reference_to(self.py_func[0])
        self.__module__ = self.py_func[0].__module__

    @property
    def _guarded(self) -> list[Any]:
        return [adapters.guarded(each, InputError) for each in self.kernels]

    def _size(self, name: str, size: Size, rounds: int, dim: int) -> Any:
        try:
            return size(rounds, dim) if callable(size) else size
        except Exception as error:
            raise InputError(
                f"the {name} of {self.name} must be a number, or a function of (rounds, dim); "
                f"calling it raised {error!r}"
            ) from None

    def _rows(self, name: str, size: Size, rounds: int, dim: int, width: int = 1) -> int:
        found = self._size(name, size, rounds, dim)
        return rules.whole(f"the {name} of {self.name}", found, 0, _MOST_CELLS // width)


@lru_cache(maxsize=32)
def _checked(kernel: Any) -> Any:
    return adapters.users_kernel(kernel, checked=True)


@contextmanager
def _rehearsal(name: str) -> Iterator[None]:
    """The real loop checks no index and cannot say what was raised, so a short run comes first."""
    try:
        yield
    except InputError:
        raise
    except NumbaError as error:
        raise InputError(f"Numba cannot compile {name}; fix it:\n{numba_cause(error)}") from None
    except Exception as error:
        raise InputError(
            f"{name} raised {error!r} in a trial run; check its parameters, its indices, and the "
            "memory that it asks for"
        ) from None


def _rehearsed(rounds: int, dim: int) -> range:
    return range(min(rounds, max(2, _REHEARSED_CELLS // dim)))


@lru_cache(maxsize=256)
def _rehearse_learner(
    name: str, kernels: tuple[Any, ...], geometry: str, rate: float, sizes: tuple[int, ...]
) -> None:
    (rounds, dim, rows, coins), rng = sizes, np.random.default_rng(0)
    predict, *update = map(_checked, kernels)
    memory, plays = (
        np.zeros((rows, _LANES)),
        np.full((len(_rehearsed(rounds, dim)), dim, _LANES), np.nan),
    )
    with _rehearsal(name):
        for t, play in enumerate(plays):
            given = rng.random((coins, _LANES)) if update else rng.normal(0, 1 + t, play.shape)
            predict(t, given, rate, memory, play)
            for learn in update:
                learn(t, rng.random(_LANES), rate, memory, play.copy())
    if not domains.find(geometry, dim).holds(plays.transpose(0, 2, 1).reshape(-1, dim)).all():
        raise InputError(
            f"in a trial run, {name} played outside the {geometry}; write every cell of `play`, "
            "or name another geometry"
        )


@lru_cache(maxsize=256)
def _rehearse_aggregator(
    name: str, kernel: Any, rounds: int, dim: int, draws: int, rows: int
) -> None:
    mix, rng, memory = _checked(kernel), np.random.default_rng(0), np.zeros((rows, dim, _LANES))
    with _rehearsal(name):
        for t in _rehearsed(rounds, dim):
            out = np.full((dim, _LANES), np.nan)
            mix(t, rng.normal(size=(draws, dim, _LANES)), memory, out)
            if not np.isfinite(out).all():
                raise InputError(f"in a trial run, {name} left no number in some cell of `out`")


class OwnLearner(_Kernel, Algorithm):
    """Its kernels are given only noisy values, so it is as private as those are."""

    private_channel = secure = True

    def __init__(
        self, functions: list[Callable[..., Any]], geometry: str, rate: Size | None, memory: Size,
        coins: Size = 0,
    ) -> None:  # fmt: skip
        super().__init__(*functions)
        self._geometry, self._rate, self._memory, self._coins = geometry, rate, memory, coins
        self.options = (
            "aggregator" if len(functions) == 1 else "batch",
            "noise",
            "restarts",
            "eta",
        )

    def calibrate(self, spec: Spec) -> Calibration:
        domain, sizes = domains.find(self._geometry, spec.dim), (spec.rounds, spec.dim)
        rate = domain.rate(spec.rounds) if self._rate is None else self._rate
        rate = rules.positive(f"the rate of {self.name}", self._size("rate", rate, *sizes))
        memory = self._rows("memory", self._memory, *sizes)
        coins = self._rows("coins", self._coins, *sizes)
        _rehearse_learner(self.name, self.kernels, self._geometry, rate, (*sizes, memory, coins))
        if len(self.kernels) == 1:
            plan = aggregate(
                spec.aggregator, spec.noise, spec.rounds, domain.losses, spec.epsilon, spec.delta,
                domain.noise_bound, secure=spec.secure,
            )  # fmt: skip
            stage = adapters.leader_stage(*self._guarded)
            return Calibration(domain, plan, stage, (rate,), None, spec.dim, memory, spec.dim)
        channel = noisy_channel(spec, domain, 1.0 if domain.weights else 2.0)
        predict, learn = adapters.bandit_stages(*self._guarded)
        return Calibration(
            domain, channel.noise, predict, (rate,), None, 1, memory, 1 + spec.dim, coins,
            hold=channel.hold, forward=channel.forward, learn=learn,
        )  # fmt: skip


class OwnAggregator(_Kernel, Aggregator):
    """Its privacy rests on the `uses` that it declares, which is what an audit tests."""

    is_own = True

    def __init__(
        self, function: Callable[..., Any], uses: Size, draws: Size, memory: Size, law: Law | None
    ) -> None:
        super().__init__(function)
        self._uses, self._draws, self._memory = uses, draws, memory
        self.laws = (law,) if law else tuple(LAWS)

    def calibrate(self, sums: int, law: Law, paying: Paying) -> NoisePlan:
        sizes = sums + 1, paying(1).width
        uses = rules.positive(f"the uses of {self.name}", self._size("uses", self._uses, *sizes))
        draws = self._rows("draws", self._draws, *sizes, sizes[1])
        memory = self._rows("memory", self._memory, *sizes, sizes[1])
        _rehearse_aggregator(self.name, *self.kernels, *sizes, draws, memory)
        kernel = adapters.aggregator(*self._guarded)
        return replace(paying(uses), kernel=kernel, registers=1 + draws + memory, extra=(draws,))
