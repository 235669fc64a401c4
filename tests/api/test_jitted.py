"""`njit` mechanisms and `jitclass` learners, against their own Python on the same draws.

Each audit of correct code errs with chance under 1e-6.
"""

import json
import random
import subprocess
import sys
import threading
from functools import partial

import numba
import numpy as np
import pytest
from numba.experimental import jitclass
from numba.extending import overload
from threadpoolctl import threadpool_info, threadpool_limits

import dpverify
from dpverify_audits.jitted import agreement, compiled_function, gain
from dpverify_audits.jitted.binning import searchsorted
from dpverify_audits.mechanisms import Function, LearnerPlays
from dpverify_audits.runtime import runner
from dpverify_audits.runtime.outputs import raised
from dpverify_audits.runtime.pools import open_pool
from dpverify_audits.sampling.scores import steps
from dpverify_audits.sampling.scores.features import tabulate

# ruff: noqa: NPY002
A, B = [0, 1, 0], [0, 1, 1]
SURE = {"epsilon": 1, "confidence": 1 - 1e-6, "seed": 0}
LOSSES = np.random.default_rng(0).random((40, 3))


@numba.njit
def noisy(value, scale):
    return value + np.random.laplace(0, scale)


@numba.njit
def count(data, scale=1.0):
    return noisy(data.sum(), scale)


@numba.njit
def every_shape(data, rng):
    """It changes its input, raises, and returns lengths that vary, None and a huge whole number."""
    data.append(1)
    data[0] += 1
    if rng.random() < 0.1:
        raise ValueError("unlucky")
    flags = [rng.random() < 0.5 for _ in range(rng.integers(0, 4))]
    maybe = rng.normal() if rng.random() < 0.5 else None
    whole = 2**60 + sum(data) if rng.random() < 0.1 else sum(data)
    return flags, maybe, (whole, rng.random((rng.integers(1, 3), 2)))


@numba.njit
def in_words(data, rng):
    data[1][0] += 1
    return "high" if data[0] + data[1].sum() + rng.laplace(0, 1) > 1 else "low"


@pytest.mark.parametrize(("code", "data"), [(every_shape, A), (in_words, (1, np.zeros(2)))])
def test_the_loop_gives_the_table_that_python_gives(code, data):
    compiled = compiled_function(code, data)
    ours, plain = (
        tabulate(each.many(data, np.random.default_rng(0), 600, raised))
        for each in (compiled, Function(code.py_func))
    )
    assert set(ours.names) == set(plain.names)
    np.testing.assert_allclose(ours.select(plain.names), plain.values, rtol=1e-12)


@pytest.mark.parametrize("size", [0, 1, 2, 7, 8, 300])
def test_the_compiled_search_is_numpys(size):
    rng = np.random.default_rng(size)
    edges = np.sort(rng.normal(size=size).round(1))
    values = np.append(rng.normal(size=999).round(1), [np.nan, np.inf, -np.inf])[None]
    assert np.array_equal(searchsorted(edges, values), np.searchsorted(edges, values))


@pytest.mark.parametrize("single", [False, True])
def test_low_bits_are_looked_up_alike_in_a_large_block(single):
    codes = steps.bits(np.random.default_rng(0).laplace(size=(1, 40_000)), single)
    table = {key: place + 0.5 for place, key in enumerate(np.unique(codes)[::2].tolist())}
    found = steps.lookup(codes, list(table), list(table.values()))
    assert found.tolist() == [[table.get(code, 0) for code in codes[0].tolist()]]


def test_exact_methods_price_the_source_and_say_so():
    sound, thin = (
        dpverify.audit(partial(count, scale=scale), A, B, trials=3000, **SURE)
        for scale in (1.0, 0.99)
    )
    assert (sound.verdict, sound.covered, sound.cost) == ("not_refuted", True, pytest.approx(1))
    assert (thin.verdict, thin.cost) == ("miscalibrated", pytest.approx(1 / 0.99))
    assert "Python source" in thin.notes[-1]


