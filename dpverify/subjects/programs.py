"""A built-in learner as a program to align: the real kernels, with a tape for a sampler."""

from functools import cached_property

import numpy as np
from numpy.random import SeedSequence

from dpverify.engine.cpu import Engine, draw_vectors, plain_state
from dpverify_audits.arrays import Floats
from dpverify_audits.interfaces import TapeLayout
from dpverify_kernels import sinks
from dpverify_kernels.random.noise import random_source


class LearnerProgram:
    """Weights are aligned on their log-odds, which say all that they do.

    Other plays are projected or discrete, which can hide what the noise leaves uncovered. If the
    learner has a private channel they are aligned there, at the noisy values that they are computed
    from. `coins` seeds the randomness that picks arms, directions or a tree's phase, which is held
    fixed. The first phase tried is 0.
    """

    def __init__(self, engine: Engine, coins: int = 0) -> None:
        self._engine, calibration, spec = engine, engine.calibration, engine.learner.spec
        is_entropic = calibration.domain.whole_simplex and not calibration.coins
        self._on_odds = is_entropic and not hasattr(spec.learner, "py_func")
        self._on_channel = spec.learner.private_channel
        rows = calibration.channel if self._on_channel else spec.dim
        self._rows = spec.dim - 1 if self._on_odds else rows
        draw, source = calibration.draw_coins, random_source(SeedSequence(coins))
        self._coins = draw_vectors(draw, source, spec.rounds, calibration.coins, 1)
        self._phase = coins and int(np.random.default_rng(coins).integers(1 << 62))

    @cached_property
    def layout(self) -> TapeLayout:
        noise, rounds = self._engine.calibration.noise, self._engine.learner.spec.rounds
        source = f"the {noise.name} aggregator" if noise.name else "each round's fresh draw"
        outputs = np.repeat(np.arange(rounds), self._rows)
        vectors, is_affine = self._engine.vector_rounds(), self._on_channel and not noise.is_own
        return TapeLayout(noise.law, noise.width, vectors, outputs, source, is_affine)

    def _play(self, losses: Floats, tapes: Floats, sink: sinks.Sink, rows: int) -> Floats:
        lanes = tapes.shape[1]
        coins = np.broadcast_to(self._coins, (*self._coins.shape[:2], lanes))
        tapes = tapes.reshape(-1, self.layout.width, lanes)
        randomness = self._engine.taped_draws(tapes, coins, self._phase)
        out = np.empty((lanes, len(losses), rows))
        self._engine.play(losses, lanes, lanes, randomness, sink, plain_state(len(losses)), out)
        return out

    def run(self, data: Floats, tapes: Floats) -> Floats:
        if self._on_odds:
            plays = self._play(data, tapes, sinks.plays, self._rows + 1)
            with np.errstate(divide="ignore", invalid="ignore"):
                out = np.log(plays[..., 1:] / plays[..., :1])
        else:
            sink = sinks.channel if self._on_channel else sinks.plays
            out = self._play(data, tapes, sink, self._rows)
        return out.reshape(len(out), -1).T

    def first_play(self, losses: Floats) -> Floats:
        """The play of round 1 when the noise is zero."""
        silent = np.zeros((self.layout.width * len(self.layout.vector_rounds), 1))
        return np.asarray(self._play(losses[:1], silent, sinks.plays, losses.shape[1])[0, 0])

    def name_output(self, index: int) -> str:
        t, row = divmod(index, self._rows)
        if self._on_odds:
            return f"the odds of expert {row + 2} against expert 1 in round {t + 1}"
        if not self._on_channel:
            return f"coordinate {row + 1} of the play in round {t + 1}"
        if self._engine.calibration.bandit and self._rows == 1:
            return f"the value forwarded in round {t + 1}"
        return f"coordinate {row + 1} of the noisy sum in round {t + 1}"
