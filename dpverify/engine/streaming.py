"""A built-in learner, one round at a time, on the kernels that simulate and audit it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, Self, cast

import numpy as np
from numpy.random import SeedSequence
from numpy.typing import NDArray

from dpverify.engine import feeds
from dpverify.engine.cpu import Engine, child, new_block
from dpverify.engine.deployed import Deployed, Snapshot, Store, within
from dpverify.learners.algorithm import Spec
from dpverify.learners.schedule import epoch_spec, make_schedule
from dpverify_audits.arrays import Floats
from dpverify_audits.errors import InputError
from dpverify_audits.neighbours.losssets import ROUNDING, as_numbers
from dpverify_kernels.driver import stage_runner
from dpverify_kernels.jit import entry_point
from dpverify_kernels.learners.reduction import vector_noise
from dpverify_kernels.streaming import add_if_inside

_CHANGING = (
    "constants",
    "totals",
    "noise",
    "coins",
    "suffered",
    "channel",
    "memory",
    "work",
    "play",
)


@cache
def _adder() -> Callable[..., bool]:
    return entry_point(add_if_inside, "b1(f8[:], f8, f8, f8[::1])")


class Learner(Deployed):
    """A private online learner, as `dpverify.learner` returns it.

    Call `predict`, then `update`, once a round. A refused call changes nothing. It cannot be
    copied, pickled or used after a fork, since two copies would share their noise. With a `state`
    file, each call is on disk before it returns; `close`, or a `with` block, gives the file up.

    Attributes:
        bandit: whether `update` takes the loss suffered, and not the whole loss vector
    """

    def __init__(
        self, spec: Spec, *, endless: bool = False, seed: int | None = None, secure: bool = False,
        store: Store | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if secure and seed is not None:
            raise InputError("secure noise comes from the system and takes no seed; drop one")
        if store and spec.own_code:
            raise InputError(
                "a state file cannot tell whether your own kernel has changed, which could spoil "
                "its noise; use the built-ins, or leave the state out"
            )
        self._spec = replace(spec, secure=True) if secure and not spec.secure else spec
        self._secure = secure and spec.epsilon < math.inf
        self._restarts = endless or bool(spec.restarts)
        self._horizon = math.inf if endless else spec.rounds
        self._seed, self._store = SeedSequence(seed), store
        self._round, self._drawn_for, self._is_closed = 0, -1, False
        self._play: Floats | None = None
        self._saved: tuple[int, bool] | None = None
        self._begin_epoch()
        if store:
            with self._closing_on_failure():
                if snapshot := store.open(self._settings() | {"seed": seed}):
                    self._resume(snapshot, store)
                self._save()

    @property
    def round(self) -> int:
        """How many rounds are finished."""
        return self._round

    def close(self) -> None:
        """Play no more, and let another owner open the `state` file."""
        self._is_closed = True
        if self._store:
            self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _begin_epoch(self) -> None:
        spec = epoch_spec(self._spec, self._round + 1) if self._restarts else self._spec
        engine = Engine(make_schedule(spec))
        calibration = engine.calibration
        randomness = engine.random_draws(child(self._seed, self._round))
        steps, losses = -(-spec.rounds // calibration.hold), calibration.domain.losses
        cells = feeds.SECURE_CELLS_AHEAD if self._secure else feeds.CELLS_AHEAD
        cells = 0 if self._store else cells  # a snapshot holds no draws that were made ahead
        self._noise = (
            feeds.secure_feed(calibration.noise, steps, spec.rounds * losses.radius, cells)
            if self._secure
            else feeds.noise_feed(calibration.noise, randomness.noise, steps, cells)
        )
        self._coins = feeds.coin_feed(
            calibration.draw_coins, randomness.coins, steps, calibration.coins, cells
        )
        self._calibration, self._block = calibration, new_block(calibration, 1)
        self.bandit, self._output = calibration.bandit, self._block.play[:, 0]
        stages = (calibration.predict, calibration.forward, calibration.learn)
        self._predict, self._forward, self._learn = map(stage_runner, stages)
        self._add = _adder()
        self._norm, self._limit = float(losses.norm or 0), losses.radius * (1 + ROUNDING)
        self._start, self._stop = self._round, self._round + spec.rounds

    def _settings(self) -> dict[str, Any]:
        """What a snapshot belongs to. A choice that was left open is named as it was made."""
        spec, calibration = self._spec, self._calibration
        chosen = {"aggregator": calibration.noise.name, "noise": calibration.noise.law}
        return {
            "learner": spec.name, "rounds": self._horizon, "dim": spec.dim, "epsilon": spec.epsilon,
            "delta": spec.delta, "secure": spec.secure, **spec.options(), "batch": calibration.hold,
            **(chosen if calibration.noise.name else {}),
        }  # fmt: skip

    def _arrays(self) -> dict[str, NDArray[Any]]:
        block = {name: getattr(self._block, name) for name in _CHANGING}
        return block | self._noise.memory | self._coins.memory

    def _resume(self, snapshot: Snapshot, store: Store) -> None:
        self._seed, self._round = SeedSequence(snapshot.entropy), snapshot.epoch_start
        self._begin_epoch()
        layouts = [
            {name: (array.shape, array.dtype) for name, array in each.items()}
            for each in (self._arrays(), snapshot.arrays)
        ]
        if layouts[0] != layouts[1] or not self._start <= snapshot.round <= self._stop:
            raise store.damaged("it does not fit its own settings")
        for name, array in self._arrays().items():
            array[...] = snapshot.arrays[name]
        self._round, self._saved = snapshot.round, (snapshot.round, snapshot.has_play)
        if snapshot.has_play:
            self._drawn_for = self._round
            self._play = self._make_play()

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """The file may then be a call behind, and only opening it again shows whether it is."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _save(self) -> None:
        if self._store and (now := (self._round, self._play is not None)) != self._saved:
            entropy = cast(int, self._seed.entropy)
            with self._closing_on_failure():
                self._store.save(Snapshot(entropy, now[0], self._start, now[1], self._arrays()))
            self._saved = now

    def predict(self) -> Floats:
        """Return this round's play, a new array of `dim` numbers. Asking again draws nothing.

        An arm or a sampled expert is one-hot. Raises InputError once all rounds are played.
        """
        self._require_open()
        if self._play is None:
            self._play = self._make_play()
        if self._store:
            self._save()
        return self._play.copy()

    def _make_play(self) -> Floats:
        if self._round == self._stop:
            self._begin_epoch()
        block, calibration = self._block, self._calibration
        step, phase = divmod(self._round - self._start, calibration.hold)
        # A user's argmin may raise. The next call must not draw this round's noise again.
        if phase == 0 and self._drawn_for != self._round:
            block.noise[...] = self._noise.at(step)
            if calibration.coins:
                block.coins[...] = self._coins.at(step)
            self._drawn_for = self._round
            self._predict(step, block)
        argmin, play = calibration.domain.argmin, self._output
        return argmin(calibration.constants[0] * play) if argmin else play

    def update(self, loss: Any) -> None:
        """Finish the round that `predict` began.

        Args:
            loss: the round's `dim` losses or, for a bandit, the one loss suffered. A loss outside
                the learner's set raises InputError, since the noise would not cover it.
        """
        self._finish_round(loss)
        if self._store:
            self._save()

    def _finish_round(self, loss: Any) -> None:
        self._require_open()
        if self._play is None:
            raise InputError(f"round {self._round + 1} has no play yet; call predict before update")
        if self.bandit:
            self._observe_suffered(loss, self._play)
        else:
            self._observe_vector(loss)
        self._round += 1
        self._play = None

    def _observe_vector(self, loss: Any) -> None:
        totals = self._block.totals
        if type(loss) is not np.ndarray or loss.dtype != np.float64 or loss.shape != totals.shape:
            loss = as_numbers("the loss", loss, 1)
            if loss.shape != totals.shape:
                raise InputError(f"the loss must have {totals.size} entries; got {loss.size}")
        if self._secure or not self._add(loss, self._norm, self._limit, totals):
            self._calibration.domain.losses.require(loss[None], self._round)
            totals += np.round(loss / feeds.GRID) * feeds.GRID if self._secure else loss

    def _observe_suffered(self, loss: Any, play: Floats) -> None:
        value = float(loss if isinstance(loss, float) else as_numbers("the loss suffered", loss, 0))
        block, calibration, domain = self._block, self._calibration, self._calibration.domain
        if calibration.forward is vector_noise and domain.losses.norm:
            # This noise shrinks with the play, so the loss must be one that the play allows.
            high = float(domain.losses.extremes(play)[0] @ play)
        else:
            high = min(1.0, domain.radius)
        value = within(value, -high if domain.losses.norm else 0.0, high, self._round)
        step, phase = divmod(self._round - self._start, calibration.hold)
        if self._secure:
            value = round(value / feeds.GRID) * feeds.GRID
        block.suffered[0] = block.suffered[0] + value if phase else value
        if phase == calibration.hold - 1:
            self._forward(step, block)
            self._learn(step, block)

    def _require_open(self) -> None:
        self._require_own_process()
        if self._is_closed:
            raise InputError("this stream is closed; start another, or open its state file again")
        if self._round >= self._horizon:
            raise InputError(
                f"all {self._horizon:,} rounds are played, and the noise covers no more; "
                "ask for more rounds, or leave rounds out if their number is unknown"
            )
