"""The state of a block of trials, which every stage of a learner reads and writes.

Trials ("lanes") lie on the last axis and are looped over innermost, from a literal 0, which is
the form that the compiler vectorises. A streaming learner is a block of one lane.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from dpverify_kernels.jit import Floats, flat, helper, kernel


class Block(NamedTuple):
    hold: int  # rounds for which each play is held
    constants: Floats  # the learner's own numbers, the learning rate first
    table: Floats  # its fixed data, such as a set of actions
    loss: Floats  # (dim,): this round's, for the driver and the sinks
    totals: Floats  # (dim,): the true sum of earlier losses, for full information only
    noise: Floats  # (width, lanes): the aggregator's, for this round
    coins: Floats  # (coins, lanes): randomness that is not privacy noise
    suffered: Floats  # (lanes,): a bandit's loss on the play it holds
    channel: Floats  # (rows, lanes): the noisy values that all later plays are computed from
    memory: Floats  # (rows, lanes): kept between rounds; starts at zero
    work: Floats  # (rows, lanes): scratch
    play: Floats  # (dim, lanes)


Stage: TypeAlias = Callable[[int, Block], None]


@kernel
def idle(t: int, block: Block) -> None:
    """A stage with nothing to do."""


@helper
def fill(row: Floats, value: float) -> None:
    for lane in range(row.size):
        row[lane] = value


@helper
def copy(values: Floats, out: Floats) -> None:
    cells, copies = flat(values), flat(out)
    for i in range(copies.size):
        copies[i] = cells[i]


@helper
def add_loss(block: Block, row: Floats) -> None:
    """Add each lane's <loss, play> to `row`."""
    for i in range(block.loss.size):
        loss, play = block.loss[i], block.play[i]
        for lane in range(row.size):
            row[lane] += loss * play[lane]


@helper
def noisy_sums(block: Block) -> None:
    """Put the true sums plus the aggregator's noise on the channel."""
    for i in range(block.totals.size):
        total, noise, out = block.totals[i], block.noise[i], block.channel[i]
        for lane in range(out.size):
            out[lane] = total + noise[lane]