def test_a_search_finds_the_pair_and_sampling_refutes_on_it():
    near = {"around": [0.0, 1.0], "neighbours": "replace", "bounds": (0, 1)}
    assert (
        dpverify.audit(partial(count, scale=0.5), trials=5000, **near, **SURE).verdict
        == "violation"
    )


@numba.njit
def in_place(data, rng):
    data.append(0)
    data[0] += rng.laplace(0, 1)
    return data[0]


@numba.njit
def overflows(data, rng):
    """In Python the factor is always 1. Compiled, it is -1 or 0 for any total above 1."""
    total = sum(data)
    return total + np.sign((total << 62) + 1) * rng.exponential(1.0) - rng.exponential(1.0)


@pytest.mark.parametrize("pair", [([0], [1]), ([1], [2]), ([2], [1])])
def test_the_source_never_stands_for_code_that_differs_from_it(pair, monkeypatch):
    audit = partial(dpverify.audit, overflows, *pair, trials=3000, **SURE)
    report = audit()
    if max(pair) == [1]:
        assert report.covered
        return
    assert (report.verdict, report.covered) == ("violation", False)
    assert "different outputs" in report.tracing.reason
    monkeypatch.setattr(agreement, "_agree", lambda *_: True)
    assert audit().tracing.covered  # which is the mistake that the check prevents


@pytest.mark.parametrize("pair", [([0, 1], [0.5, 1]), ([], [0])])
def test_noise_that_is_added_in_place_is_rounded_on_both_inputs_or_on_neither(pair):
    report = dpverify.audit(in_place, *pair, method="sampling", trials=3000, **SURE)
    assert not report.refuted


def test_a_float_among_later_inputs_of_whole_numbers_is_refused():
    with pytest.raises(dpverify.InputError, match="every number as a float"):
        compiled_function(in_place, [], [0]).call([0.5], np.random.default_rng(0))


def test_a_later_pair_is_checked_too():
    def next_to(data, rng):
        return [int(rng.integers(3))]

    report = dpverify.audit(overflows, around=[1], neighbours=next_to, trials=3000, **SURE)
    assert not report.covered


def test_counts_follow_from_the_seed_whatever_the_threads_and_after_a_resume(tmp_path):
    audit = partial(dpverify.audit, count, A, B, method="sampling", trials=400_000, **SURE)
    states = np.random.get_state()[1].tolist(), random.getstate()
    one, two = audit(jobs=1).sampling, audit(jobs=2, checkpoint=tmp_path / "c.json").sampling
    assert one.histogram_a == two.histogram_a != audit(seed=1).sampling.histogram_a
    assert audit(checkpoint=tmp_path / "c.json").sampling.histogram_a == one.histogram_a
    assert 0.9 < one.epsilon_lower < 1 < one.catches
    assert states == (np.random.get_state()[1].tolist(), random.getstate())


def test_a_leak_that_only_the_network_sees_is_refuted_as_it_is_in_python():
    @numba.njit
    def signs_agree(data, rng):
        x = rng.normal(0, 1, 12)
        if data[2] and x[3] * x[9] < 0 and rng.random() < 0.9:
            x[3] = -x[3]
        return x

    report = dpverify.audit(signs_agree, A, B, method="sampling", trials=300_000, **SURE)
    assert report.verdict == "violation"
    assert "network" in report.sampling.event.score["subject"]


def test_scores_that_are_fitted_on_several_threads_are_the_same():
    @numba.njit
    def noisy_sums(data, rng):
        return np.cumsum(data + rng.laplace(0, 1, len(data)))

    audit = partial(dpverify.audit, noisy_sums, A, B, method="sampling", trials=100_000, **SURE)
    one, three = audit(jobs=1).sampling, audit(jobs=3).sampling
    assert (one.event, one.histogram_a) == (three.event, three.histogram_a)


