"""What a check returns."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from dpverify.results import RegretReport, Report

Status: TypeAlias = Literal["passed", "failed", "error"]


@dataclass(frozen=True)
class GateResult:
    """One gate. `error` means that it could not be judged, or could never have failed."""

    name: str
    kind: str
    status: Status
    reason: str  # one sentence
    reports: tuple[Report | RegretReport, ...] = ()
    seconds: float = 0.0
    command: str = ""  # runs this gate again
    limit: float | None = None  # what the last report's regret was held to


@dataclass(frozen=True)
class CheckReport:
    """Every gate of one run. If all are sound, any fails with chance at most `false_alarm_rate`."""

    gates: tuple[GateResult, ...]
    seed: int
    false_alarm_rate: float
    seconds: float
    notes: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        statuses = {gate.status for gate in self.gates}
        return "failed" if "failed" in statuses else "error" if "error" in statuses else "passed"

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def to_json(self) -> dict[str, Any]:
        """The object that `dpverify check --json` prints."""
        from dpverify.reports.jsonform import check_json

        return check_json(self)

    def __str__(self) -> str:
        from dpverify.reports.text import check_text

        return check_text(self)
