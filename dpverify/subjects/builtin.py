"""A compiled learner as a mechanism."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import SeedSequence

from dpverify.engine.cpu import fill_plays
from dpverify.engine.devices import open_engine
from dpverify.engine.streaming import Learner
from dpverify.learners import catalogue, faults
from dpverify.learners.algorithm import Spec
from dpverify.learners.schedule import domain_of
from dpverify.options.requests import AuditRequest
from dpverify.options.shared import LearnerOptions
from dpverify.reports.audit import Subject
from dpverify.subjects.classes import loss_neighbours, stored_options
from dpverify.subjects.losses import with_actions
from dpverify.subjects.plays import sampled_plays, samples_its_plays
from dpverify.subjects.programs import LearnerProgram
from dpverify.subjects.scorers import MOST_SCORED, LearnerScorer
from dpverify.subjects.target import Target, claim_of, learner_budget
from dpverify_audits.arrays import Floats
from dpverify_audits.errors import InputError
from dpverify_audits.findings import Pair
from dpverify_audits.interfaces import Mechanism, Plays
from dpverify_audits.neighbours.rounds import Rounds, changed

_COIN_TAPES = 4  # a bandit's cost depends on what it happens to play, and a tree's on its phase
_MOST_PHASED_ROUNDS = 256  # each phase has slopes of its own, so longer runs try one
_DEFAULT_TRIALS, _DEFAULT_CELLS = 2_000_000, 200_000_000


@dataclass(frozen=True)
class BuiltIn:
    """A learner, at whatever size its losses have."""

    smallest: Spec
    device: str = "cpu"

    def spec(self, losses: Floats, **changes: float) -> Spec:
        return replace(self.smallest, rounds=len(losses), dim=losses.shape[1], **changes)  # type: ignore[arg-type]

    def scorer(self, pair: Pair) -> LearnerScorer:
        rates = {key: pair.options[key] for key in ("eta", "gamma") if key in pair.options}
        return LearnerScorer(self.spec(pair.a, **rates), pair, self.device)

    def programs(self, pair: Pair) -> Iterator[LearnerProgram]:
        engine = open_engine(self.spec(pair.a))
        has_phases = engine.calibration.noise.phases > 1 and len(pair.a) <= _MOST_PHASED_ROUNDS
        tapes = range(_COIN_TAPES if engine.calibration.bandit or has_phases else 1)
        for coins in [int(pair.options["coins"])] if "coins" in pair.options else tapes:
            yield LearnerProgram(engine, coins)

    def sampled(self, losses: Floats) -> Plays:
        return sampled_plays(open_engine(self.spec(losses)), losses)

    def plays(self, losses: Floats, rng: np.random.Generator, size: int) -> Floats:
        """The learner as a plain function, where scoring inside the kernel will not do."""
        engine = open_engine(self.spec(losses))
        plays, seed = np.empty((size, *losses.shape)), SeedSequence(rng.integers(1 << 63, size=2))
        fill_plays(engine, losses, engine.lanes(size), seed, plays)
        return plays

    def secure_plays(self, losses: Floats) -> Floats:
        """The deployment mode, which exists only as a streaming learner."""
        learner, plays = (
            Learner(self.spec(losses, secure=True), secure=True),
            np.empty(losses.shape),
        )
        for play, loss in zip(plays, losses, strict=True):
            play[:] = learner.predict()
            learner.update(float(play @ loss) if learner.bandit else loss)
        return plays


@dataclass(frozen=True, kw_only=True)
class _BanditRounds(Rounds):
    learner: BuiltIn
    raised_rates: dict[str, float]

    def near(self, base: Floats, exact: bool, first: bool) -> Iterator[Pair]:
        if exact:  # the first play ignores the data, so the worst losses for it are known
            for coins, program in enumerate(self.learner.programs(Pair(base, base))):
                ends = self.loss_set(base.shape[1]).extremes(program.first_play(base))
                yield replace(changed(base, 0, *ends), options={"coins": coins})
            return
        found = list(super().near(base, exact, first))
        yield from found
        # Privacy holds at any rate, and only a high one lets the plays show the feedback.
        if first and self.raised_rates:
            label = f"{found[0].label}, at a raised learning rate"
            yield replace(found[0], label=label, options=self.raised_rates)


def raised_rates(spec: Spec) -> dict[str, float]:
    explores = "gamma" in spec.learner.options and spec.geometry is None
    return {"eta": 50.0, "gamma": 0.01} if explores else {"eta": 50.0}


def built_in_target(request: AuditRequest, pair: Pair | None) -> Target:
    algorithm = catalogue.find(request.subject)
    if request.fault and faults.find(algorithm, request.fault).harms == "privacy":
        request = faults.with_settings(algorithm, request, bool(pair) or request.losses is not None)
    claim, read = claim_of(request), with_actions(request)
    options = read.given(LearnerOptions)
    sweep = Rounds(
        None, lambda dim: domain_of(algorithm, dim, options).losses, read.rounds, read.dim, True
    )
    near, notes = loss_neighbours(read, pair, sweep)
    bases = near.bases(exact=False) if isinstance(near, Rounds) else [next(iter(near.propose())).a]
    dim = bases[0].shape[1]
    spec = catalogue.make_spec(algorithm, len(bases[0]), dim, *learner_budget(claim), **options)
    learner, calibration = (
        BuiltIn(spec, request.device),
        open_engine(spec, request.device).calibration,
    )
    compiled = not (request.secure or request.float_bits or calibration.domain.argmin)
    if not compiled and request.device != "cpu":
        raise InputError("float-bits, secure and a custom geometry run on the CPU; drop the device")
    hidden = None
    if request.secure:
        Learner(spec, secure=True)  # refuse what it does not support
        hidden = "secure noise is discrete, and comes from OpenDP"
    elif not calibration.noise.width:
        hidden = f"{algorithm.name} adds no noise to a sum: it publishes only what it samples"
    if calibration.bandit and isinstance(near, Rounds):
        raising = compiled and spec.eta is None and "eta" in algorithm.options
        rates = raised_rates(spec) if raising else {}
        near = _BanditRounds(**vars(near), learner=learner, raised_rates=rates)
    cells = min(len(bases[-1]), MOST_SCORED) * dim
    mechanism = Mechanism(
        function=learner.secure_plays if request.secure else learner.plays,
        scorer=learner.scorer if compiled else None,
        programs=learner.programs,
        plays=learner.sampled if samples_its_plays(calibration) and not request.secure else None,
        hidden_noise=hidden,
        default_trials=max(20_000, min(_DEFAULT_TRIALS, _DEFAULT_CELLS // cells)),
    )
    subject = Subject("builtin", algorithm.name, stored_options(read))
    own = None if isinstance(request.subject, str) else type(algorithm)
    return Target(request, claim, subject, mechanism, near, spec.own_code or own, notes)