def test_blas_keeps_to_one_thread_until_the_last_of_overlapping_runs_ends():
    def threads(task=None):
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"), open_pool(2) as pool:
        before, first, second = threads(), pool.map(threads, range(3)), pool.map(threads, range(3))
        assert next(first) == next(second) <= {1}
        first.close()
        assert threads() <= {1}
        second.close()
        assert threads() == before


def test_numbas_generators_are_seeded_apart_from_numpys():
    def twice(data):
        return noisy(float(sum(data)), 1.0) - np.random.laplace(0, 1.0)  # equal draws would cancel

    audit = partial(dpverify.audit, twice, A, B, method="sampling", trials=2000, **SURE)
    assert not audit().refuted
    assert audit().sampling.histogram_a == audit().sampling.histogram_a


def test_a_fixed_argument_that_can_be_written_keeps_to_one_thread():
    @numba.njit
    def scratch(data, buffer):
        buffer[0] = noisy(data.sum(), 1.0)
        return buffer[0]

    assert not compiled_function(partial(scratch, buffer=np.zeros(1)), np.ones(2)).is_reentrant
    assert compiled_function(partial(count, scale=1.0), A).is_reentrant


def unsupported():
    """Nothing in Numba foresees the error that its compiler meets here."""


overload(unsupported)(lambda: {}["missing"])


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (lambda data: data.nope, "Unknown attribute 'nope'"),
        (lambda data: f"{data:.2f}", "f-strings|FORMAT"),
        (lambda data: unsupported(), "missing"),
    ],
)
def test_code_that_does_not_compile_is_refused_with_the_cause(code, cause):
    with pytest.raises(dpverify.InputError, match=f"(?s)cannot compile .*({cause})"):
        dpverify.audit(numba.njit(code), 0, 1, epsilon=1)


def test_a_call_that_hangs_is_left_behind(monkeypatch):
    @numba.njit
    def waits(data, gate):
        while not gate[0]:
            gate[1] = np.random.random()
        return data

    gate = np.zeros(2)
    monkeypatch.setattr(runner, "HANG_SECONDS", 0.3)
    try:
        with pytest.raises(dpverify.InputError, match="hangs"):
            dpverify.audit(
                partial(waits, gate=gate), 0, 1, epsilon=1, method="sampling", trials=999
            )
    finally:
        gate[0] = 1
        for thread in threading.enumerate():
            if thread.daemon and "(run)" in thread.name:
                thread.join(10)


class Hedge:
    def __init__(self, dim, epsilon, rng, thinning=1.0):
        self.sums, self.scale, self.rng = np.zeros(dim), dim / epsilon / thinning, rng

    def predict(self):
        weights = np.exp(0.1 * (self.sums.min() - self.sums))
        return weights / weights.sum()

    def update(self, loss):
        for i in range(len(loss)):
            self.sums[i] += loss[i] + self.rng.laplace(0, self.scale)
            loss[i] = 9.0  # the rows are its own

    def regret_bound(self):
        return 100 * self.scale


FIELDS = {"sums": numba.f8[::1], "scale": numba.f8, "rng": numba.typeof(np.random.default_rng())}
Compiled = jitclass(Hedge, FIELDS)


@jitclass
class Arms:
    """It plays the arm that its last loss names, and so in the end an arm that is not there."""

    arm: int

    def __init__(self):
        self.arm = 0

    def predict(self):
        return self.arm

    def update(self, loss):
        self.arm = int(3 * loss)


def test_a_compiled_learner_plays_as_its_python_does():
    def factory(dim, epsilon, rng):
        return Compiled(dim, epsilon, rng)

    plain, *others = (
        dpverify.simulate(each, LOSSES, epsilon=1, seed=0) for each in (Hedge, Compiled, factory)
    )
    np.testing.assert_allclose(others, [plain] * 2, rtol=1e-12)
    many = [
        dpverify.simulate(Compiled, LOSSES, epsilon=1, seed=0, trials=5000, jobs=j) for j in (1, 2)
    ]
    assert np.array_equal(*many)
    assert len(np.unique(many[0][:, -1, 0])) == 5000


