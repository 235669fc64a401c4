"""Audit mechanisms that score and count their own trials, such as the compiled learners."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpverify.audits.arrays import Ints
from dpverify.audits.claims import Claim
from dpverify.audits.errors import InputError
from dpverify.audits.experiment import Candidate, Probe
from dpverify.audits.findings import Event, Pair, SamplingFinding
from dpverify.audits.pools import open_pool
from dpverify.audits.sampling.certify import certify, stored_choice
from dpverify.audits.sampling.identity import digest
from dpverify.audits.sampling.ledger import open_ledger, require_budget
from dpverify.audits.sampling.search import search
from dpverify.audits.sampling.sources import Draw, Score
from dpverify.audits.settings import Settings

CHUNK_SECONDS = 0.06  # a guess, for both inputs, until a chunk has been timed


def audit_candidates(
    candidates: Sequence[Candidate], claim: Claim, settings: Settings
) -> SamplingFinding:
    """Find the most promising candidate and certify it, all under one error rate."""
    if not candidates:
        raise InputError("there is no pair of inputs to audit; give at least one")
    require_budget(claim, settings)
    with (
        open_pool(settings.jobs, settings.scheduler) as pool,
        open_ledger(claim, settings, pool, lambda: {"subject": digest(list(candidates))}) as ledger,
    ):
        return certify(ledger, search(ledger, [_Compiled(each) for each in candidates]))


def retest_candidate(
    candidate: Candidate, event: Event, claim: Claim, settings: Settings
) -> SamplingFinding:
    """Count an earlier audit's event on fresh draws."""
    require_budget(claim, settings, searching=False)
    with (
        open_pool(settings.jobs, settings.scheduler) as pool,
        open_ledger(
            claim, settings, pool, lambda: {"subject": digest([candidate, event])}
        ) as ledger,
    ):
        return certify(ledger, stored_choice(_Compiled(candidate), event))


@dataclass(frozen=True)
class _Compiled:
    candidate: Candidate

    @property
    def pair(self) -> Pair:
        return self.candidate.pair

    @property
    def chunk(self) -> int:
        return self.candidate.chunk

    @property
    def pace(self) -> float:
        return CHUNK_SECONDS / self.chunk

    def fit(self, draw: Draw, seconds: float, final: bool) -> tuple[list[Score], int]:
        probe, spent = self.candidate.fit(draw.size, draw.seeds(0))
        return [probe.to_json()], int(spent)

    def counter(self, scores: list[Score]) -> Callable[[Draw], tuple[list[Ints], None]]:
        return partial(_count, self.candidate.restore(scores[0]))

    def review(self, receipt: None) -> None:
        """Kernels draw from the seeds they are given, so there is nothing to doubt."""

    def describe(self, score: Score, low: int, high: int) -> str:
        return self.candidate.restore(score).describe(low, high)


def _count(probe: Probe, draw: Draw) -> tuple[list[Ints], None]:
    counts = np.zeros((2, probe.bins), np.int64)
    for block in draw.blocks():
        for side in (0, 1):
            counts[side] += probe.count(side, block.size, block.seeds(side))
    return [counts], None
