"""Hold a measured regret to a limit, failing only on evidence that its mean is over."""

import math
from dataclasses import dataclass
from typing import Any

from scipy import special

from dpverify.audits.errors import InputError
from dpverify.gates.results import Status
from dpverify.learning import domains
from dpverify.learning.assembly import assemble, make_spec
from dpverify.learning.catalogue import LEARNERS
from dpverify.losses import gather
from dpverify.reports.words import figure
from dpverify.results import RegretReport, RegretRow

_READING = ("rounds", "dim", "target", "error_cap", "clip")


@dataclass(frozen=True)
class Limit:
    """A limit on expected regret. One that was itself measured has an error and a sample size."""

    value: float
    words: str
    standard_error: float = 0.0
    trials: float = math.inf


def bound_limit(bound: float | str | None, row: RegretRow) -> Limit:
    """A stated bound, or else the theorem's."""
    if bound is not None and bound != "theorem":
        if isinstance(bound, str) or not math.isfinite(bound):
            raise InputError(f'bound must be a finite number, or "theorem"; got {bound!r}')
        return Limit(bound, f"the bound {figure(bound)}")
    if row.bound is None:
        raise InputError(
            f"no theorem bounds the regret of {row.learner}; give a number as the bound, "
            "or in a gate set baseline = true"
        )
    return Limit(row.bound, f"the theorem's bound {figure(row.bound)}")


def worst_regret(report: RegretReport, row: RegretRow, options: dict[str, Any]) -> float:
    """The regret of playing the costliest decision in every round of `regret(**options)`."""
    if row.learner in LEARNERS:
        shape = {key: options[key] for key in ("geometry", "actions") if key in options}
        domain = assemble(make_spec(row.learner, 2, report.dim, math.inf, **shape)).recipe.domain
    else:
        domain = domains.find(options.get("geometry") or "simplex", report.dim)
    reading = {key: options[key] for key in _READING if key in options}
    losses = gather(options.get("losses"), lambda dim: domain.losses, **reading).values
    blocks = (losses[start : start + 65_536] for start in range(0, len(losses), 65_536))
    most = -sum(domain.least_loss(-block).sum() for block in blocks)
    return float(most - domain.least_loss(losses.sum(axis=0)[None])[0])


def threshold(row: RegretRow, limit: Limit, alpha: float) -> float:
    """The mean that a learner exactly at the limit exceeds with chance `alpha`.

    This is Welch's test at the smaller sample's degrees of freedom, which errs towards passing.
    """
    errors = -special.stdtrit(min(row.trials, limit.trials) - 1, alpha)
    rounding = 1e-9 * max(1.0, abs(limit.value))
    return float(
        limit.value + errors * math.hypot(row.standard_error, limit.standard_error) + rounding
    )


def judge(row: RegretRow, limit: Limit, alpha: float, worst: float) -> tuple[Status, str]:
    """The outcome, with its reason. `worst` is the most regret that any play could have."""
    if not math.isfinite(row.regret + row.standard_error):
        return "failed", f"regret is {row.regret}: some plays are not finite numbers"
    measured = f"regret {figure(row.regret)} (standard error {figure(row.standard_error, 2)})"
    highest = threshold(row, limit, alpha)
    if row.regret > highest:
        return "failed", f"{measured} is over {limit.words}"
    if highest >= worst:
        cure = "raise trials" if limit.value < worst else "tighten it, or use more rounds"
        return "error", (
            f"too weak ever to fail: against {limit.words} it takes a regret of {figure(highest)}, "
            f"and no play has more than {figure(worst)} here; {cure}"
        )
    return "passed", f"{measured} against {limit.words}; it would fail above {figure(highest)}"
