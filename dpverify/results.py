"""The reports that audits and regret runs return."""

from dataclasses import dataclass, field
from typing import Any, Literal

from dpverify.audits.claims import ApproxDP, Claim, PureDP
from dpverify.audits.findings import AlignmentFinding, Pair, SamplingFinding


@dataclass(frozen=True)
class Subject:
    """What was audited, in enough detail to find it again.

    `name` is a built-in's name, `file.py:name` or `module:name` for a user's code, or the two
    files of a samples audit. `options` is strict JSON: the keywords that shape a learner.
    """

    kind: Literal["builtin", "function", "learner", "samples"]
    name: str
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    """The result of an audit. It can refute a claim; it never proves one."""

    subject: Subject
    claim: Claim
    confidence: float
    seed: int
    seconds: float
    sampling: SamplingFinding | None
    alignment: AlignmentFinding | None
    command: str  # reproduces this audit
    notes: tuple[str, ...] = ()
    float_bits: bool = False  # whether low bits could change the verdict

    @property
    def verdict(self) -> Literal["violation", "miscalibrated", "not_refuted"]:
        if self.sampling and self.sampling.refuted:
            return "violation"
        if self.alignment and self.alignment.status == "exceeded":
            return "miscalibrated"
        return "not_refuted"

    @property
    def refuted(self) -> bool:
        return self.verdict != "not_refuted"

    @property
    def epsilon_claimed(self) -> float | None:
        return self.claim.epsilon if isinstance(self.claim, PureDP | ApproxDP) else None

    @property
    def delta(self) -> float | None:
        return self.claim.delta if isinstance(self.claim, PureDP | ApproxDP) else None

    @property
    def epsilon_lower(self) -> float | None:
        return self.sampling.epsilon_lower if self.sampling else None

    @property
    def epsilon_aligned(self) -> float | None:
        return self.alignment.epsilon if self.alignment else None

    @property
    def trials(self) -> int:
        return self.sampling.trials if self.sampling else 0

    @property
    def pair(self) -> Pair | None:
        """The pair that the verdict rests on."""
        if self.alignment and (self.verdict == "miscalibrated" or not self.sampling):
            return self.alignment.pair
        return self.sampling.pair if self.sampling else None

    def to_json(self) -> dict[str, Any]:
        """The object that `dpverify audit --json` prints."""
        from dpverify.reports.jsonform import audit_json

        return audit_json(self)

    def __str__(self) -> str:
        from dpverify.reports.text import audit_text

        return audit_text(self)


@dataclass(frozen=True)
class RegretRow:
    """One learner at one epsilon. Intervals are for the expected regret."""

    learner: str
    epsilon: float
    delta: float
    regret: float
    regret_interval: tuple[float, float]
    standard_error: float
    regret_nonprivate: float
    bound: float | None  # the theorem's; None for a user's learner
    trials: int
    no_better_than_uniform: bool
    curve: tuple[float, ...]  # the mean regret after each of the report's `curve_rounds`

    @property
    def price(self) -> float | None:
        """Private over non-private regret, less 1; None unless the latter is positive."""
        return self.regret / self.regret_nonprivate - 1 if self.regret_nonprivate > 1e-9 else None


@dataclass(frozen=True)
class RegretReport:
    """What privacy costs on one loss sequence. The first row's figures are also attributes."""

    source: str  # where the losses came from
    rounds: int
    dim: int
    confidence: float
    seed: int
    seconds: float
    regret_uniform: float
    curve_rounds: tuple[int, ...]
    rows: tuple[RegretRow, ...]
    notes: tuple[str, ...] = ()

    @property
    def regret(self) -> float:
        return self.rows[0].regret

    @property
    def regret_interval(self) -> tuple[float, float]:
        return self.rows[0].regret_interval

    @property
    def regret_nonprivate(self) -> float:
        return self.rows[0].regret_nonprivate

    @property
    def price(self) -> float | None:
        return self.rows[0].price

    @property
    def bound(self) -> float | None:
        return self.rows[0].bound

    def to_json(self) -> dict[str, Any]:
        """The object that `dpverify regret --json` prints."""
        from dpverify.reports.jsonform import regret_json

        return regret_json(self)

    def __str__(self) -> str:
        from dpverify.reports.text import regret_text

        return regret_text(self)
