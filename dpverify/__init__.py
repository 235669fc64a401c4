"""Audit differential-privacy claims, and measure what privacy costs in online learning.

The names in `__all__` are the public interface. They load on first use, which keeps `--help`
and the pytest plugin quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpverify import gates  # noqa: F401
    from dpverify.api.auditing import audit
    from dpverify.api.kernels import aggregator_kernel, bandit_kernel, learner_kernel
    from dpverify.api.reduction import PrivateBandit, private_bandit
    from dpverify.api.regret import regret
    from dpverify.api.replaying import replay
    from dpverify.api.simulation import simulate
    from dpverify.api.streams import RunningSum, learner, running_sum
    from dpverify.engine.streaming import Learner
    from dpverify.options.geometry import Geometry
    from dpverify.reports.audit import Report, Subject
    from dpverify.reports.regret import RegretReport, RegretRow
    from dpverify.testing.assertions import assert_not_refuted, assert_regret_at_most
    from dpverify.testing.conformance import check_learner
    from dpverify_audits.claims import Claim
    from dpverify_audits.errors import InputError
    from dpverify_audits.findings import (
        AlignmentFinding,
        Event,
        NoiseLine,
        Pair,
        SamplingFinding,
        TracingFinding,
    )

__version__ = "0.2.0"
__all__ = [
    "AlignmentFinding", "Claim", "Event", "Geometry", "InputError", "Learner", "NoiseLine", "Pair",
    "PrivateBandit", "RegretReport", "RegretRow", "Report", "RunningSum", "SamplingFinding",
    "Subject", "TracingFinding", "aggregator_kernel", "assert_not_refuted", "assert_regret_at_most",
    "audit", "bandit_kernel", "check_learner", "learner", "learner_kernel", "private_bandit",
    "regret", "replay", "running_sum", "simulate",
]  # fmt: skip
_HOMES = {
    "dpverify.api.auditing": "audit",
    "dpverify.api.kernels": "aggregator_kernel bandit_kernel learner_kernel",
    "dpverify.api.reduction": "PrivateBandit private_bandit",
    "dpverify.api.regret": "regret",
    "dpverify.api.replaying": "replay",
    "dpverify.api.simulation": "simulate",
    "dpverify.api.streams": "RunningSum learner running_sum",
    "dpverify.engine.streaming": "Learner",
    "dpverify.options.geometry": "Geometry",
    "dpverify.reports.audit": "Report Subject",
    "dpverify.reports.regret": "RegretReport RegretRow",
    "dpverify.testing.assertions": "assert_not_refuted assert_regret_at_most",
    "dpverify.testing.conformance": "check_learner",
    "dpverify_audits.claims": "Claim",
    "dpverify_audits.errors": "InputError",
    "dpverify_audits.findings": (
        "AlignmentFinding Event NoiseLine Pair SamplingFinding TracingFinding"
    ),
}


def __getattr__(name: str) -> Any:
    if name == "gates":
        return importlib.import_module("dpverify.gates")
    for home, names in _HOMES.items():
        if name in names.split():
            return globals().setdefault(name, getattr(importlib.import_module(home), name))
    raise AttributeError(f"module 'dpverify' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", "gates"]
