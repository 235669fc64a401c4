"""Test the samplers' law and tails at 10^10 draws, and exp and log against the library's.

    python -m benchmarks.tails [--draws 1e10] [--terms 0 1 4 17]

Only counts are kept. It exits 1 if a test rejects, which correct samplers do once in 10^6 runs.
"""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numba
import numpy as np
from scipy import special, stats

from dpverify_audits.arrays import Floats, Ints
from dpverify_kernels import elementary
from dpverify_kernels.random import noise, norms
from dpverify_kernels.random.noise import Sampler, random_source

LEVEL = 1e-6
BINS, REACH = 1 << 14, 20  # bins far finer than the sampler's layers, out to 20 deviations
_BLOCK = (16, 256)
NORM_DIM = 2  # few coordinates give the Gamma sampler its most rejections


def upper_tail(terms: int, x: Floats) -> Floats:
    """P[X > x] for x >= 0; X is normal if `terms` is 0, else a sum of that many Laplace draws.

    Such a sum is the difference of two Gamma(terms) draws, so |X| is a mixture of Gamma laws.
    """
    if terms == 0:
        return special.ndtr(-x)
    j = np.arange(terms)
    return special.gammaincc(terms - j, np.asarray(x)[..., None]) @ stats.nbinom.pmf(j, terms, 0.5)


def bin_width(terms: int) -> float:
    return 2 * REACH * math.sqrt(2 * terms or 1) / BINS


@numba.njit
def _tally(values: Floats, gain: float, counts: Ints) -> None:
    for value in values:
        counts[np.uint32(min(max(value * gain + BINS / 2, 0.0), BINS - 1.0))] += 1


def histogram(values: Floats, terms: int) -> Ints:
    counts = np.zeros(BINS, dtype=np.int64)
    _tally(np.ascontiguousarray(values).ravel(), 1 / bin_width(terms), counts)
    return counts


def count_draws(terms: int, draws: int, seed: int, draw: Sampler | None = None) -> Ints:
    """Histogram at least `draws` draws of the sampler that the simulator calls."""
    draw = draw or (noise.laplace if terms else noise.gaussian)
    source = random_source(np.random.SeedSequence([seed, terms]), terms)
    counts, zero, out = np.zeros(BINS, dtype=np.int64), np.zeros(_BLOCK), np.empty(_BLOCK)
    values, gain = out.ravel(), 1 / bin_width(terms)
    for _ in range(0, draws, out.size):
        draw(source, max(1, terms), 1.0, zero, out)
        _tally(values, gain, counts)
    return counts


def norm_tail(dim: int, x: Floats) -> Floats:
    """P[X > x], where X is the norm of a vector with density exp(-norm), given a random sign."""
    return special.gammaincc(dim, x) / 2


def count_norms(draw: Sampler, norm: float, vectors: int, seed: int) -> Ints:
    """Histogram the norms of vectors of NORM_DIM coordinates, each signed as its first one is."""
    source, counts = random_source(np.random.SeedSequence(seed)), np.zeros(BINS, dtype=np.int64)
    zero, out = np.zeros((2, NORM_DIM, 2048))
    for _ in range(0, vectors, out.shape[1]):
        draw(source, 1, 1.0, zero, out)
        _tally(_signed_norms(out, norm), 1 / bin_width(NORM_DIM), counts)
    return counts


@numba.njit
def _signed_norms(pairs: Floats, norm: float) -> Floats:
    first, second = np.abs(pairs[0]), np.abs(pairs[1])
    sizes = np.sqrt(first**2 + second**2) if norm == 2 else np.maximum(first, second)
    return np.copysign(sizes, pairs[0])


@dataclass(frozen=True)
class Fit:
    law: float  # the p-value of the chi-square test over all bins
    tails: list[tuple[float, int, float, float]]  # threshold, count beyond, expected, p-value

    @property
    def p_value(self) -> float:
        """Of all the tests together, by Bonferroni's correction."""
        each = [self.law, *(row[-1] for row in self.tails)]
        return min(1.0, len(each) * min(each))


