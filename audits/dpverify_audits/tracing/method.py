"""Tracing as a method. It loads when it runs, since an audit that aligns has no need of it."""

from collections.abc import Callable

from dpverify_audits.claims import Claim
from dpverify_audits.findings import Event, TracingFinding
from dpverify_audits.interfaces import Mechanism, Neighbours, Price, Result, Settings


class Tracing:
    name, exact = "tracing", True

    def obstacle(self, mechanism: Mechanism) -> TracingFinding | None:
        reason = mechanism.hidden_noise or (mechanism.programs and "its noise is drawn in a kernel")
        return TracingFinding("inapplicable", reason) if reason and not mechanism.plays else None

    def run(
        self, mechanism: Mechanism, neighbours: Neighbours, claim: Claim, settings: Settings,
        event: Event | None = None,
    ) -> TracingFinding:  # fmt: skip
        from dpverify_audits.tracing.worst import judge_pairs

        return judge_pairs(mechanism, neighbours.propose(exact=True), claim, settings)

    def priced(
        self, mechanism: Mechanism, claim: Claim, settings: Settings,
        work: Callable[[Price], Result],
    ) -> Result:  # fmt: skip
        """Do `work`, which is given a quick estimate of any pair's cost, or None if it has none.

        The estimate is for ranking pairs. No rare branch is looked for, so it is no verdict.
        """
        from dpverify_audits.tracing.worst import with_estimates

        return with_estimates(mechanism, claim, settings, work)
