"""What is kept of each round. `out` has a row a trial, which may be fewer than the lanes."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from dpverify_kernels.block import Block, add_loss, copy, fill
from dpverify_kernels.elementary import larger, log, smaller
from dpverify_kernels.jit import Floats, aligned, flat, helper, kernel
from dpverify_kernels.simd import WIDTH, transpose

BINS = 256
TALLIES = 4
BIN, _SUMMARY, _LINEAR, _GROUP = range(TALLIES)  # the rows of the tally
OFFSET, GAIN, CELLS = 0, 1, 2  # the columns of a curve
_NOTHING = np.zeros((0, 0))
_RUN = 64  # cells of one trial that are stored at once


class SinkState(NamedTuple):
    """What a sink is to look for, and its running sums."""

    stride: int  # rounds between the readings of `losses`
    logarithmic: bool  # summarise the play's logarithms, not the play
    direction: Floats  # (dim,): a round's summary is <direction, play>
    weights: Floats  # (rounds, 3): its weight in the score, in its group, and the group it ends
    curves: Floats = _NOTHING  # a lookup table for each group; the last row places the bins
    tally: Floats = _NOTHING  # (TALLIES, lanes); starts at zero
    buffer: Floats = _NOTHING  # the latest rounds' rows; see `write_buffer`


Sink: TypeAlias = Callable[[int, Block, SinkState, Floats], None]


def write_buffer(rows: int, lanes: int) -> Floats:
    """For a sink that keeps `rows` numbers a round. Memory takes a long run of a trial's cells
    several times as quickly as short ones, so rounds are gathered until they make one."""
    if not 0 < rows < _RUN or lanes < WIDTH:
        return _NOTHING
    whole = math.lcm(rows, WIDTH)  # cells that are whole rounds, and whole vectors
    cells = whole * math.ceil(_RUN / whole)
    return aligned(cells, lanes + WIDTH, make=np.empty)  # or its rows would share cache sets


@helper
def _keep(values: Floats, t: int, sink_state: SinkState, out: Floats) -> None:
    (trials, rounds, dim), buffer = out.shape, sink_state.buffer
    if not len(buffer):
        transpose(values, trials, flat(out), t * dim, rounds * dim)
        return
    earlier = t * dim % len(buffer)
    for i in range(dim):
        copy(values[i], buffer[earlier + i][: values.shape[1]])
    if earlier + dim == len(buffer) or t + 1 == len(sink_state.weights):
        transpose(buffer[: earlier + dim], trials, flat(out), t * dim - earlier, rounds * dim)


@kernel
def plays(t: int, block: Block, sink_state: SinkState, out: Floats) -> None:
    _keep(block.play, t, sink_state, out)


@kernel
def channel(t: int, block: Block, sink_state: SinkState, out: Floats) -> None:
    _keep(block.channel, t, sink_state, out)


@kernel
def losses(t: int, block: Block, sink_state: SinkState, out: Floats) -> None:
    """The total loss so far, every `stride` rounds. It is left in the tally at the end."""
    spent = sink_state.tally[_LINEAR]
    add_loss(block, spent)
    if (t + 1) % sink_state.stride == 0 or t + 1 == len(sink_state.weights):
        for lane in range(len(out)):
            out[lane, t // sink_state.stride, 0] = spent[lane]


@kernel
def _summarise(block: Block, sink_state: SinkState) -> None:
    summary, direction = sink_state.tally[_SUMMARY], sink_state.direction
    fill(summary, 0.0)
    i = 0
    while i < direction.size:
        weight, play = direction[i], block.play[i]
        i += 1
        if not sink_state.logarithmic:
            for lane in range(summary.size):
                summary[lane] += weight * play[lane]
        elif i < direction.size and direction[i] == -weight:  # one logarithm serves both
            other = block.play[i]
            i += 1
            for lane in range(summary.size):
                summary[lane] += weight * log(play[lane] / other[lane])
        else:
            for lane in range(summary.size):
                summary[lane] += weight * log(play[lane])


@kernel
def summaries(t: int, block: Block, sink_state: SinkState, out: Floats) -> None:
    """One number a round, on which a score is fitted."""
    _summarise(block, sink_state)
    for lane in range(len(out)):
        out[lane, t, 0] = sink_state.tally[_SUMMARY, lane]


@helper
def _place(values: Floats, curve: Floats, cells: int, out: Floats) -> None:
    """The cell of each value, still as a float. NaN goes to the first."""
    offset, gain = curve[OFFSET], curve[GAIN]
    for lane in range(out.size):
        out[lane] = smaller(larger((values[lane] - offset) * gain, 0.0), cells - 1.0)


@kernel
def score(t: int, block: Block, sink_state: SinkState, out: Floats) -> None:
    """Score the plays as they come, and leave each trial's bin in the tally at the end.

    The score is linear in the summaries, plus a curve of each group's weighted sum.
    """
    _summarise(block, sink_state)
    tally = sink_state.tally
    summary, linear, group, cell = tally[_SUMMARY], tally[_LINEAR], tally[_GROUP], tally[BIN]
    in_score, in_group = sink_state.weights[t, 0], sink_state.weights[t, 1]
    ended = int(sink_state.weights[t, 2])
    for lane in range(summary.size):
        linear[lane] += in_score * summary[lane]
        group[lane] += in_group * summary[lane]
    if ended >= 0:
        values = sink_state.curves[ended, CELLS:]
        _place(group, sink_state.curves[ended], values.size, cell)
        for lane in range(summary.size):
            linear[lane] += values[np.uint32(cell[lane])]
        fill(group, 0.0)
    if t + 1 == len(sink_state.weights):
        _place(linear, sink_state.curves[-1], BINS, cell)
