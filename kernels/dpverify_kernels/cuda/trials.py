"""The CUDA kernel: each thread plays a trial through the CPU's driver, in a block of one lane."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numba.cuda import types

from dpverify_kernels.block import Block, fill
from dpverify_kernels.cuda.binding import SIMULATED, on_device
from dpverify_kernels.cuda.draws import seed_trial
from dpverify_kernels.driver import Epochs, play_rounds
from dpverify_kernels.jit import Floats, Ints, Words, flat, helper
from dpverify_kernels.random.bits import LONE
from dpverify_kernels.random.noise import NoiseSource
from dpverify_kernels.sinks import BIN, BINS, TALLIES, SinkState

STREAMS = 2  # a trial's noise, and its coins
# numba-cuda warns below 128 blocks. The simulator starts a Python thread for each of ours.
_THREADS, _LEAST_BLOCKS, _MOST_BLOCKS = (4, 1, 2) if SIMULATED else (128, 128, 4096)
# Left alone, the compiler takes so many registers that a processor holds only two blocks. With
# nothing to link, link-time optimisation would only double the wait.
_OPTIONS = {} if SIMULATED else {"max_registers": 128, "lto": False}


class ThreadSizes(NamedTuple):
    """What is fixed when the kernel is compiled. The sizes are rows of the block's arrays."""

    resumes: bool  # whether a trial may span several launches
    bandit: bool
    held: bool  # whether a play may last several rounds; if not, a round needs no division
    constants: int
    dim: int
    width: int
    registers: int
    coins: int
    channel: int
    memory: int
    work: int

    @property
    def cells(self) -> int:
        """The floats that a thread keeps, which is no fewer than `_carry` moves."""
        rows = self.coins + self.channel + self.memory + self.work + 4 * self.dim
        noise = (self.registers + 1) * max(1, self.width)
        return self.constants + noise + rows + 1 + TALLIES


@helper
def _move(values: Any, kept: Any, at: int, saving: bool) -> int:
    """Copy `values` to or from `kept[at:]`, and return the next free place."""
    for i in range(values.size):
        if saving:
            kept[at + i] = values[i]
        else:
            values[i] = kept[at + i]
    return int(at + values.size)


@helper
def _carry(store: Floats, block: Block, tally: Floats, kept: Floats, saving: bool) -> None:
    """Save or restore a trial between launches. A loop over the arrays would pin them in memory."""
    at = _move(flat(store), kept, 0, saving)
    at = _move(flat(tally), kept, at, saving)
    at = _move(block.constants, kept, at, saving)
    at = _move(block.totals, kept, at, saving)
    at = _move(block.suffered, kept, at, saving)
    at = _move(flat(block.noise), kept, at, saving)
    at = _move(flat(block.coins), kept, at, saving)
    at = _move(flat(block.channel), kept, at, saving)
    at = _move(flat(block.memory), kept, at, saving)
    at = _move(flat(block.work), kept, at, saving)
    _move(flat(block.play), kept, at, saving)


@helper
def _clear(block: Block) -> None:
    """Zero what the driver does not: local arrays start as rubbish, where the CPU's are zeros."""
    fill(flat(block.noise), 0.0)
    fill(flat(block.work), 0.0)
    fill(flat(block.play), 0.0)
    fill(block.suffered, 0.0)


