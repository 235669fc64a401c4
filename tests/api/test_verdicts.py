"""Small inputs on which a verdict can easily be wrong. Sound code fails once in a million seeds."""

# ruff: noqa: NPY002

import asyncio
import copy
import functools
import math
import os
import random
import time
from dataclasses import make_dataclass
from itertools import count

import numba
import numpy as np
import pandas as pd
import pytest

from dpverify import InputError, assert_not_refuted, audit

PURE = {"epsilon": 1, "trials": 20_000, "confidence": 1 - 1e-6, "seed": 0}
TWINS = np.random.default_rng(5), np.random.default_rng(5)


def aligned(release, a=0.0, b=1.0, **claim):
    return audit(release, a, b, method="alignment", seed=0, **(claim or {"epsilon": 1}))


ARRANGEMENTS = {
    "as drawn": lambda rows: rows,
    "sorted": lambda rows: rows[np.argsort(rows[:, 0] + rows[:, 1])],
    "shuffled": lambda rows: np.random.default_rng(1).permutation(rows),
    "shorter": lambda rows: rows[150:],
}


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_samples_made_with_one_seed_are_not_accused(arrangement):
    noise = np.random.default_rng(0).normal(0, 10, (1500, 2000))
    other = ARRANGEMENTS[arrangement](noise + np.eye(1, 2000))
    assert not audit(samples=(noise, other), mu=0.1, seed=0, confidence=0.999).refuted


def test_samples_made_with_one_seed_still_show_a_leak():
    noise = np.random.default_rng(0).laplace(0, 0.5, 3000)
    assert audit(samples=(np.sort(noise), noise + 1), epsilon=1, seed=0).refuted


def test_honest_coins_are_not_taken_for_copies():
    rng = np.random.default_rng(0)
    for heads in [(500, 500), (500, 475), (510, 490), (502, 496)]:
        coins = [rng.permutation(1000) < count for count in heads]
        report = audit(samples=coins, epsilon=1, seed=0)
        assert (report.trials, "copied" in str(report)) == (1000, False)


def test_a_tiny_delta_is_priced():
    def release(x, rng):
        return x + rng.laplace(0, 100, 200)

    pair = np.zeros(200), np.ones(200)
    assert aligned(release, *pair, epsilon=1.1, delta=1e-15).covered
    assert aligned(release, *pair, epsilon=0.9, delta=1e-15).verdict == "miscalibrated"


def ball(y):
    return y / max(1, np.linalg.norm(y) / 1.2)


@pytest.mark.parametrize(
    ("after", "size", "claim"),
    [
        (lambda y: np.clip(y, 0, 1), 1, {"epsilon": 1.149, "delta": 1e-5}),
        (lambda y: np.clip(y, -0.1, 1.1), 9, {"mu": 2.8}),
        (lambda y: np.clip(y, -0.1, 1.1), 1, {"rho": 0.45}),
        (ball, 1, {"epsilon": 4, "delta": 1e-5}),
    ],
)
def test_clipping_that_earns_a_smaller_claim_is_not_accused(after, size, claim):
    pair = np.zeros(size), np.ones(size)
    report = aligned(lambda x, rng: after(x + rng.normal(size=size)), *pair, **claim)
    assert (report.refuted, report.covered) == (False, False)


@pytest.mark.parametrize(
    "after", [lambda y: max(0.0, y), lambda y: np.clip(y, -50, 50), lambda y: 2.0**y]
)
def test_clipping_that_leaves_a_tail_hides_no_fault(after):
    report = aligned(lambda x, rng: after(x + rng.normal()), 0.5, 1.5, epsilon=4.3, delta=1e-5)
    assert report.verdict == "miscalibrated"


