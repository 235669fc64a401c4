"""Twins for a GPU thread, which plays one trial and so has no bank of generators and no vectors.

The draws compile for the CPU too, where their laws can be tested on millions of draws.
"""

import math

import numpy as np

from dpverify_kernels.jit import Floats, Words, flat, helper, kernel
from dpverify_kernels.random.noise import NoiseSource
from dpverify_kernels.random.ziggurat import sample

KEY = 3  # words that name a family of streams


@kernel
def seed_trial(key: Words, trial: int, state: Words) -> None:
    """Start a trial's generator from output `trial` of three SplitMix64 streams.

    That map is one to one, so the trials of a key start apart. SFC64's step is one to one as
    well, and the counters agree, so no trial's stream ever runs into another's.
    """
    for i in range(KEY):
        z = key[i] + np.uint64(trial + 1) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state[i] = z ^ (z >> np.uint64(31))
    state[KEY] = 1


@helper
def _add_samples(source: NoiseSource, law: int, weight: float, base: Floats, out: Floats) -> None:
    before, after = flat(base), flat(out)
    for i in range(after.size):
        after[i] = before[i] + weight * sample(law, source.tables, source.state)


@kernel
def laplace(source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats) -> None:
    """`noise.laplace`, from the lone generator."""
    most, done = len(source.tables) - 1, 0
    while done < terms:  # a `range` with a step would divide, which a GPU does slowly
        _add_samples(source, min(most, terms - done), weight, out if done else base, out)
        done += most


@helper
def transpose(values: Floats, lanes: int, out: Floats, first: int, step: int) -> None:
    """`simd.transpose`, for one lane."""
    for i in range(len(values) if lanes else 0):
        out[first + i] = values[i, 0]


@kernel
def gaussian(source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats) -> None:
    """`noise.gaussian`, from the lone generator."""
    _add_samples(source, 0, weight * math.sqrt(terms), base, out)