def _kernel(layout: ThreadSizes, parts: tuple[Any, ...]) -> Callable[..., None]:
    aggregate, draw, draw_coins, predict, forward, learn, sink = map(on_device, parts)
    play, seed, move, carry, clear = map(
        on_device, (play_rounds, seed_trial, _move, _carry, _clear)
    )
    resumes, bandit, held, constants, dim, width, registers, coins, channel, memory, work = layout
    # CUDA has no empty local array, so those that may be empty are cut from one of a row or more.
    some_constants, some_width, some_coins, some_channel, some_memory, some_work = (
        max(1, size) for size in (constants, width, coins, channel, memory, work)
    )

    def play_trials(
        tables: Floats, table: Floats, hold: int,
        starts: Ints, epoch_constants: Floats, shapes: Floats,
        stride: int, logarithmic: bool, direction: Floats, weights: Floats, curves: Floats,
        losses: Floats, keys: Words, counts: Ints, counting: bool,
        first: int, trials: int, start: int, stop: int,
        out: Floats, kept: Floats, kept_words: Words,
    ) -> None:  # fmt: skip
        """Play rounds `start` to `stop - 1` of `trials` trials, numbered from `first`."""
        histogram = cuda.shared.array(BINS, np.int32)
        for k in range(cuda.threadIdx.x, BINS, _THREADS):
            histogram[k] = 0
        cuda.syncthreads()

        no_tape, no_cursor = cuda.local.array((1, 1, 1), np.float64), cuda.local.array(1, np.int64)
        noise = NoiseSource(cuda.local.array(LONE, np.uint64), tables, no_tape, no_cursor)
        coin_source = NoiseSource(cuda.local.array(LONE, np.uint64), tables, no_tape, no_cursor)
        store = cuda.local.array((registers, some_width, 1), np.float64)
        block = Block(
            hold if held else 1,
            cuda.local.array(some_constants, np.float64)[:constants],
            table,
            cuda.local.array(dim, np.float64),
            cuda.local.array(dim, np.float64),
            cuda.local.array((some_width, 1), np.float64)[:width],
            cuda.local.array((some_coins, 1), np.float64)[:coins],
            cuda.local.array(1, np.float64),
            cuda.local.array((some_channel, 1), np.float64)[:channel],
            cuda.local.array((some_memory, 1), np.float64)[:memory],
            cuda.local.array((some_work, 1), np.float64)[:work],
            cuda.local.array((dim, 1), np.float64),
        )
        epochs = Epochs(bool(bandit), starts, epoch_constants, shapes)
        tally = cuda.local.array((TALLIES, 1), np.float64)
        own_direction = cuda.local.array(dim, np.float64)
        move(own_direction, direction, 0, False)
        sink_state = SinkState(
            stride, logarithmic, own_direction, weights, curves, tally, tally[:0]
        )

        for trial in range(cuda.grid(1), trials, cuda.gridsize(1)):
            clear(block)
            seed(keys[0], first + trial, noise.state)
            seed(keys[1], first + trial, coin_source.state)
            if resumes and start:
                carry(store, block, tally, kept[:, trial], False)
                move(noise.state, kept_words[:, trial], 0, False)
                move(coin_source.state, kept_words[:, trial], LONE, False)
            play(
                aggregate, draw, draw_coins, predict, forward, learn, sink,
                noise, coin_source, store, block, epochs, sink_state,
                losses, start if resumes else 0, stop, out[trial : trial + 1],
            )  # fmt: skip
            if resumes and stop < len(weights):
                carry(store, block, tally, kept[:, trial], True)
                move(noise.state, kept_words[:, trial], 0, True)
                move(coin_source.state, kept_words[:, trial], LONE, True)
            elif counting:
                cuda.atomic.add(histogram, int(tally[BIN, 0]), 1)

        cuda.syncthreads()
        for k in range(cuda.threadIdx.x, BINS, _THREADS):
            if histogram[k]:
                cuda.atomic.add(counts, k, histogram[k])

    return play_trials


_ROW, _MATRIX, _STACK = (types.Array(types.float64, axes, "C") for axes in (1, 2, 3))
_INT, _INTS, _WORDS, _FLAG = types.int64, types.int64[::1], types.uint64[:, ::1], types.boolean
SIGNATURE = (
    _STACK, _MATRIX, _INT, _INTS, _MATRIX, _MATRIX, _INT, _FLAG, _ROW, _MATRIX, _MATRIX,
    _MATRIX, _WORDS, _INTS, _FLAG, _INT, _INT, _INT, _INT, _STACK, _MATRIX, _WORDS,
)  # fmt: skip


@cache
def trial_runner(layout: ThreadSizes, *parts: Any) -> Any:
    """Compile the kernel for these sizes and for `driver.block_runner`'s parts."""
    return cuda.jit(SIGNATURE, **_OPTIONS)(_kernel(layout, parts))


def grid(trials: int) -> tuple[int, int]:
    """Blocks, and threads in each. Streams go by trial number, so no result depends on these."""
    return min(_MOST_BLOCKS, max(_LEAST_BLOCKS, -(-trials // _THREADS))), _THREADS
