"""Both audits of a built-in learner."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from dpverify.audits import sampling
from dpverify.audits.alignment import align_programs
from dpverify.audits.arrays import Floats
from dpverify.audits.claims import Claim
from dpverify.audits.errors import InputError
from dpverify.audits.findings import AlignmentFinding, Event, Pair, SamplingFinding
from dpverify.audits.settings import Settings
from dpverify.learning.assembly import make_spec
from dpverify.learning.devices import open_engine
from dpverify.learning.losssets import LossSet, as_numbers
from dpverify.learning.recipe import Spec
from dpverify.simulation import fill_plays
from dpverify.streaming import Learner
from dpverify.subjects import pairs
from dpverify.subjects.probes import MOST_WATCHED, LearnerCandidate
from dpverify.subjects.programs import LearnerProgram
from dpverify.subjects.scores import KIND

_COIN_TAPES = 4  # a bandit's cost depends on what it happens to play
_EAGER = "at a raised learning rate"
_DEFAULT_TRIALS, _DEFAULT_CELLS = 2_000_000, 200_000_000


@dataclass(frozen=True)
class _Plays:
    """The learner as a plain mechanism, for the general auditor."""

    spec: Spec

    def __call__(self, losses: Floats, rng: np.random.Generator, size: int) -> Floats:
        engine = open_engine(replace(self.spec, rounds=len(losses), dim=losses.shape[1]))
        plays, seed = np.empty((size, *losses.shape)), SeedSequence(rng.integers(1 << 63, size=2))
        fill_plays(engine, losses, engine.lanes(size), seed, plays)
        return plays


@dataclass(frozen=True)
class _SecurePlays:
    """The deployment mode, which exists only as a streaming learner."""

    spec: Spec

    def __call__(self, losses: Floats) -> Floats:
        spec = replace(self.spec, rounds=len(losses), dim=losses.shape[1])
        learner, plays = (
            Learner(spec, endless=False, seed=None, secure=True),
            np.empty(losses.shape),
        )
        bandit = open_engine(spec).recipe.bandit
        for play, loss in zip(plays, losses, strict=True):
            play[:] = learner.predict()
            learner.update(float(play @ loss) if bandit else loss)
        return plays


@dataclass(frozen=True)
class BuiltIn:
    """A learner, with the sizes, the losses or the one pair to audit it on."""

    name: str
    epsilon: float
    delta: float
    options: dict[str, Any]
    rounds: int | None = None
    dim: int | None = None
    losses: Floats | None = None
    pair: Pair | None = None
    secure: bool = False
    device: str = "cpu"

    def spec(self, rounds: int, dim: int) -> Spec:
        return make_spec(self.name, rounds, dim, self.epsilon, self.delta, **self.options)

    def loss_set(self, dim: int) -> LossSet:
        return open_engine(self.spec(2, dim)).recipe.domain.losses

    def on_pair(self, pair: Pair) -> "BuiltIn":
        a, b = as_numbers("input a", pair.a, 2), as_numbers("input b", pair.b, 2)
        if a.shape != b.shape or (a != b).any(axis=1).sum() > 1:
            raise InputError("a learner's two inputs must have one shape, and differ in one round")
        self.loss_set(a.shape[1]).require(np.vstack([a, b]))
        return replace(self, pair=Pair(a, b, pair.label))

    def _bases(self, sweep: Any) -> list[Floats]:
        given = self.pair.a if self.pair else self.losses
        if given is not None:
            pairs.sizes(len(given), given.shape[1], sweep)
            return [np.array(given)]
        return [np.zeros(size) for size in pairs.sizes(self.rounds, self.dim, sweep)]

    def _candidate(self, pair: Pair) -> LearnerCandidate:
        spec = self.spec(*pair.a.shape)
        if pair.label.endswith(_EAGER):
            explores = self.name in ("exp3", "bandit-linear") and spec.geometry is None
            spec = replace(spec, eta=50.0, gamma=0.01 if explores else None)
        return LearnerCandidate(spec, pair, self.device)

    def _sampled_pairs(self) -> Iterator[Pair]:
        if self.pair:
            yield self.pair
            return
        for index, base in enumerate(self._bases(pairs.SAMPLED)):
            recipe = open_engine(self.spec(*base.shape), self.device).recipe
            corners = 2 if index == 0 and len(base) <= 8 else 1
            found = list(pairs.first_round_pairs(base, recipe.domain.losses, corners))
            yield from found
            # Privacy holds at any rate, and only a high one lets the plays show the feedback.
            if recipe.bandit and index == 0 and self.options.get("eta") is None:
                yield replace(found[0], label=f"{found[0].label}, {_EAGER}")

    def _general(self, float_bits: bool) -> _Plays | _SecurePlays | None:
        """The learner as a plain mechanism, where scoring inside the kernel will not do."""
        spec = self.spec(2, self._bases(pairs.SAMPLED)[0].shape[1])
        if not (self.secure or float_bits or open_engine(spec).recipe.domain.argmin):
            return None
        if self.device != "cpu":
            raise InputError(
                "float-bits, secure and a custom geometry run on the CPU; drop the device"
            )
        if self.secure:
            Learner(spec, endless=False, seed=None, secure=True)  # refuse what it does not support
        return _SecurePlays(spec) if self.secure else _Plays(spec)

    def default_budget(self, float_bits: bool) -> tuple[int, float | None]:
        """Trials and seconds. Kernels get trials alone, so that a seed fixes the result."""
        base = self._bases(pairs.SAMPLED)[-1]
        cells = min(len(base), MOST_WATCHED) * base.shape[1]
        trials = max(20_000, min(_DEFAULT_TRIALS, _DEFAULT_CELLS // cells))
        return trials, 10.0 if self._general(float_bits) else None

    def sample(self, claim: Claim, settings: Settings) -> SamplingFinding:
        found = list(self._sampled_pairs())
        if general := self._general(settings.float_bits):
            plain = [pair for pair in found if not pair.label.endswith(_EAGER)]
            return sampling.audit_function(general, plain, claim, settings)
        return sampling.audit_candidates([self._candidate(pair) for pair in found], claim, settings)

    def retest(self, event: Event, claim: Claim, settings: Settings) -> SamplingFinding:
        assert self.pair is not None
        if event.score.get("kind") == KIND:
            return sampling.retest_candidate(self._candidate(self.pair), event, claim, settings)
        general = self._general(float_bits=True)
        assert general is not None
        return sampling.retest_function(general, self.pair, event, claim, settings)

    def _cases(self) -> Iterator[tuple[LearnerProgram, Pair]]:
        for base in self._bases(pairs.ALIGNED):
            engine = open_engine(self.spec(*base.shape))
            losses, bandit = engine.recipe.domain.losses, engine.recipe.bandit
            for coins in range(_COIN_TAPES if bandit else 1):
                program = LearnerProgram(engine, coins)
                if self.pair:
                    yield program, self.pair
                elif (
                    bandit
                ):  # its first play ignores the data, so the worst losses for it are known
                    yield (
                        program,
                        pairs.changed(base, 0, *losses.extremes(program.first_play(base))),
                    )
                else:
                    yield from ((program, pair) for pair in pairs.searched_pairs(base, losses))

    def align(self, claim: Claim, seed: int, seconds: float | None) -> AlignmentFinding:
        if self.secure:
            return AlignmentFinding(
                "inapplicable", "secure noise is discrete, and comes from OpenDP"
            )
        smallest = self.spec(*self._bases(pairs.ALIGNED)[0].shape)
        if not open_engine(smallest, self.device).recipe.noise.width:
            reason = f"{self.name} adds no noise to a sum: it publishes only what it samples"
            return AlignmentFinding("inapplicable", reason)
        return align_programs(self._cases(), claim, seed=seed, seconds=seconds)
