"""The loop over rounds that joins an aggregator, a learner's stages and a sink.

The parts arrive as function pointers. Each is therefore compiled once, whatever it is combined
with, and since a call works on a whole block of trials its cost is negligible.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from dpverify_kernels.aggregators import Aggregate
from dpverify_kernels.block import Block, Stage, add_loss, fill
from dpverify_kernels.jit import Floats, Ints, entry_point, flat, helper, kernel
from dpverify_kernels.random.noise import NoiseSource, Sampler, tape_source
from dpverify_kernels.sinks import BIN, Sink, SinkState


class Epochs(NamedTuple):
    """The rounds at which the learner starts afresh, and each epoch's numbers."""

    bandit: bool
    starts: Ints  # one more than there are epochs
    constants: Floats
    shapes: Floats


@helper
def _restart(constants: Floats, block: Block, store: Floats) -> None:
    for i in range(constants.size):
        block.constants[i] = constants[i]
    fill(block.totals, 0.0)
    fill(flat(block.memory), 0.0)
    fill(flat(block.channel), 0.0)
    fill(flat(store), 0.0)


@helper
def play_rounds(
    aggregate: Aggregate, draw: Sampler, draw_coins: Sampler,
    predict: Stage, forward: Stage, learn: Stage, sink: Sink,
    noise: NoiseSource, coins: NoiseSource, store: Floats, block: Block, epochs: Epochs,
    sink_state: SinkState, losses: Floats, start: int, stop: int, out: Floats,
) -> None:  # fmt: skip
    """Play rounds `start` to `stop - 1` in every lane of one block."""
    if start == 0:
        fill(flat(sink_state.tally), 0.0)
    epoch = 0
    for t in range(start, stop):
        while t >= epochs.starts[epoch + 1]:
            epoch += 1
        age = t - epochs.starts[epoch]
        if age == 0:
            _restart(epochs.constants[epoch], block, store)
        for i in range(block.loss.size):
            block.loss[i] = losses[t, i]
        step, phase = age // block.hold, age % block.hold
        if phase == 0:
            aggregate(step, epochs.shapes[epoch], draw, noise, store, block.noise)
            if block.coins.size:
                fill(flat(block.coins), 0.0)
                draw_coins(coins, 1, 1.0, block.coins, block.coins)
            predict(step, block)
        if epochs.bandit:
            if phase == 0:
                fill(block.suffered, 0.0)
            add_loss(block, block.suffered)
            if phase == block.hold - 1:
                forward(step, block)
                learn(step, block)
        else:
            for i in range(block.loss.size):
                block.totals[i] += block.loss[i]
        sink(t, block, sink_state, out)


@kernel
def _play_blocks(
    aggregate: Aggregate, draw: Sampler, draw_coins: Sampler,
    predict: Stage, forward: Stage, learn: Stage, sink: Sink,
    noise: NoiseSource, coins: NoiseSource, store: Floats, block: Block, epochs: Epochs,
    sink_state: SinkState, losses: Floats, start: int, stop: int, out: Floats, trials: int,
    counts: Ints,
) -> None:  # fmt: skip
    """Play `trials` trials, a block at a time. If there are `counts`, add each trial's bin."""
    lanes = block.suffered.size
    for first in range(0, trials, lanes):
        play_rounds(
            aggregate, draw, draw_coins, predict, forward, learn, sink,
            noise, coins, store, block, epochs, sink_state,
            losses, start, stop, out[first : first + lanes],
        )  # fmt: skip
        if counts.size and stop == len(sink_state.weights):
            for lane in range(min(lanes, trials - first)):
                counts[int(sink_state.tally[BIN, lane])] += 1


@kernel
def _noise_rounds(
    aggregate: Aggregate, draw: Sampler, source: NoiseSource, shape: Floats, store: Floats,
    start: int, out: Floats, cursors: Ints,
) -> None:  # fmt: skip
    """The aggregator alone: a round's noise in each row of `out`, and the cursor after it."""
    for k in range(len(out)):
        aggregate(start + k, shape, draw, source, store, out[k])
        cursors[k] = source.cursor[0]


_ROW, _MATRIX, _STACK = (types.Array(types.float64, axes, "C") for axes in (1, 2, 3))
_INT, _INTS = types.int64, types.int64[::1]
_SOURCE = numba.typeof(tape_source(np.empty((0, 0, 0))))
_BLOCK = types.NamedTuple(
    (_INT, _ROW, _MATRIX, _ROW, _ROW, _MATRIX, _MATRIX, _ROW, *[_MATRIX] * 4), Block
)
_EPOCHS = types.NamedTuple((types.boolean, _INTS, _MATRIX, _MATRIX), Epochs)
_SINK_STATE = types.NamedTuple((_INT, types.boolean, _ROW, *[_MATRIX] * 4), SinkState)
_LOSSES = types.Array(types.float64, 2, "A", readonly=True)  # so a constant loss takes no memory
_DRAW = types.FunctionType(types.void(_SOURCE, _INT, types.float64, _MATRIX, _MATRIX))
_AGGREGATE = types.FunctionType(types.void(_INT, _ROW, _DRAW, _SOURCE, _STACK, _MATRIX))
_STAGE = types.FunctionType(types.void(_INT, _BLOCK))
_SINK = types.FunctionType(types.void(_INT, _BLOCK, _SINK_STATE, _STACK))
_PARTS = (_AGGREGATE, _DRAW, _DRAW, _STAGE, _STAGE, _STAGE, _SINK)


def _pointer(part: Any, kind: Any) -> Any:
    """The part with its address found once. Given the kernel, Numba finds it in every call.

    Only then does an exception get through, so a part that may raise one is left as it is.
    """
    entry_point(part, kind.signature)
    if getattr(part, "may_raise", False):
        return part
    return types.CompileResultWAP(part.overloads[kind.signature.args])


@cache
def block_runner(*parts: Any) -> Callable[..., None]:
    """Compile the parts and the driver. The result takes what `_play_blocks` does after them."""
    pointers = [_pointer(part, kind) for part, kind in zip(parts, _PARTS, strict=True)]
    state = (_SOURCE, _SOURCE, _STACK, _BLOCK, _EPOCHS, _SINK_STATE)
    signature = types.void(*_PARTS, *state, _LOSSES, _INT, _INT, _STACK, _INT, _INTS)
    return partial(entry_point(_play_blocks, signature), *pointers)


@cache
def noise_runner(aggregate: Aggregate, draw: Sampler) -> Callable[..., None]:
    """Likewise for `_noise_rounds`."""
    signature = types.void(_AGGREGATE, _DRAW, _SOURCE, _ROW, _STACK, _INT, _STACK, _INTS)
    pointers = _pointer(aggregate, _AGGREGATE), _pointer(draw, _DRAW)
    return partial(entry_point(_noise_rounds, signature), *pointers)


@cache
def stage_runner(stage: Stage) -> Stage:
    """Compile one stage, to be called from Python round by round."""
    return entry_point(stage, _STAGE.signature)
