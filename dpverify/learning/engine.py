"""Lay out a block's arrays, and run the compiled driver on them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import SeedSequence

from dpverify.audits.arrays import Floats, Ints
from dpverify.audits.errors import InputError
from dpverify.audits.pools import stop_if_abandoned
from dpverify.kernels import aggregators, noise
from dpverify.kernels.block import Block
from dpverify.kernels.driver import block_player, noise_player
from dpverify.kernels.noise import Draw, Source, random_source, tape_source
from dpverify.kernels.sinks import TALLIES, Sink, Watch
from dpverify.learning.assembly import Assembly
from dpverify.learning.correlated import toeplitz_noise
from dpverify.learning.recipe import Recipe

TASK_CELLS = 1 << 22  # trials x rounds x dim in one task: some tens of milliseconds
_BLOCK_CELLS = 1 << 22  # in any one of a block's arrays
_HONAKER_CELLS = 1 << 28  # it draws its padding, a whole tree of noise, before round 1
NO_OUTPUT, NO_COUNTS = np.zeros((0, 0, 0)), np.zeros(0, dtype=np.int64)


def child(seed: SeedSequence, *key: int) -> SeedSequence:
    """A stream named by its place, so that no result depends on the order of work."""
    return SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))


def new_block(recipe: Recipe, lanes: int) -> Block:
    dim = recipe.domain.dim

    def rows(count: int) -> Floats:
        return np.zeros((count, lanes))

    return Block(
        recipe.hold, np.array(recipe.constants, dtype=np.float64), recipe.table.copy(),
        np.zeros(dim), np.zeros(dim), rows(recipe.noise.width), rows(recipe.coins), np.zeros(lanes),
        rows(recipe.channel), rows(recipe.memory), rows(recipe.work), rows(dim),
    )  # fmt: skip


def new_store(recipe: Recipe, lanes: int) -> Floats:
    return np.zeros((recipe.noise.registers, recipe.noise.width, lanes))


def plain_watch(rounds: int, stride: int = 1) -> Watch:
    """A watch for sinks that score nothing."""
    nothing = np.zeros((0, 0))
    return Watch(stride, False, np.zeros(0), np.zeros((rounds, 0)), nothing, nothing)


def draw_vectors(draw: Draw, source: Source, count: int, width: int, lanes: int) -> Floats:
    """Independent unit draws, shaped (count, width, lanes)."""
    out, store = np.empty((count, width, lanes)), np.zeros((1, width, lanes))
    player = noise_player(aggregators.fresh, draw)
    player(source, np.ones(2), store, 0, out, np.empty(count, dtype=np.int64))
    return out


@dataclass(frozen=True)
class Supply:
    """Where a run's noise and coins come from."""

    draw: Draw
    noise: Source
    toss: Draw
    coins: Source