def judge(counts: Ints, terms: int, tail: Callable[[int, Floats], Floats] = upper_tail) -> Fit:
    """Compare a histogram with the law: all bins at once, then each tail at each power of ten."""
    draws, edges = int(counts.sum()), bin_width(terms) * np.arange(BINS // 2)
    expected = draws * tail(terms, edges)
    sides = counts[BINS // 2 :], counts[: BINS // 2][::-1]
    beyond = np.array([side[::-1].cumsum()[::-1] for side in sides])
    kept = [0]  # merge bins until each expects 100 draws, so that the chi-square law applies
    for edge in np.flatnonzero(expected >= 100):
        if expected[kept[-1]] - expected[edge] >= 100:
            kept.append(edge)
    seen, due = -np.diff(beyond[:, kept], append=0), -np.diff(expected[kept], append=0)
    law = stats.chi2.sf(((seen - due) ** 2 / due).sum(), seen.size - 1)
    tails = []
    for power in range(1, round(math.log10(draws)) + 2):
        edge = int(np.abs(np.log10(expected / draws) + power).argmin())
        hits = stats.binom(draws, expected[edge] / draws)
        for sign, count in zip((1, -1), beyond[:, edge], strict=True):
            p_value = min(1.0, 2 * min(hits.cdf(count), hits.sf(count - 1)))
            tails.append((sign * edges[edge], int(count), expected[edge], p_value))
    return Fit(float(law), tails)


@numba.njit(fastmath={"contract"})
def our_exp(x: Floats) -> Floats:
    return np.array([elementary.exp(value) for value in x])


@numba.njit(fastmath={"contract"})
def our_exp2(x: Floats) -> Floats:
    return np.array([elementary.exp2(value) for value in x])


@numba.njit(fastmath={"contract"})
def our_log(x: Floats) -> Floats:
    return np.array([elementary.log(value) for value in x])


def elementary_errors(points: int, seed: int = 0) -> tuple[float, float]:
    """The largest relative errors of exp and exp2 on [-600, 600], and of log on normal numbers."""
    rng, worst = np.random.default_rng(seed), np.zeros(2)
    for _ in range(0, points, 1 << 18):
        x = rng.uniform(-1, 1, (4, 1 << 16)) * [[600], [30], [1], [1e-6]]
        x = np.append(x, [-600, 600, 1e-300])
        y = np.append(np.exp(x[:-1]), [np.finfo(float).tiny, np.finfo(float).max, 1 - 2.0**-53])
        powers = np.append(our_exp(x) / np.exp(x), our_exp2(x) / np.exp2(x))
        errors = powers - 1, our_log(y) / np.log(y) - 1
        worst = np.maximum(worst, [np.abs(error).max() for error in errors])
    return float(worst[0]), float(worst[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=float, default=1e10, help="for each law")
    parser.add_argument(
        "--terms", type=int, nargs="+", default=[0, 1, 4, 17],
        help="how many Laplace draws each law sums; 0 is the normal law",
    )  # fmt: skip
    parser.add_argument("--seed", type=int, default=0)
    args, passed = parser.parse_args(), True
    draws, seed = int(args.draws), args.seed
    laws = {}
    for terms in args.terms:
        name = f"Laplace, sum of {terms}" if terms else "normal"
        laws[name] = partial(count_draws, terms, draws, seed), terms, upper_tail
    for name, draw, norm in (("l2", norms.l2_norm, 2.0), ("max", norms.max_norm, math.inf)):
        laws[f"{name} norm"] = partial(count_norms, draw, norm, draws, seed), NORM_DIM, norm_tail
    for name, (count_them, terms, tail) in laws.items():
        began = time.process_time()
        fit = judge(count_them(), terms, tail)
        passed &= fit.p_value > LEVEL / len(laws)
        print(f"\n{name}: {args.draws:.0e} draws", end="")
        print(f" in {time.process_time() - began:.0f} s; law p = {fit.law:.3f}", end="")
        print(f"; all tests p = {fit.p_value:.3f}\n{'beyond':>9}{'count':>14}{'expected':>17}  p")
        for threshold, count, expected, p_value in fit.tails:
            print(f"{threshold:9.2f}{count:14,}{expected:17,.1f}  {p_value:.3f}", flush=True)
    points = int(min(args.draws, 1e8))
    errors = elementary_errors(points, args.seed)
    print(
        f"\nlargest relative error at {points:.0e} points: exp {errors[0]:.1e}, log {errors[1]:.1e}"
    )
    return int(not passed or max(errors) > 1e-15)


if __name__ == "__main__":
    raise SystemExit(main())
