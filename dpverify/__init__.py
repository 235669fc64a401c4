"""Audit differential-privacy claims, and measure what privacy costs in online learning.

The names in `__all__` are the public interface. They load on first use, which keeps `--help`
and the pytest plugin quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpverify.assertions import assert_not_refuted, assert_regret_at_most
    from dpverify.auditing import audit
    from dpverify.audits.errors import InputError
    from dpverify.learning.geometry import Geometry
    from dpverify.reduction import private_bandit
    from dpverify.regrets import regret
    from dpverify.results import RegretReport, Report
    from dpverify.simulation import simulate
    from dpverify.streaming import learner
    from dpverify.sums import running_sum
    from dpverify.witness import replay

__version__ = "0.1.0"
__all__ = [
    "Geometry",
    "InputError",
    "RegretReport",
    "Report",
    "assert_not_refuted",
    "assert_regret_at_most",
    "audit",
    "learner",
    "private_bandit",
    "regret",
    "replay",
    "running_sum",
    "simulate",
]
_HOMES = {
    "Geometry": "learning.geometry",
    "InputError": "audits.errors",
    "RegretReport": "results",
    "Report": "results",
    "assert_not_refuted": "assertions",
    "assert_regret_at_most": "assertions",
    "audit": "auditing",
    "learner": "streaming",
    "private_bandit": "reduction",
    "regret": "regrets",
    "replay": "witness",
    "running_sum": "sums",
    "simulate": "simulation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dpverify' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"dpverify.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
