"""Lay out a block's arrays, and run the compiled driver on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from numpy.random import SeedSequence

from dpverify.learners.algorithm import Calibration
from dpverify.learners.schedule import Schedule
from dpverify_audits.arrays import Floats, Ints
from dpverify_audits.errors import InputError
from dpverify_audits.runtime.pools import stop_if_abandoned
from dpverify_kernels import aggregators, sinks
from dpverify_kernels.block import Block
from dpverify_kernels.driver import block_runner, noise_runner
from dpverify_kernels.jit import aligned
from dpverify_kernels.random import noise
from dpverify_kernels.random.noise import NoiseSource, Sampler, random_source, tape_source
from dpverify_kernels.sinks import TALLIES, Sink, SinkState, write_buffer

TASK_CELLS = 1 << 22  # trials x rounds x dim in one task: some tens of milliseconds
_BLOCK_CELLS = 1 << 22  # in any one of a block's arrays
_ROW_CELLS = 2048  # lanes x dim, which makes the calls of a round cheap beside its arithmetic
NO_OUTPUT, NO_COUNTS = np.zeros((0, 0, 0)), np.zeros(0, dtype=np.int64)


def child(seed: SeedSequence, *key: int) -> SeedSequence:
    """A stream named by its place, so that no result depends on the order of work."""
    return SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))


def new_block(made: Calibration, lanes: int) -> Block:
    dim = made.domain.dim

    def rows(count: int) -> Floats:
        return aligned(count, lanes)

    return Block(
        made.hold, np.array(made.constants, dtype=np.float64), made.table.copy(), np.zeros(dim),
        np.zeros(dim), rows(made.noise.width), rows(made.coins), aligned(lanes),
        rows(made.channel), rows(made.memory), rows(made.work), rows(dim),
    )  # fmt: skip


def new_store(calibration: Calibration, lanes: int) -> Floats:
    return aligned(calibration.noise.registers, calibration.noise.width, lanes)


def plain_state(rounds: int, stride: int = 1) -> SinkState:
    """The state for sinks that score nothing."""
    return SinkState(stride, False, np.zeros(0), np.zeros((rounds, 0)))


def draw_vectors(draw: Sampler, source: NoiseSource, count: int, width: int, lanes: int) -> Floats:
    """Independent unit draws, shaped (count, width, lanes)."""
    out, store = np.empty((count, width, lanes)), np.zeros((1, width, lanes))
    runner = noise_runner(aggregators.fresh, draw)
    runner(source, np.ones(2), store, 0, out, np.empty(count, dtype=np.int64))
    return out


@dataclass(frozen=True)
class Randomness:
    """Where a run's noise and coins come from."""

    draw: Sampler
    noise: NoiseSource
    draw_coins: Sampler
    coins: NoiseSource


