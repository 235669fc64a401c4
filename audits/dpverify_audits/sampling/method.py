"""Sampling as a method."""

from dataclasses import replace

from dpverify_audits.claims import Claim
from dpverify_audits.findings import Event, SamplingFinding
from dpverify_audits.interfaces import Mechanism, Neighbours, Settings
from dpverify_audits.sampling.sources.canaries import audit_canaries
from dpverify_audits.sampling.sources.compiled import audit_compiled
from dpverify_audits.sampling.sources.functions import audit_function
from dpverify_audits.sampling.sources.stored import audit_samples

DEFAULT_SECONDS = 10.0  # for Python code. Kernels get trials alone, so that a seed fixes the result
_LEAST = 4.0  # of those, however long the other methods took


class Sampling:
    name, exact = "sampling", False

    def obstacle(self, mechanism: Mechanism) -> None:
        """Outputs are all that it needs."""

    def run(
        self, mechanism: Mechanism, neighbours: Neighbours, claim: Claim, settings: Settings,
        event: Event | None = None,
    ) -> SamplingFinding:  # fmt: skip
        if mechanism.canaries:
            return audit_canaries(*mechanism.canaries, claim, settings)
        if mechanism.outputs:
            return audit_samples(*mechanism.outputs, claim, settings)
        if settings.trials is None and settings.seconds is None:
            seconds = None if mechanism.scorer else max(DEFAULT_SECONDS - settings.spent, _LEAST)
            settings = replace(settings, trials=mechanism.default_trials, seconds=seconds)
        pairs = list(neighbours.propose())
        if mechanism.scorer:
            return audit_compiled(mechanism.scorer, pairs, claim, settings, event)
        assert mechanism.function
        return audit_function(
            mechanism.compiled or mechanism.function, pairs, claim, settings, event
        )
