"""Audit mechanisms that score and count their own trials, such as the compiled learners."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dpverify_audits.arrays import Ints
from dpverify_audits.claims import Claim
from dpverify_audits.findings import Event, Pair, SamplingFinding
from dpverify_audits.interfaces import Scored, Scorer, Settings
from dpverify_audits.runtime.identity import digest
from dpverify_audits.runtime.pools import open_pool
from dpverify_audits.sampling.budget import open_budget, require_budget
from dpverify_audits.sampling.certify import certify
from dpverify_audits.sampling.experiment import Sample, Score
from dpverify_audits.sampling.search import search

CHUNK_SECONDS = 0.06  # a guess, for both inputs, until a chunk has been timed


def audit_compiled(
    scorer: Callable[[Pair], Scorer], pairs: Sequence[Pair], claim: Claim, settings: Settings,
    event: Event | None = None,
) -> SamplingFinding:  # fmt: skip
    """Certify the most promising pair and event, or a stored event, under one error rate."""
    require_budget(claim, settings, searching=event is None)
    sources = [_Compiled(scorer(pair), pair) for pair in pairs]
    with (
        open_pool(settings.jobs, settings.scheduler, settings.seconds) as pool,
        open_budget(claim, settings, pool, pairs) as budget,
    ):
        return certify(budget, sources, partial(search, budget, sources, event))


@dataclass(frozen=True)
class _Compiled:
    scorer: Scorer
    pair: Pair
    sizes, slowdown = (), 1

    @property
    def calibration(self) -> str:
        return digest(self.scorer.calibration)

    @property
    def chunk(self) -> int:
        return self.scorer.chunk

    @property
    def pace(self) -> float:
        return CHUNK_SECONDS / self.chunk

    def fit(self, sample: Sample, seconds: float, final: bool) -> tuple[list[Score], int]:
        scored, spent = self.scorer.fit(sample.size, sample.seeds(0))
        return [scored.to_json()], int(spent)

    def counter(self, scores: list[Score]) -> Callable[[Sample], tuple[list[Ints], None]]:
        return partial(_count, self.scorer.restore(scores[0]))

    def review(self, log: None) -> dict[str, int]:
        return {}  # kernels draw from the seeds they are given, and do not raise

    def is_scalable(self) -> tuple[bool, int]:
        return self.scorer.thinned(1.0) is not None, 0

    def thinned(self, factor: float) -> "_Compiled":
        return _Compiled(self.scorer.thinned(factor) or self.scorer, self.pair)

    def describe(self, score: Score, low: int, high: int) -> str:
        return self.scorer.restore(score).describe(low, high)


def _count(scored: Scored, sample: Sample) -> tuple[list[Ints], None]:
    counts = np.zeros((2, scored.bins), np.int64)
    for block in sample.blocks():
        for side in (0, 1):
            counts[side] += scored.count(side, block.size, block.seeds(side))
    return [counts], None
