"""Each aggregator's padded noise in tuned NumPy, round by round, shaped (width, trials)."""

from collections.abc import Iterator
from itertools import count

import numpy as np
from numpy.random import Generator
from scipy import linalg

from benchmarks.baseline import laplace_sum
from dpverify.learners.aggregators.base import NoisePlan
from dpverify_audits.arrays import Floats


class Sampler:
    """Sums of unit draws, by every short cut that the kernels take and NumPy can."""

    def __init__(self, plan: NoisePlan, rng: Generator, lanes: int) -> None:
        self.law, self.rng, self.shape = plan.law, rng, (plan.width, lanes)

    def __call__(self, terms: int = 1) -> Floats:
        rng, (dim, lanes) = self.rng, self.shape
        if terms == 0:
            return np.zeros(self.shape)
        if self.law == "gaussian":
            return terms**0.5 * rng.standard_normal(self.shape)
        if self.law == "l2":
            sizes = np.sqrt(rng.gamma(terms * (dim + 1) / 2, 2, lanes))
            return sizes * rng.standard_normal(self.shape)
        if self.law == "max":
            sizes = rng.standard_gamma(dim + 1, (terms, 1, lanes))
            return (sizes * rng.uniform(-1, 1, (terms, dim, lanes))).sum(axis=0)
        if terms > 8:  # two Gamma draws now cost less than the uniform ones
            return np.subtract(*rng.standard_gamma(terms, (2, *self.shape)))
        return laplace_sum(rng, terms, self.shape)


def fresh(plan: NoisePlan, draw: Sampler, rounds: int) -> Iterator[Floats]:
    return (draw() for _ in count())


def tree(plan: NoisePlan, draw: Sampler, rounds: int) -> Iterator[Floats]:
    stack = [draw(0)] * (plan.levels + 1)
    for t in count():
        nodes = t.bit_count()
        if t & 1:
            yield stack[nodes - 1] + draw(1 + plan.levels - nodes)
            continue
        if t:
            stack[nodes] = stack[nodes - 1] + draw()
        yield stack[nodes] + draw(plan.levels - nodes)


def kary(plan: NoisePlan, draw: Sampler, rounds: int) -> Iterator[Floats]:
    half = int(plan.extra[0]) // 2

    def walk(level: int, above: Floats, blocks: int, first: bool) -> Iterator[Floats]:
        if level == 0:
            yield above + draw(plan.levels * half - blocks)
            return
        left = [above]
        for _ in range(0 if first else half):
            left.append(left[-1] + draw())
        for digit in reversed(range(len(left))):
            yield from walk(level - 1, left[digit], blocks + digit, first)
        for digit in range(1, half + 1):
            above = above + draw()
            yield from walk(level - 1, above, blocks + digit, False)

    return walk(plan.levels, draw(0), 0, True)


def phase(plan: NoisePlan, draw: Sampler, rounds: int) -> Iterator[Floats]:
    """Every node that a lane can reach is drawn at the start, and split level by level."""
    (arity, tops, whole), span, lanes = plan.extra, plan.phases, draw.shape[1]
    places = draw.rng.integers(span, size=lanes) + np.arange(rounds)[:, None]
    nodes, padding = (np.array([draw() for _ in range(tops + 2)]) for _ in range(2))
    left = nodes.cumsum(0) - nodes + padding[:tops].sum(0) - padding.cumsum(0) + padding
    left, right = left[:-1], left[1:] if whole else (left + nodes)[:-1]
    shares = (np.arange(arity + 1) / arity)[:, None, None]
    while span > 1:
        count = (plan.phases + rounds) // span + 1
        left, right, span = left[:count, None], right[:count, None], span // arity
        walks = np.array([[draw(min(k, 1)) for k in range(arity + 1)] for _ in left]).cumsum(1)
        ends = left + walks + (shares.round() if whole else shares) * (right - left - walks[:, -1:])
        left, right = (each.reshape(-1, *draw.shape) for each in (ends[:, :-1], ends[:, 1:]))
    return (left[place, :, np.arange(lanes)].T for place in places)


def honaker(plan: NoisePlan, draw: Sampler, rounds: int) -> Iterator[Floats]:
    levels = range(plan.levels)
    spare = [
        sum(2 ** (j - k) / (2 ** (j + 1) - 1) * draw(2**k) for k in range(j + 1)) for j in levels
    ]
    left, partial, top = list(spare), [draw(0)] * (plan.levels + 1), plan.levels - 1
    for t in count():
        if t:
            error, top = draw(), 0
            while not t >> top & 1:
                own = 2 ** (top + 1) / (2 ** (top + 2) - 1)
                error, top = own * draw() + (1 - own) * (error + left[top]), top + 1
            left[top] = error
        for j in range(top, -1, -1):
            partial[j] = partial[j + 1] + (left if t >> j & 1 else spare)[j]
        yield partial[0]


def toeplitz(plan: NoisePlan, draw: Sampler, rounds: int) -> Iterator[Floats]:
    """One matrix product, which is quicker than NumPy's FFT at a few hundred rounds."""
    series = np.cumprod([1, *(1 - 0.5 / np.arange(1, rounds - 1))])
    mixed = np.tril(linalg.toeplitz(series)) @ draw.rng.standard_normal((rounds - 1, draw(0).size))
    missing = (plan.variance - np.cumsum(series**2)).clip(0)
    yield plan.variance**0.5 * draw()
    for row, variance in zip(mixed, missing, strict=True):
        yield row.reshape(draw.shape) + variance**0.5 * draw()


def blt(plan: NoisePlan, draw: Sampler, rounds: int) -> Iterator[Floats]:
    gains, decays = np.reshape(plan.extra[1:], (2, -1))
    total, buffers = draw(0), np.zeros((gains.size, draw(0).size))
    impulse, response, reached = np.zeros(gains.size), 0.0, 0.0
    for t in count():
        yield total + max(0.0, plan.variance - reached) ** 0.5 * draw()
        fed, step = draw().ravel() - gains @ buffers, (t == 0) - gains @ impulse
        buffers *= decays[:, None]
        buffers += fed
        total += fed.reshape(draw.shape)
        impulse, response = decays * impulse + step, response + step
        reached += response**2


def noise(plan: NoisePlan, rng: Generator, lanes: int, rounds: int) -> Iterator[Floats]:
    kinds = {each.__name__: each for each in (tree, kary, phase, honaker, toeplitz, blt)}
    kinds |= {None: fresh, "max-norm": tree, "phase-kary": phase}
    for unit in kinds[plan.name](plan, Sampler(plan, rng, lanes), rounds):
        yield plan.scale * unit