class Engine:
    """Runs one learner on the CPU. Threads may share it: every run has its own arrays."""

    def __init__(self, learner: Assembly) -> None:
        self.learner, self.recipe = learner, learner.recipe
        plan, cells = self.recipe.noise, learner.spec.rounds * learner.spec.dim
        if plan.name == "honaker" and plan.padded and cells > _HONAKER_CELLS:
            raise InputError(f"honaker takes at most {_HONAKER_CELLS:,} rounds x dim; use kary")
        # Exact Toeplitz noise is a convolution of all draws, made ahead and played as a tape.
        self.premixed = plan.name == "toeplitz"

    def lanes(self, trials: int) -> int:
        """Trials in a block: enough to fill vector loops, few enough to stay in cache."""
        spec, recipe = self.learner.spec, self.recipe
        rows = max(recipe.work, recipe.noise.registers * recipe.noise.width, spec.dim)
        if self.premixed:
            rows = 2 * spec.rounds * spec.dim
        wanted = 256 if spec.dim <= 4 else 128 if spec.dim <= 8 else 64
        if trials <= 4 * wanted:  # leave a few blocks for the threads to share
            wanted = 64
        return max(1, min(trials, wanted, _BLOCK_CELLS // rows))

    def chunk(self, rounds: int, lanes: int) -> int:
        """Trials in one task. It depends on sizes alone, never on the number of workers."""
        return lanes * max(1, TASK_CELLS // (rounds * self.learner.spec.dim * lanes))

    def player(
        self, sink: Sink, draw: Draw | None = None, toss: Draw | None = None
    ) -> Callable[..., None]:
        """Compile what a run needs. Call it before starting threads, so that Ctrl-C is heard."""
        recipe = self.recipe
        draw = draw or (noise.tape if self.premixed else recipe.noise.draw)
        stages = (recipe.predict, recipe.forward, recipe.learn)
        return block_player(recipe.noise.kernel, draw, toss or recipe.toss, *stages, sink)

    def random_supply(self, seed: SeedSequence) -> Supply:
        plan = self.recipe.noise
        terms = plan.most_terms if plan.law == "laplace" else 1
        sources = random_source(child(seed, 0), terms), random_source(child(seed, 1))
        return Supply(plan.draw, sources[0], self.recipe.toss, sources[1])

    def tape_supply(self, tape: Floats, coins: Floats) -> Supply:
        """Play unit draws shaped (vectors, width, lanes), and coins (steps, coins, lanes)."""
        draw = noise.gaussian_tape if self.recipe.noise.law == "gaussian" else noise.tape
        if self.premixed:
            tape, draw = toeplitz_noise(tape, self.recipe.noise.padded), noise.tape
        return Supply(draw, tape_source(tape), noise.tape, tape_source(coins))

    def vector_rounds(self) -> Ints:
        """The round in which each vector of a tape is drawn."""
        rounds, epochs, hold = self.learner.spec.rounds, self.learner.epochs, self.recipe.hold
        if self.premixed:
            return np.repeat(np.arange(rounds), 2)
        player, found = noise_player(self.recipe.noise.kernel, noise.count_vectors), []
        for start, stop, shape in zip(
            epochs.starts, epochs.starts[1:], epochs.shapes, strict=False
        ):
            steps = np.arange(start, min(stop, rounds), hold)
            cursors, store = (
                np.zeros(steps.size, np.int64),
                np.zeros((self.recipe.noise.registers, 1, 1)),
            )
            player(tape_source(NO_OUTPUT), shape, store, 0, np.zeros((steps.size, 1, 1)), cursors)
            found.append(np.repeat(steps, np.diff(cursors, prepend=0)))
        return np.concatenate(found)

    def run(
        self, losses: Floats, trials: int, lanes: int, seed: SeedSequence, sink: Sink, watch: Watch,
        out: Floats = NO_OUTPUT, counts: Ints = NO_COUNTS,
    ) -> None:  # fmt: skip
        """Play the rounds that `watch` covers, in `trials` random trials."""
        supply, plan = self.random_supply(seed), self.recipe.noise
        if not self.premixed:
            self.play(losses, trials, lanes, supply, sink, watch, out, counts)
            return
        for first in range(0, trials, lanes):
            draws = draw_vectors(
                plan.draw, supply.noise, 2 * self.learner.spec.rounds, plan.width, lanes
            )
            mixed = tape_source(toeplitz_noise(draws, plan.padded))
            taped = Supply(noise.tape, mixed, supply.toss, supply.coins)
            count = min(lanes, trials - first)
            self.play(losses, count, lanes, taped, sink, watch, out[first : first + count], counts)

    def play(
        self, losses: Floats, trials: int, lanes: int, supply: Supply, sink: Sink, watch: Watch,
        out: Floats, counts: Ints = NO_COUNTS,
    ) -> None:  # fmt: skip
        player, rounds = self.player(sink, supply.draw, supply.toss), len(watch.weights)
        watch = watch._replace(tally=np.zeros((TALLIES, lanes)))
        block, store = new_block(self.recipe, lanes), new_store(self.recipe, lanes)
        state = (supply.noise, supply.coins, store, block, self.learner.epochs, watch, losses)
        # One long block goes in spans, between which an interrupt is heard.
        span = rounds if trials > lanes else max(1, TASK_CELLS // block.play.size)
        for start in range(0, rounds, span):
            stop_if_abandoned()
            player(*state, start, min(rounds, start + span), out, trials, counts)