class Engine:
    """Runs one learner on the CPU. Threads may share it: every run has its own arrays."""

    def __init__(self, learner: Schedule) -> None:
        if numba.config.DISABLE_JIT:
            raise InputError(
                "the built-in learners run only compiled, and NUMBA_DISABLE_JIT is set; unset it"
            )
        self.learner, self.calibration = learner, learner.calibration
        plan, cells = self.calibration.noise, learner.spec.rounds * learner.spec.dim
        if plan.aggregator and plan.padded and cells > (most := plan.aggregator.most_padded_cells):
            raise InputError(f"{plan.name} takes at most {most:,} rounds x dim; use kary")
        self.premix = plan.premix  # such noise is made ahead, and played as a tape

    def lanes(self, trials: int) -> int:
        """Trials in a block: enough to fill vector loops, few enough to stay in cache."""
        spec, calibration = self.learner.spec, self.calibration
        noise_rows = calibration.noise.registers * calibration.noise.width
        rows = max(calibration.work, noise_rows, spec.dim)
        if self.premix:
            rows = 2 * spec.rounds * spec.dim
        wanted = min(1024, _ROW_CELLS // spec.dim, trials // 4)  # leave blocks for other threads
        wanted = max(64, wanted - wanted % 64)
        return max(1, min(trials, wanted, _BLOCK_CELLS // rows))

    def chunk(self, rounds: int, lanes: int) -> int:
        """Trials in one task. It depends on sizes alone, never on the number of workers."""
        return lanes * max(1, TASK_CELLS // (rounds * self.learner.spec.dim * lanes))

    def runner(self, sink: Sink, randomness: Randomness | None = None) -> Callable[..., None]:
        """Compile what a run needs. Call it before starting threads, so that Ctrl-C is heard."""
        made = self.calibration
        draws = (noise.tape if self.premix else made.noise.draw, made.draw_coins)
        draws = (randomness.draw, randomness.draw_coins) if randomness else draws
        stages = (made.predict, made.forward, made.learn)
        return self._compile(made.noise.kernel, *draws, *stages, sink)

    def _compile(self, *parts: Any) -> Callable[..., None]:
        return block_runner(*parts)

    def random_draws(self, seed: SeedSequence) -> Randomness:
        plan = self.calibration.noise
        terms = plan.most_terms if plan.law == "laplace" else 1
        sources = random_source(child(seed, 0), terms), random_source(child(seed, 1))
        return Randomness(plan.draw, sources[0], self.calibration.draw_coins, sources[1])

    def taped_draws(self, tape: Floats, coins: Floats, phase: int = 0) -> Randomness:
        """Play unit draws shaped (vectors, width, lanes), and coins (steps, coins, lanes)."""
        draw = noise.gaussian_tape if self.calibration.noise.law == "gaussian" else noise.tape
        if self.premix:
            mix = self.premix(len(tape) // 2, self.calibration.noise.padded)
            tape, draw = mix(tape), noise.tape
        return Randomness(draw, tape_source(tape, phase), noise.tape, tape_source(coins))

    def vector_rounds(self) -> Ints:
        """The round in which each vector of a tape is drawn."""
        rounds, epochs, hold = self.learner.spec.rounds, self.learner.epochs, self.calibration.hold
        if self.premix:
            return np.repeat(np.arange(rounds), 2)
        runner, found = noise_runner(self.calibration.noise.kernel, noise.count_vectors), []
        for (start, stop), shape in zip(pairwise(epochs.starts), epochs.shapes, strict=True):
            steps = np.arange(start, min(stop, rounds), hold)
            cursors = np.zeros(steps.size, np.int64)
            store = np.zeros((self.calibration.noise.registers, 1, 1))
            runner(tape_source(NO_OUTPUT), shape, store, 0, np.zeros((steps.size, 1, 1)), cursors)
            found.append(np.repeat(steps, np.diff(cursors, prepend=0)))
        return np.concatenate(found)

    def run(
        self, losses: Floats, trials: int, lanes: int, seed: SeedSequence, sink: Sink,
        sink_state: SinkState, out: Floats = NO_OUTPUT, counts: Ints = NO_COUNTS,
    ) -> None:  # fmt: skip
        """Play the rounds that `sink_state` covers, in `trials` random trials."""
        randomness, plan = self.random_draws(seed), self.calibration.noise
        if not self.premix:
            self.play(losses, trials, lanes, randomness, sink, sink_state, out, counts)
            return
        rounds = self.learner.spec.rounds
        mix = self.premix(rounds, plan.padded)
        mixed = aligned(rounds, plan.width, lanes, make=np.empty)
        for first in range(0, trials, lanes):
            mix.of_normals(randomness.noise, mixed)
            taped = replace(randomness, draw=noise.tape, noise=tape_source(mixed))
            count, part = min(lanes, trials - first), out[first : first + lanes]
            self.play(losses, count, lanes, taped, sink, sink_state, part, counts)

    def play(
        self, losses: Floats, trials: int, lanes: int, randomness: Randomness, sink: Sink,
        sink_state: SinkState, out: Floats, counts: Ints = NO_COUNTS,
    ) -> None:  # fmt: skip
        runner = self.runner(sink, randomness)
        rounds, epochs = len(sink_state.weights), self.learner.epochs
        sink_state = sink_state._replace(tally=aligned(TALLIES, lanes))
        if sink in (sinks.plays, sinks.channel):
            sink_state = sink_state._replace(buffer=write_buffer(out.shape[2], lanes))
        block, store = new_block(self.calibration, lanes), new_store(self.calibration, lanes)
        state = (randomness.noise, randomness.coins, store, block, epochs, sink_state, losses)
        # One long block goes in spans, between which an interrupt is heard.
        span = rounds if trials > lanes else max(1, TASK_CELLS // block.play.size)
        for start in range(0, rounds, span):
            stop_if_abandoned()
            runner(*state, start, min(rounds, start + span), out, trials, counts)


def fill_plays(engine: Engine, losses: Floats, lanes: int, seed: SeedSequence, out: Floats) -> None:
    """Write one run's plays in each row of `out`."""
    engine.run(losses, len(out), lanes, seed, sinks.plays, plain_state(len(losses)), out)
    argmin, epochs = engine.calibration.domain.argmin, engine.learner.epochs
    if argmin is not None:  # the kernel stopped at the noisy sums
        rates = np.repeat(epochs.constants[:, 0], np.diff(epochs.starts))[: len(losses)]
        out[:] = np.apply_along_axis(argmin, 2, rates[:, None] * out)
