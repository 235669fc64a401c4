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
from dpverify_kernels.simd import SCRATCH, WIDTH, propose_many, scratch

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


@helper
def _propose_group(
    words: Words, table: Floats, weight: float, base: Floats, out: Floats, start: int, stop: int
) -> int:
    """Add the draws that are plainly under the curve, and return a bit for each of the others."""
    missed = 0
    if stop - start == _GROUP:
        for k in range(0, _GROUP, WIDTH):
            missed |= propose_many(words, table, LAYERS - 1, weight, base, out, start + k) << k
        return missed
    for i in range(start, stop):
        z, inside = propose(words[i], table)
        out[i] = base[i] + weight * (z if inside else 0.0)
        missed |= (not inside) << i - start
    return missed


@kernel
def add_ziggurat(source: NoiseSource, law: int, weight: float, base: Floats, out: Floats) -> None:
    """Draws from one of the source's tables. They do not depend on how the cells are grouped.

    The rare draws that need settling are listed, two at a time and without a branch that the
    processor could guess wrongly, and are finished together.
    """
    state, table, cells = source.state, source.tables[law], flat(out)
    places, begun = scratch().view(np.int64), scratch().view(np.uint64)
    done = waiting = 0
    while done < out.size:
        first, count = take(state, out.size - done)
        words, before, after = state[first:], flat(base)[done:], cells[done:]
        for start in range(0, count, _GROUP):
            stop = min(count, start + _GROUP)
            missed = _propose_group(words, table, weight, before, after, start, stop)
            while True:
                for _ in range(2):
                    i, at = start + trailing_zeros(missed) % _GROUP, np.uint64(waiting)
                    places[at], begun[at] = done + i, words[np.uint64(i)]
                    waiting, missed = waiting + (missed != 0), missed & missed - 1
                if not missed:
                    break
            if waiting > SCRATCH - _GROUP - 2 or done + stop == out.size:
                for k in range(waiting):
                    cells[places[k]] += weight * settle(begun[k], law, source.tables, state)
                waiting = 0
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
