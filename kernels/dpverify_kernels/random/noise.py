"""Where noise comes from: a sampler for each law, and a tape that stands in for any of them.

Each has one signature. It sets `out = base + weight * (the sum of `terms` unit draws)`, on arrays
shaped (coordinates, lanes), where a lane is a trial. `base` may be `out` itself. `terms` >= 1.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dpverify_kernels.jit import Floats, Ints, Words, flat, helper, kernel
from dpverify_kernels.random import ziggurat
from dpverify_kernels.random.bits import (
    borrow,
    new_state,
    next_word,
    restore,
    step,
    take,
    unit_interval,
)
from dpverify_kernels.random.ziggurat import LAYERS, propose, settle
from dpverify_kernels.simd import WIDTH, propose_many

_GROUP = 64  # draws whose rejections are gathered in the bits of one word


class NoiseSource(NamedTuple):
    """A random stream, or a tape shaped (vectors, coordinates, lanes) and the place reached."""

    state: Words
    tables: Floats
    tape: Floats
    cursor: Ints  # the tape's next vector, and then its phase


Sampler: TypeAlias = Callable[[NoiseSource, int, float, Floats, Floats], None]


def random_source(seed: np.random.SeedSequence, most_terms: int = 1) -> NoiseSource:
    """A stream whose Laplace sums of up to `most_terms` draws cost one word each."""
    tables = ziggurat.tables(max(1, most_terms))
    return NoiseSource(new_state(seed), tables, np.empty((0, 0, 0)), np.zeros(1, dtype=np.int64))


def tape_source(tape: Floats, phase: int = 0) -> NoiseSource:
    """A source that plays `tape` from its start, and gives every lane this phase."""
    tape, cursor = np.require(tape, np.float64, ["C", "W"]), np.array([0, phase], np.int64)
    return NoiseSource(np.empty(0, np.uint64), np.empty((0, 0, 0)), tape, cursor)


@helper
def next_phase(source: NoiseSource, phases: int) -> int:
    """A whole number below `phases`: uniform from a stream, and fixed on a tape."""
    if source.state.size:
        return int(unit_interval(next_word(source.state)) * phases)
    return int(source.cursor[1] % phases)


@kernel
def add_ziggurat(source: NoiseSource, law: int, weight: float, base: Floats, out: Floats) -> None:
    """Draws from one of the source's tables. They do not depend on how the cells are grouped."""
    state, table = source.state, source.tables[law]
    done = 0
    while done < out.size:
        first, count = take(state, out.size - done)
        words, before, after = state[first:], flat(base)[done:], flat(out)[done:]
        whole = count - count % _GROUP
        for group in range(0, whole, _GROUP):
            missed = 0
            for k in range(0, _GROUP, WIDTH):
                bits = propose_many(words, table, LAYERS - 1, weight, before, after, group + k)
                missed |= bits << k
            while missed:
                i = group + trailing_zeros(missed)
                after[i] += weight * settle(words[i], law, source.tables, state)
                missed &= missed - 1
        for i in range(whole, count):
            z, inside = propose(words[i], table)
            if not inside:
                z = settle(words[i], law, source.tables, state)
            after[i] = before[i] + weight * z
        done += count


@kernel
def laplace(source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats) -> None:
    """Independent Laplace coordinates: density exp(-l1 norm)."""
    most = len(source.tables) - 1
    for done in range(0, terms, most):
        add_ziggurat(source, min(most, terms - done), weight, out if done else base, out)


@kernel
def gaussian(source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats) -> None:
    """Independent standard normal coordinates."""
    add_ziggurat(source, 0, weight * math.sqrt(terms), base, out)


@kernel
def uniform(source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats) -> None:
    """One uniform draw on [0, 1) a cell, whatever `terms` is: the coins that pick arms."""
    before, after = flat(base), flat(out)
    generator = borrow(source.state)
    for i in range(out.size):
        word, generator = step(generator)
        after[i] = before[i] + weight * unit_interval(word)
    restore(source.state, generator)


@helper
def _add_next_vector(source: NoiseSource, weight: float, base: Floats, out: Floats) -> None:
    vector, before, after = flat(source.tape[source.cursor[0]]), flat(base), flat(out)
    source.cursor[0] += 1
    for i in range(out.size):
        after[i] = before[i] + weight * vector[i]


@kernel
def tape(source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats) -> None:
    """The tape's next vector, which stands for the whole sum."""
    _add_next_vector(source, weight, base, out)


@kernel
def gaussian_tape(
    source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats
) -> None:
    """The tape's next vector, widened as a sum of normal draws is."""
    _add_next_vector(source, weight * math.sqrt(terms), base, out)


@kernel
def term_tape(source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats) -> None:
    """The sum of the tape's next `terms` vectors."""
    for term in range(terms):
        _add_next_vector(source, weight, out if term else base, out)


@kernel
def count_vectors(
    source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats
) -> None:
    """Move the cursor as `tape` would, to learn how long a tape must be."""
    source.cursor[0] += 1


@kernel
def count_terms(source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats) -> None:
    """Move the cursor as `term_tape` would."""
    source.cursor[0] += terms
