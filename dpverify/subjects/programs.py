"""A built-in learner as a program to align: the real kernels, with a tape for a sampler."""

from functools import cached_property

import numpy as np
from numpy.random import SeedSequence

from dpverify.audits.alignment.program import Layout
from dpverify.audits.arrays import Floats
from dpverify.kernels import sinks
from dpverify.kernels.noise import random_source
from dpverify.learning.engine import Engine, draw_vectors, plain_watch


class LearnerProgram:
    """Hedge is aligned on the log-odds of its plays, which say all that the plays do.

    Other plays are projected or discrete, which can hide what the noise leaves uncovered. They are
    aligned at the noisy values that they are computed from. `coins` seeds the randomness that
    picks arms or directions, which is held fixed.
    """

    def __init__(self, engine: Engine, coins: int = 0) -> None:
        self._engine, recipe, spec = engine, engine.recipe, engine.learner.spec
        self._on_plays = recipe.domain.name == "simplex" and not recipe.coins
        self._rows = spec.dim - 1 if self._on_plays else recipe.channel
        source = random_source(SeedSequence(coins))
        self._coins = draw_vectors(recipe.toss, source, spec.rounds, recipe.coins, 1)

    @cached_property
    def layout(self) -> Layout:
        noise, rounds = self._engine.recipe.noise, self._engine.learner.spec.rounds
        source = (
            "each round's fresh draw" if noise.name == "fresh" else f"the {noise.name} aggregator"
        )
        outputs = np.repeat(np.arange(rounds), self._rows)
        return Layout(noise.law, noise.width, self._engine.vector_rounds(), outputs, source)

    def _play(self, losses: Floats, tapes: Floats, sink: sinks.Sink, rows: int) -> Floats:
        lanes = tapes.shape[1]
        coins = np.broadcast_to(self._coins, (*self._coins.shape[:2], lanes))
        supply = self._engine.tape_supply(tapes.reshape(-1, self.layout.width, lanes), coins)
        out = np.empty((lanes, len(losses), rows))
        self._engine.play(losses, lanes, lanes, supply, sink, plain_watch(len(losses)), out)
        return out

    def run(self, data: Floats, tapes: Floats) -> Floats:
        if self._on_plays:
            plays = self._play(data, tapes, sinks.plays, self._rows + 1)
            with np.errstate(divide="ignore", invalid="ignore"):
                out = np.log(plays[..., 1:] / plays[..., :1])
        else:
            out = self._play(data, tapes, sinks.channel, self._rows)
        return out.reshape(len(out), -1).T

    def first_play(self, losses: Floats) -> Floats:
        """The play of round 1 when the noise is zero."""
        silent = np.zeros((self.layout.width * len(self.layout.vector_rounds), 1))
        return np.asarray(self._play(losses[:1], silent, sinks.plays, losses.shape[1])[0, 0])

    def name_output(self, index: int) -> str:
        t, row = divmod(index, self._rows)
        if self._on_plays:
            return f"the odds of expert {row + 2} against expert 1 in round {t + 1}"
        if self._engine.recipe.bandit and self._rows == 1:
            return f"the value forwarded in round {t + 1}"
        return f"coordinate {row + 1} of the noisy sum in round {t + 1}"
