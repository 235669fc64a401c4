"""Neighbouring loss sequences worth trying: which round changes, and between which corners."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from dpverify.audits.arrays import Floats
from dpverify.audits.errors import InputError
from dpverify.audits.findings import Pair
from dpverify.learning.losssets import LossSet

MOST_CELLS = 1 << 24  # in one audited sequence
# Sampling is strongest at the shortest horizons. Alignment looks on both sides of powers of two.
SAMPLED = ((2, 3, 4, 16), (2,))
ALIGNED = ((2, 3, 4, 8, 9, 16, 17, 65), (2, 4))


def sizes(
    rounds: int | None, dim: int | None, sweep: tuple[tuple[int, ...], tuple[int, ...]]
) -> list[tuple[int, int]]:
    """The (rounds, dim) to try. A sweep takes its larger dimensions at one horizon only."""
    horizons, dims = sweep
    found = list(product([rounds] if rounds else horizons, [dim or dims[0]]))
    if not rounds and not dim:
        found += [(horizons[len(horizons) // 2], more) for more in dims[1:]]
    if max(t * n for t, n in found) > MOST_CELLS:
        raise InputError(f"an audit takes at most {MOST_CELLS:,} rounds x dim; use fewer")
    return found


def _words(loss: Floats) -> str:
    cells = [f"{value:.3g}" for value in loss[:4]] + ["..."] * (loss.size > 4)
    return f"({', '.join(cells)})"


def changed(base: Floats, at: int, first: Floats, second: Floats) -> Pair:
    """`base`, with round `at` replaced in two ways."""
    a, b = base.copy(), base.copy()
    a[at], b[at] = first, second
    rounds, dim = base.shape
    label = f"round {at + 1} of {rounds:,} (dim {dim}) is {_words(first)} or {_words(second)}"
    return Pair(a, b, label)


def first_round_pairs(base: Floats, losses: LossSet, corners: int) -> Iterator[Pair]:
    """Round 1 lies under the most nodes. A user's own first loss is tried as well."""
    ends = losses.corners()
    for first, second in ends[:corners]:
        yield changed(base, 0, first, second)
    if base.any():
        far = max((end for pair in ends for end in pair), key=lambda end: np.ptp(end - base[0]))
        yield changed(base, 0, base[0], far)


def searched_pairs(base: Floats, losses: LossSet) -> Iterator[Pair]:
    """Every corner in round 1, then the widest change in a few later rounds."""
    yield from first_round_pairs(base, losses, 3)
    rounds = len(base)
    half = 1 << max(0, (rounds - 1).bit_length() - 1)
    for at in sorted({1, half - 1, rounds - 1} & set(range(1, rounds))):
        yield changed(base, at, *losses.corners()[0])