def rare_moves():
    held, chance = {"own": np.random.default_rng(0)}, 1 - math.exp(-12)
    compiled = numba.njit(lambda: np.random.geometric(chance))
    cached = functools.cache(lambda: np.random.Generator(np.random.PCG64(0)))
    return {
        "held": lambda: held["own"].geometric(chance),
        "fresh": lambda: np.random.Generator(np.random.PCG64()).geometric(chance),
        "python": lambda: 1 + (random.random() > chance),
        "system": lambda: 1 + (random.SystemRandom().random() > chance),
        "compiled": compiled,
        "cached": lambda: cached().geometric(chance),
        "streamed": functools.partial(next, (held["own"].geometric(chance) for _ in count())),
        "pooled": [1 for _ in range(50_000)].pop,
    }


@pytest.mark.parametrize("source", rare_moves())
def test_noise_that_seldom_moves_a_count_is_not_taken_for_none(source):
    move = rare_moves()[source]

    def release(x, rng):
        return len(x) + move() - move(), sum(x) + rng.laplace()

    report = aligned(release, [0.0], [0.0, 1.0], epsilon=13)
    assert (report.refuted, report.covered, report.cost) == (False, False, None)


def rewound(x, rng):
    state = rng.bit_generator.state
    mask = rng.laplace()
    rng.bit_generator.state = state
    return x + rng.laplace(), mask


def rewound_for_the_next_call(x, rng):
    state = rng.bit_generator.state
    noisy = x + rng.laplace()
    rng.bit_generator.state = state
    return noisy


UNACCOUNTED = {
    "rarely sampled": lambda x, rng: 10 * x * (rng.random() < 0.002) + rng.laplace(),
    "sampled by a wide integer": lambda x, rng: 9 * x * (rng.integers(2**32) < 1e6) + rng.laplace(),
    "rewound": rewound,
    "rewound for the next call": rewound_for_the_next_call,
    "copied": lambda x, rng: (copy.deepcopy(rng).laplace(), x + rng.laplace()),
    "seeded alike": lambda x: (TWINS[0].laplace(), x + TWINS[1].laplace()),
    "truncated": lambda x, rng: x + np.clip(rng.laplace(), -12, 12),
    "rare branch": lambda x, rng: x if rng.laplace() > 10 else x + rng.laplace(),
    "rare label": lambda x, rng: (x + rng.laplace(), "retry" if x and rng.normal() > 5 else "ok"),
    "rare exception": lambda x, rng: x + rng.laplace() + 0 * math.sqrt(20 - x * rng.laplace()),
    "narrow band": lambda x, rng: x if round(y := x + rng.laplace(), 1) == -3.5 else y,
    "slight exact output": lambda x, rng: (x + rng.laplace(), 1e-10 * x),
    "large exact output": lambda x, rng: (x + rng.laplace(), 10**13 + x),
    "order of keys": lambda x, rng: dict.fromkeys("ba" if x else "ab", x + rng.laplace()),
    "too deep": lambda x, rng: (x + rng.laplace(), functools.reduce(lambda v, _: [v], "x" * 20, x)),
}


TRACED = {"rarely sampled": math.log1p(0.002 * math.expm1(10)), "copied": math.inf}
TRACED |= dict.fromkeys(["truncated", "rare branch", "rare label", "order of keys"], math.inf)
TRACED |= dict.fromkeys(["slight exact output", "large exact output"], math.inf)


@pytest.mark.parametrize("kind", UNACCOUNTED)
def test_what_is_unaccounted_for_is_never_covered(kind):
    report = audit(UNACCOUNTED[kind], 0.0, 1.0, **PURE | {"trials": 300})
    assert (report.covered, report.to_json()["covered"]) == (False, False)
    assert report.cost == (pytest.approx(TRACED[kind], rel=1e-3) if kind in TRACED else None)
    assert kind in TRACED or "no verdict" in str(report)
    assert "epsilon = 0" not in str(report)