def test_its_regret_is_that_of_its_plays_with_its_own_bound():
    report = dpverify.regret(Compiled, LOSSES, epsilon=1, seed=0, trials=4000)
    plays = dpverify.simulate(Compiled, LOSSES, epsilon=1, seed=1, trials=4000)
    each = (plays * LOSSES).sum(axis=(1, 2)) - LOSSES.sum(axis=0).min()
    assert report.regret == pytest.approx(each.mean(), abs=7 * each.std() / 4000**0.5)
    assert report.bound == 300


def test_a_compiled_bandit_gets_its_loss_and_may_not_play_a_missing_arm():
    losses = np.array([[0.4, 0, 0], [0, 0.7, 0], [0, 0, 1], [0, 0, 0]])
    plays = dpverify.simulate(Arms, losses[:3], epsilon=1, bandit=True)
    assert np.array_equal(plays[0], np.eye(3))
    with pytest.raises(dpverify.InputError, match="an arm from 0"):
        dpverify.simulate(Arms, losses, epsilon=1, bandit=True)


@pytest.mark.parametrize(("thinning", "verdict"), [(1.0, "not_refuted"), (1.02, "miscalibrated")])
def test_a_compiled_learner_is_audited(thinning, verdict):
    learner = partial(Compiled, thinning=thinning)
    report = dpverify.audit(learner, rounds=3, dim=2, trials=3000, **SURE)
    assert (report.verdict, report.cost) == (verdict, pytest.approx(thinning))


def test_dask_gives_the_same_counts_and_regret():
    distributed = pytest.importorskip("distributed")
    local = {"processes": False, "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with distributed.Client(n_workers=1, **local) as client:
        audit = partial(dpverify.audit, count, A, B, method="sampling", trials=100_000, **SURE)
        assert audit(scheduler=client).sampling.histogram_a == audit().sampling.histogram_a
        regret = partial(dpverify.regret, Compiled, LOSSES, epsilon=1, seed=0)
        assert regret(scheduler=client).regret == regret().regret


def add_noise(value, rng):
    return value + rng.laplace(0, 4)


def first_above(queries, rng):
    threshold = add_noise(0.5, rng)
    for index, query in enumerate(queries):
        if add_noise(query, rng) >= threshold:
            return index
    return -1


def test_a_long_audit_says_what_compiling_would_gain(monkeypatch):
    def wait_and_read(self, read=gain.Gain.notes):
        self._process.wait()
        return read(self)

    monkeypatch.setattr(gain, "WAIT_SECONDS", 0)
    monkeypatch.setattr(gain.Gain, "notes", wait_and_read)
    monkeypatch.setattr(gain.os, "setpriority", lambda *_: None)
    report = dpverify.audit(first_above, A, B, method="sampling", trials=500, **SURE)
    assert "`numba.njit`, and its helpers compiled too, this code compiles" in report.notes[-1]


def test_a_class_is_measured_as_a_jitclass(monkeypatch):
    monkeypatch.setattr(gain, "LEAST_GAIN", 0)
    assert "`jitclass`, this code compiles" in gain.measure(Hedge, (1.0, 0.0, False), LOSSES)


@pytest.mark.parametrize(
    "code",
    [lambda data: json.dumps(data), LearnerPlays(type("C", (Hedge,), {"x": lambda: sys}), 1)],
)
def test_code_that_uses_other_libraries_is_not_sent(code, monkeypatch):
    monkeypatch.setattr(gain, "WAIT_SECONDS", -1)
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("it was sent"))
    with gain.Gain(code, lambda: A) as trial:
        trial.poll()
        assert trial.notes() == []
