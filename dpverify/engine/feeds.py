"""Noise for one streaming run. It ignores the data, so it is made a few rounds ahead."""

import math
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpverify.engine.cpu import NO_OUTPUT, draw_vectors
from dpverify.learners.aggregators.base import LAWS, NoisePlan
from dpverify_audits.arrays import Floats
from dpverify_audits.errors import InputError
from dpverify_audits.interfaces import Law
from dpverify_kernels.driver import noise_runner
from dpverify_kernels.random import noise as samplers
from dpverify_kernels.random.noise import NoiseSource, Sampler, tape_source

GRID = 2.0**-20  # secure mode rounds every value to a multiple of this
CELLS_AHEAD, SECURE_CELLS_AHEAD = 1 << 13, 1 << 10
_FEATURES_LOCK = threading.Lock()


@dataclass
class Feed:
    """The draws of each step, shaped (width, 1). Steps are asked for in order."""

    make: Callable[[int, int], Floats]  # at least so many steps' draws, from this step on
    steps: int
    ahead: int  # steps made at once
    memory: dict[str, NDArray[Any]]  # with no step made ahead, all that the later ones rest on
    _first: int = 0
    _made: Floats = field(default_factory=lambda: NO_OUTPUT)

    def at(self, step: int) -> Floats:
        if step - self._first >= len(self._made):
            self._made, self._first = self.make(step, min(self.ahead, self.steps - step)), step
        row: Floats = self._made[step - self._first]
        return row


def _ahead(cells: int, width: int) -> int:
    return max(1, cells // max(1, width))


def coin_feed(draw: Sampler, source: NoiseSource, steps: int, coins: int, cells: int) -> Feed:
    def make(start: int, count: int) -> Floats:
        return draw_vectors(draw, source, count, coins, 1)

    return Feed(make, steps, _ahead(cells, coins), {"coin_generator": source.state})


def noise_feed(plan: NoisePlan, source: NoiseSource, steps: int, cells: int) -> Feed:
    """Each round's noise, from the simulator's own kernels."""
    shape, store = np.array(plan.shape, dtype=np.float64), np.zeros((plan.registers, plan.width, 1))

    def make(start: int, count: int) -> Floats:
        if plan.premix:  # all rounds at once, from a generator that stays at its start
            copy = source._replace(state=source.state.copy())
            draws = draw_vectors(plan.draw, copy, 2 * steps, plan.width, 1)
            return plan.scale * plan.premix(steps, plan.padded)(draws)[start:]
        out, runner = np.zeros((count, plan.width, 1)), noise_runner(plan.kernel, plan.draw)
        runner(source, shape, store, start, out, np.empty(count, dtype=np.int64))
        return out

    memory: dict[str, Any] = {"generator": source.state, "shape": shape, "registers": store}
    return Feed(make, steps, _ahead(cells, plan.width), memory)


def secure_scale(plan: NoisePlan) -> float:
    """The discrete law's scale, in steps of the grid.

    Rounding can widen a difference by one step in each coordinate, and the scale pays for that.
    """
    rounding = GRID * math.pow(plan.width, 1 / LAWS[plan.law][1])
    return plan.scale * (1 + rounding / plan.diameter) / GRID


@lru_cache(maxsize=64)
def discrete_sampler(law: Law, scale: float) -> Callable[[int], Floats]:
    """OpenDP's exact discrete Laplace or discrete Gaussian, from a cryptographic source.

    It keeps no state, so streams may share it. Building it costs as much as a short run.
    """
    try:
        import opendp.prelude as dp
        from opendp.mod import GLOBAL_FEATURES
    except ImportError:
        raise InputError("secure noise needs OpenDP: install dpverify's `secure` extra") from None
    domain = dp.vector_domain(dp.atom_domain(T="i64"))
    with _FEATURES_LOCK:  # OpenDP's features are global, and the user's to choose
        lacking = {"contrib"} - GLOBAL_FEATURES
        dp.enable_features(*lacking)
        try:
            if law == "gaussian":
                measurement = dp.m.make_gaussian(domain, dp.l2_distance(T="f64"), scale=scale)
            else:
                measurement = dp.m.make_laplace(domain, dp.l1_distance(T="i64"), scale=scale)
        finally:
            dp.disable_features(*lacking)

    def sample(count: int) -> Floats:
        return np.array(measurement(np.zeros(count, np.int64)) if count else [], np.float64)

    return sample


def secure_feed(plan: NoisePlan, steps: int, largest_sum: float, cells: int) -> Feed:
    """Exact discrete noise on the grid.

    Whole numbers below 2^53 add exactly, so the noisy sums are exact, and all that follows is
    post-processing. That holds only where draws are added with weight 1, as a secure `Spec`
    ensures.
    """
    scale = secure_scale(plan)
    # No register adds up more draws than there are registers.
    if largest_sum / GRID + 1000 * max(plan.most_terms, plan.registers) * scale > 2.0**53:
        raise InputError("the sums are too large to be exact; use fewer rounds or more epsilon")
    sample, phase = discrete_sampler(plan.law, scale), secrets.randbelow(plan.phases)
    shape = np.array(replace(plan, scale=GRID).shape, dtype=np.float64)
    store = np.zeros((plan.registers, plan.width, 1))
    counter = noise_runner(plan.kernel, samplers.count_terms)
    runner = noise_runner(plan.kernel, samplers.term_tape)

    def make(start: int, count: int) -> Floats:
        out, cursors = np.zeros((count, plan.width, 1)), np.zeros(count, dtype=np.int64)
        counter(tape_source(NO_OUTPUT), shape, store.copy(), start, out, cursors)
        tape = sample(int(cursors[-1]) * plan.width).reshape(-1, plan.width, 1)
        runner(tape_source(tape, phase), shape, store, start, out, cursors)
        return out

    return Feed(make, steps, _ahead(cells, plan.width), {"shape": shape, "registers": store})