def test_one_pair_without_a_cost_leaves_the_rest_uncovered():
    def release(data, rng):
        return np.clip(data, 0, 1).sum() + rng.laplace()

    options = {"around": [0.5], "neighbours": "replace", "bounds": (0, 1), "method": "alignment"}
    assert audit(release, epsilon=1, **options).covered
    assert not audit(release, epsilon=1, special_values=True, **options).covered


@pytest.mark.parametrize(("scale", "verdict"), [(1 / 60, "miscalibrated"), (0.02, "not_refuted")])
def test_a_refusal_by_sampling_leaves_the_other_finding(scale, verdict):
    report = audit(lambda x, rng: x + rng.laplace(0, scale), 0.0, 1.0, epsilon=50, seed=0)
    assert (report.verdict, report.cost) == (verdict, pytest.approx(1 / scale))
    assert "sampling gave no result" in str(report)
    with pytest.raises(InputError, match="cannot refute"):
        audit(lambda x, rng: x + rng.standard_cauchy() > 0, 0.0, 1.0, epsilon=50, seed=2)


@pytest.mark.parametrize("start", [10**13, 10**15, 10**18, 10**30, 1e13 + 0.25, -1e14])
def test_large_numbers_are_told_apart(start):
    assert audit(lambda x: x, start, start + 1, **PURE).verdict == "violation"


@pytest.mark.parametrize("start", [1e13, 3e13 + 0.1])
def test_noise_on_large_numbers_is_judged_rightly(start):
    options = PURE | {"method": "sampling"}
    assert not audit(lambda x, rng: x + rng.laplace(), start, start + 1, **options).refuted
    assert audit(lambda x, rng: x + rng.laplace(0, 0.5), start, start + 1, **options).refuted


def test_heavy_tails_do_not_blur_the_middle():
    def release(x, rng):
        noisy_size = max(1e-12, len(x) + rng.laplace(0, 200))
        return sum(x) / len(x) + rng.laplace(0, 200 / noisy_size)

    assert audit(release, [0], [0, 1], epsilon=0.01, trials=100_000, seed=0).verdict == "violation"


@pytest.mark.parametrize("outcome", [None, math.nan, "withheld"])
def test_a_rare_outcome_is_found_in_a_thousand_runs(outcome):
    """An audit misses it about once in 300."""

    def release(x, rng):
        return outcome if x and rng.random() < 0.09 else rng.laplace()

    options = {"epsilon": 1, "trials": 1000, "method": "sampling"}
    assert sum(audit(release, 0, 1, seed=seed, **options).refuted for seed in range(12)) >= 11


class Answer:
    def __init__(self, value):
        self._value = value


class WithProperty(Answer):
    value = property(lambda self: self._value)


class WithName(Answer):
    def __repr__(self):
        return "Answer()"


async def later(x):
    return x


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize("wrap", [Answer, WithName, later, lambda x: lambda: x])
def test_an_output_that_cannot_be_read_is_refused(wrap):
    with pytest.raises(InputError, match="cannot be read"):
        audit(lambda x: wrap(x), 0, 1, **PURE)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda exact, noisy: pd.Series([exact, noisy], index=["n", "n"]),
        lambda exact, noisy: pd.DataFrame([[exact, noisy]], columns=["n", "n"]),
        make_dataclass("Result", ["_exact", "noisy"]),
    ],
)
def test_a_value_that_prints_is_read(wrap):
    assert aligned(lambda x, rng: wrap(x, x + rng.laplace())).verdict == "miscalibrated"


@pytest.mark.parametrize(
    ("release", "pair", "epsilon"),
    [
        (lambda x, rng: (x + rng.normal(0, 10)) % 360, (180, 181), 1.8),
        (lambda x, rng: np.clip(x + rng.normal(), -5, 6), (0, 1), 5.8),
        (lambda x, rng: (x != (1 < rng.normal() < 1.29), x + rng.laplace()), (0, 1), 4),
    ],
)
def test_noise_that_wraps_around_or_makes_a_coin_is_not_accused(release, pair, epsilon):
    assert not audit(release, *pair, **PURE | {"epsilon": epsilon, "trials": 6000}).refuted


