"""Both audits of a user's function, learner class or stored samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpverify.audits import sampling
from dpverify.audits.alignment import align_function
from dpverify.audits.arrays import Floats
from dpverify.audits.calling import learner_function
from dpverify.audits.claims import Claim
from dpverify.audits.findings import AlignmentFinding, Event, Pair, SamplingFinding
from dpverify.audits.settings import Settings
from dpverify.learning.losssets import LossSet, as_numbers
from dpverify.subjects import pairs

_ALIGNED = ((2, 3, 4, 16, 17), (2, 4))  # shorter than for kernels: each draw costs a whole run


@dataclass(frozen=True)
class Code:
    """A callable, with the pairs for each method."""

    function: Callable[..., Any]
    sampled: Sequence[Pair]
    aligned: Sequence[Pair]
    by_round: bool = False

    def default_budget(self, float_bits: bool) -> tuple[int | None, float | None]:
        return 2_000_000, 10.0

    def sample(self, claim: Claim, settings: Settings) -> SamplingFinding:
        return sampling.audit_function(self.function, self.sampled, claim, settings)

    def retest(self, event: Event, claim: Claim, settings: Settings) -> SamplingFinding:
        return sampling.retest_function(self.function, self.sampled[0], event, claim, settings)

    def align(self, claim: Claim, seed: int, seconds: float | None) -> AlignmentFinding:
        return align_function(
            self.function, self.aligned, claim, seed=seed, seconds=seconds, rounds=self.by_round
        )


@dataclass(frozen=True)
class Samples:
    """Outputs made elsewhere."""

    a: Any
    b: Any

    def default_budget(self, float_bits: bool) -> tuple[int | None, float | None]:
        return max(1, len(self.a), len(self.b)), None

    def sample(self, claim: Claim, settings: Settings) -> SamplingFinding:
        return sampling.audit_samples(self.a, self.b, claim, settings)

    def align(self, claim: Claim, seed: int, seconds: float | None) -> AlignmentFinding:
        return AlignmentFinding("inapplicable", "stored samples do not show their noise")


@dataclass(frozen=True)
class LearnerPlays:
    """A learner class as a function from losses, of any size, to plays."""

    cls: Callable[..., Any]
    epsilon: float
    delta: float
    bandit: bool

    def __call__(self, losses: Any, rng: Any) -> Floats:
        rounds, dim = np.shape(losses)
        run = learner_function(
            self.cls,
            dim=dim,
            rounds=rounds,
            epsilon=self.epsilon,
            delta=self.delta,
            bandit=self.bandit,
        )
        return run(losses, rng)


def learner_on_pair(plays: LearnerPlays, pair: Pair) -> Code:
    given = [Pair(as_numbers("input a", pair.a, 2), as_numbers("input b", pair.b, 2), pair.label)]
    return Code(plays, given, given, by_round=True)


def learner_code(
    plays: LearnerPlays, loss_set: Callable[[int], LossSet], rounds: int | None, dim: int | None,
    losses: Floats | None,
) -> Code:  # fmt: skip
    """Search the neighbours of `losses`, or of zeros at each size."""

    def bases(sweep: Any) -> list[Floats]:
        if losses is not None:
            return [np.array(losses)]
        return [np.zeros(size) for size in pairs.sizes(rounds, dim, sweep)]

    sampled = [
        pair
        for index, base in enumerate(bases(pairs.SAMPLED))
        for pair in pairs.first_round_pairs(base, loss_set(base.shape[1]), 1 if index else 2)
    ]
    aligned = [
        pair
        for base in bases(_ALIGNED)
        for pair in pairs.searched_pairs(base, loss_set(base.shape[1]))
    ]
    return Code(plays, sampled, aligned, by_round=True)
