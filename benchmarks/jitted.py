"""Users' Numba code through dpverify, beside a bare compiled loop. Wall-clock: run it alone.

    python -m benchmarks.jitted [--trials 1e7] [--rounds 4096] [--repeats 3]

An audit's time includes the fit and the search, and is divided among the runs on both inputs.
Compiling is left out on both sides. It exits 1 if a target is missed.
"""

import argparse
import math
import time
from functools import partial

import numba
import numpy as np
from numba.experimental import jitclass

import dpverify
from benchmarks.timing import fastest, random_losses

AUDIT_TARGET, REGRET_TARGET, THREADS_TARGET = 2.0, 1.5, 1.7
A, B = np.array([1.0] * 5 + [0.0] * 5), np.array([0.0] * 5 + [1.0] * 5)
EXPERTS, PLAYED = 8, 1 << 22  # rounds in all trials together


@numba.njit
def sparse_vector(queries, rng):
    """For each query: below the threshold (0), the first above it (1), or not answered (-1)."""
    threshold, answers = 0.5 + rng.laplace(0, 2), np.full(len(queries), -1.0)
    for i, query in enumerate(queries):
        answers[i] = query + rng.laplace(0, 4) >= threshold
        if answers[i]:
            break
    return answers


@numba.njit
def first_above(queries, rng):
    threshold = 0.5 + rng.laplace(0, 2)
    for i, query in enumerate(queries):
        if query + rng.laplace(0, 4) >= threshold:
            return i
    return -1


@numba.njit
def answer_list(queries):
    """A list as long as the answers, from Numba's own generator."""
    threshold, answers = 0.5 + np.random.laplace(0, 2), []  # noqa: NPY002
    for query in queries:
        answers.append(query + np.random.laplace(0, 4) >= threshold)  # noqa: NPY002
        if answers[-1]:
            break
    return answers


@numba.njit
def histogram(counts, rng):
    return counts + rng.laplace(0, 10, len(counts))


@numba.njit
def count(values, rng):
    return values[0] + rng.laplace(0, 1)


@jitclass
class Hedge:
    """Hedge on losses that each get a Laplace draw."""

    sums: numba.float64[::1]
    rate: float
    scale: float

    def __init__(self, dim, rounds, epsilon):
        self.sums, self.rate = np.zeros(dim), math.sqrt(8 * math.log(dim) / rounds)
        self.scale = dim / epsilon

    def predict(self):
        weights = np.exp(self.rate * (self.sums.min() - self.sums))
        return weights / weights.sum()

    def update(self, loss):
        for i in range(len(loss)):
            self.sums[i] += loss[i] + np.random.laplace(0, self.scale)  # noqa: NPY002


@dpverify.learner_kernel("cube")
def own_cube(t, sums, rate, memory, play):
    for i in range(len(sums)):
        for trial in range(sums.shape[1]):
            play[i, trial] = min(1.0, max(-1.0, -rate * sums[i, trial]))


@dpverify.aggregator_kernel(uses=1, memory=1)
def each_loss(t, draws, memory, out):
    for i in range(len(out)):
        for trial in range(out.shape[1]):
            memory[0, i, trial] += draws[0, i, trial] if t else 0.0
            out[i, trial] = memory[0, i, trial]


def time_kernels(repeats):
    losses, trials = random_losses("cube", 256, 8), 8192
    cases = {"cube, tree": ("cube", "tree"), "own, tree": (own_cube, "tree")}
    cases["own, own"] = own_cube, each_loss
    simulate = partial(dpverify.simulate, losses=losses, epsilon=1, trials=trials, jobs=1)
    calls = [partial(simulate, learner, aggregator=kind) for learner, kind in cases.values()]
    for name, seconds in zip(cases, fastest(calls, repeats), strict=True):
        print(f"{name:16}{1e9 * seconds / trials / losses.size:8.1f} ns a cell")


def bare_runs(mechanism):
    """A loop that keeps one number of each output, so that none of the work can be dropped."""
    is_number = np.isscalar(mechanism(A, *_arguments(mechanism)))

    @numba.njit
    def loop(data, runs, *arguments):
        total = 0.0
        for _ in range(runs):
            output = mechanism(data, *arguments)
            total += output if is_number else output[-1]
        return total

    return lambda runs: [loop(data, runs, *_arguments(mechanism)) for data in (A, B)]


def _arguments(mechanism):
    return [np.random.default_rng(0)] * (mechanism.py_func.__code__.co_argcount - 1)


@numba.njit
def bare_regret(losses, trials):
    total = 0.0
    for _ in range(trials):
        learner = Hedge(losses.shape[1], len(losses), 1.0)
        for loss in losses:
            play = learner.predict()
            for i in range(len(loss)):
                total += play[i] * loss[i]
            learner.update(loss)
    return total


def compare(name, bare, ours, units, target, repeats):
    calls = [bare, partial(ours, jobs=1), partial(ours, jobs=2)]
    plain, one, two = (1e9 * each / units for each in fastest(calls, repeats, time.perf_counter))
    print(
        f"{name:16}{plain:8.0f}{one:10.0f}{one / plain:8.2f}{f'({target:g})':>7}"
        f"{one / two:10.2f}{f'({THREADS_TARGET:g})':>7}",
        flush=True,
    )
    return one <= target * plain and one >= THREADS_TARGET * two


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=float, default=1e7, help="of an audit, on each input")
    parser.add_argument("--rounds", type=int, default=4096, help="of a regret run")
    parser.add_argument("--repeats", type=int, default=3)
    args, met = parser.parse_args(), True
    print(f"{'ns a run':16}{'bare':>8}{'dpverify':>10}{'ratio':>15}{'2 threads':>17}")
    for mechanism in (sparse_vector, first_above, answer_list, histogram, count):
        trials = int(args.trials)
        audit = partial(
            dpverify.audit, mechanism, A, B, epsilon=1, method="sampling", trials=trials, seed=0,
            stop_early=False,
        )  # fmt: skip
        bare = partial(bare_runs(mechanism), trials)
        met &= compare(mechanism.__name__, bare, audit, 2 * trials, AUDIT_TARGET, args.repeats)
    losses = np.random.default_rng(0).random((args.rounds, EXPERTS))
    trials = max(1, PLAYED // args.rounds)
    regret = partial(dpverify.regret, Hedge, losses, epsilon=1, trials=trials, seed=0)
    bare, rounds = partial(bare_regret, losses, trials), trials * args.rounds
    met &= compare("Hedge, a round", bare, regret, rounds, REGRET_TARGET, args.repeats)
    time_kernels(args.repeats)
    return int(not met)


if __name__ == "__main__":
    raise SystemExit(main())