def test_a_cost_that_rounding_leaves_in_doubt_is_not_covered():
    report = aligned(lambda x, rng: np.float32(x + rng.laplace(0, 0.985)), 3e4, 3e4 + 1)
    assert not report.covered


def test_a_property_is_read():
    assert audit(lambda x: WithProperty(x), 0, 1, **PURE).verdict == "violation"


def test_a_mechanism_that_mostly_raises_does_not_pass_quietly():
    def release(x, rng):
        if rng.random() < 0.99:
            raise ConnectionError("the service is down")
        return x + rng.laplace(0, 0.5)

    with pytest.raises(InputError, match="raised ConnectionError"):
        assert_not_refuted(release, 0, 1, epsilon=1, trials=2000, seed=0)
    report = audit(release, 0, 1, **PURE | {"trials": 2000})
    assert report.to_json()["raised"] == pytest.approx(0.99, abs=0.01)
    assert "% of runs raised ConnectionError" in str(report)


def test_slow_calls_get_few_large_batches():
    sizes = []

    def release(x, rng, size):
        sizes.append(size)
        time.sleep(0.05)
        return x + rng.laplace(0, 0.5, size)

    report = audit(release, 0, 1, epsilon=1, time=5, method="sampling", seed=0)
    assert report.verdict == "violation"
    assert sum(sizes) / len(sizes) > 1000


@pytest.mark.parametrize("budget", [{"trials": 123_456}, {"time": 1}])
def test_batches_come_in_few_sizes(budget):
    sizes = []

    def release(x, rng, size):
        sizes.append(size)
        return sum(x) + rng.laplace(0, 3, size)

    options = {"around": [0, 0, 0], "neighbours": "linf", "method": "sampling", "epsilon": 1}
    report = audit(release, seed=0, **options, **budget)
    assert len(set(sizes)) <= 7
    assert sum(sizes) <= 2 * report.trials


def test_a_slow_first_call_is_neither_a_hang_nor_charged():
    compile_once = functools.cache(lambda: time.sleep(6))

    def release(x, rng):
        compile_once()
        return x + rng.laplace(0, 0.2)

    assert audit(release, 0, 1, epsilon=1, time=2, method="sampling", seed=0).refuted


class Leader:
    """Epoch k spends 2^k epsilon."""

    def __init__(self, dim, rounds, epsilon, rng):
        self.rng, self.epsilon, self.round = rng, epsilon, 0
        self.losses, self.play = [], np.eye(dim)[0]

    def predict(self):
        return self.play

    def update(self, loss):
        self.round += 1
        self.losses.append(loss)
        if self.round.bit_count() == 1:
            noise = self.rng.laplace(0, 2 / self.epsilon / len(self.losses), len(loss))
            self.play = np.eye(len(loss))[(sum(self.losses) + noise).argmin()]
            self.losses = []


def test_a_learners_later_rounds_are_changed_too():
    report = audit(Leader, epsilon=1, trials=20_000, seed=0, method="sampling")
    assert report.verdict == "violation"
    assert (report.pair.a[0] == report.pair.b[0]).all()


@pytest.mark.parametrize("error", [SystemExit(0), asyncio.CancelledError()])
def test_a_learner_cannot_exit_to_hide_its_later_rounds(error):
    class Quitter(Leader):
        def update(self, loss):
            self.round += 1
            if self.round > 8:
                raise error

    with pytest.raises(InputError, match=f"raised {type(error).__name__}"):
        audit(Quitter, epsilon=1, trials=2000, seed=0, method="sampling")


def test_a_crash_is_guarded_against_before_alignment_runs_here():
    with pytest.raises(InputError, match="keep dying"):
        audit(lambda x: os._exit(0), 0, 1, epsilon=1, jobs=2)
