"""The k-ary tree that starts at a random phase, as an aggregator (see `aggregators.py`).

Round t lies at place `phase + t` among the leaves. The noise at the two ends of a node fixes that
at the ends of its children: it walks from the left end by the children's draws, and is corrected
to arrive at the right end. After (scale, levels, padded), `shape` holds the arity, the number of
top nodes, and whether the weights must be whole numbers.

Each lane has a phase of its own, yet all lanes draw together. A lane enters exactly one node of n
leaves in any n rounds, so the draws for a level's next children are made every n rounds, and wait.

The registers are the zero; the phases; the noise at both ends of each top node; and for each lower
level, the running sums of the waiting draws, then the noise at the ends of the current children.
Lanes use the lower levels at different times, so there the cells lie lane by lane, and then
register by register.
"""

import numpy as np

from dpverify_kernels.aggregators import EXTRA, LEVELS, PADDED, SCALE, mix_in
from dpverify_kernels.block import copy
from dpverify_kernels.jit import Floats, flat, helper, kernel
from dpverify_kernels.random.noise import NoiseSource, Sampler, next_phase
from dpverify_kernels.simd import transpose

ARITY, TOPS, WHOLE = EXTRA, EXTRA + 1, EXTRA + 2
_PHASES, _TOP = 1, 2


def registers(arity: int, levels: int, tops: int) -> int:
    return _TOP + 2 * (tops + 1) + 2 * (levels - 1) * (arity + 1)


@helper
def _draw_top(shape: Floats, draw: Sampler, source: NoiseSource, store: Floats) -> None:
    """Each top node that is passed takes the place of one draw of padding."""
    tops = int(shape[TOPS])
    for node in range(1, tops + 1 if shape[PADDED] else 0):
        draw(source, 1, shape[SCALE], store[0], store[_TOP + 2 * node])
        mix_in(1.0, store[_TOP], 1.0, store[_TOP + 2 * node])
    for node in range(tops + 1):
        left = _TOP + 2 * node
        if node:
            mix_in(-1.0, store[left], 1.0, store[left - 1])
        draw(source, 1, shape[SCALE], store[left], store[left + 1])


@helper
def _split(
    shape: Floats, cells: Floats, left: int, right: int, gap: int, own: Floats, dim: int
) -> None:
    """Find the ends of a node's children. Whole weights put all the correction in the middle.

    The node's ends lie in `cells` from `left` and `right`, `gap` cells apart. `own` is the lane's
    part of the children's level.
    """
    arity = int(shape[ARITY])
    middle, each = (arity // 2 + 1, 0.0) if shape[WHOLE] else (arity + 1, 1 / arity)
    for i in range(dim):
        start, walks, ends = cells[left + i * gap], own[i:], own[(arity + 1) * dim + i :]
        missing = cells[right + i * gap] - start - walks[arity * dim]
        rise, at = each * missing, np.uint64(0)
        for child in range(arity + 1):
            ends[at] = start + walks[at] + (child * rise if child < middle else missing)
            at += np.uint64(dim)


@helper
def _descend(shape: Floats, store: Floats, place: int, span: int, first: bool, lane: int) -> int:
    """Split each node that begins at `place`, and return the cell of the noise there."""
    (registers, dim, lanes), cells = store.shape, flat(store)
    arity, lower = int(shape[ARITY]), _TOP + 2 * (int(shape[TOPS]) + 1)
    waiting = (lower * lanes + (registers - lower) * lane) * dim
    left, gap = (_TOP + 2 * (place // span)) * dim * lanes + lane, lanes
    # A walk back from a top node's right end starts with the next node's padding.
    right = left + (2 if shape[WHOLE] else 1) * dim * lanes
    while span > 1:
        if first or place % span == 0:
            _split(shape, cells, left, right, gap, cells[waiting:], dim)
        span //= arity
        left = waiting + (arity + 1 + place // span % arity) * dim
        right, gap, waiting = left + dim, 1, waiting + 2 * (arity + 1) * dim
    return int(left)


@kernel
def phased(
    t: int, shape: Floats, draw: Sampler, source: NoiseSource, store: Floats, out: Floats
) -> None:
    (registers, dim, lanes), cells = store.shape, flat(store)
    arity, span, lower = int(shape[ARITY]), 1, _TOP + 2 * (int(shape[TOPS]) + 1)
    for _ in range(int(shape[LEVELS]) - 1):
        span *= arity
    if t == 0:
        for lane in range(lanes):
            store[_PHASES, 0, lane] = next_phase(source, span)
        _draw_top(shape, draw, source, store)
    if span == 1:
        copy(store[_TOP + 2 * t], out)
        return
    waiting, leaves, each = lower * dim * lanes, span, (registers - lower) * dim
    while leaves > 1:
        if t == 0 or (t - 1) % leaves == 0:
            for child in range(1, arity + 1):
                draw(source, 1, shape[SCALE], out if child > 1 else store[0], out)
                transpose(out, lanes, cells, waiting + child * dim, each)
        waiting, leaves = waiting + 2 * (arity + 1) * dim, leaves // arity
    for lane in range(lanes):
        place = int(store[_PHASES, 0, lane]) + t
        digit = int(np.uint64(place) % np.uint64(arity))
        if t and digit:  # the next leaf of the same parent
            noise = cells[waiting + lane * each + (digit - arity - 1) * dim :]
        else:
            noise = cells[_descend(shape, store, place, span, t == 0, lane) :]
        for i in range(dim):
            out[i, lane] = noise[i]
