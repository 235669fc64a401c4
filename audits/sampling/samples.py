"""Audit outputs that were made elsewhere."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dpverify.audits.arrays import Ints
from dpverify.audits.claims import Claim
from dpverify.audits.errors import InputError
from dpverify.audits.findings import Pair, SamplingFinding
from dpverify.audits.sampling import scores as stored
from dpverify.audits.sampling.calls import as_outcomes
from dpverify.audits.sampling.certify import certify
from dpverify.audits.sampling.fitting import fitting_runs, propose
from dpverify.audits.sampling.ledger import open_ledger, require_budget
from dpverify.audits.sampling.repeats import independent_rows
from dpverify.audits.sampling.search import search
from dpverify.audits.sampling.sources import Draw, Score
from dpverify.audits.sampling.tables import Table, tabulate
from dpverify.audits.sampling.workers import HERE
from dpverify.audits.settings import Settings


def audit_samples(
    outputs_a: Any, outputs_b: Any, claim: Claim, settings: Settings
) -> SamplingFinding:
    """Audit stored outputs, one a row, in any order. Each row is used once."""
    if not len(outputs_a) or not len(outputs_b):
        raise InputError("a file of samples is empty; give one output a row for each input")
    outcomes = [as_outcomes(outputs_a), as_outcomes(outputs_b)]
    rows, notes = independent_rows(outcomes)
    available = min(map(len, rows))
    if len(rows[0]) != len(rows[1]):
        notes.append(f"the samples differ in length, so {available:,} rows of each were drawn")
    # A look that stopped early would waste rows that are already paid for.
    settings = replace(
        settings,
        trials=min(available, settings.trials or available),
        seconds=None,
        stop_early=False,
        checkpoint=None,
    )
    # Both files may have been made with one seed, so the bound must hold under any dependence.
    try:
        require_budget(claim, settings, independent=False)
    except InputError as error:
        raise InputError("; ".join([*notes, str(error)])) from None
    # A random order makes sorted rows as good as rows in the order drawn.
    rng = np.random.default_rng(settings.seed)
    shuffled = [rng.permutation(each) for each in rows]
    with open_ledger(claim, settings, HERE, dict, independent=False) as ledger:
        ledger.notes += notes
        width = max(1, *(len(tabulate(each[:200]).names) for each in outcomes))
        source = _Rows(outcomes, shuffled, width, partial(propose, claim=claim, level=ledger.level))
        return certify(ledger, search(ledger, [source]))


@dataclass(frozen=True)
class _Rows:
    outcomes: list[Any]
    order: list[Ints]
    width: int
    propose: Callable[..., list[Score]]
    pair = Pair(None, None, "the two files of samples")
    pace = 1e-6

    @property
    def chunk(self) -> int:
        return max(4, 2**17 // self.width)

    def _tables(self, draw: Draw, wanted: frozenset[str] | None = None) -> tuple[Table, Table]:
        tables = []
        for outcomes, order in zip(self.outcomes, self.order, strict=True):
            rows = order[draw.spent + draw.start : draw.spent + draw.stop]
            is_array = isinstance(outcomes, np.ndarray)
            tables.append(
                tabulate(outcomes[rows] if is_array else [outcomes[i] for i in rows], wanted)
            )
        return tables[0], tables[1]

    def fit(self, draw: Draw, seconds: float, final: bool) -> tuple[list[Score], int]:
        runs = fitting_runs(draw.size, self.width, seconds, final)
        return self.propose(*self._tables(replace(draw, stop=runs)), patient=final), runs

    def counter(self, scores: list[Score]) -> Callable[[Draw], tuple[list[Ints], None]]:
        wanted = frozenset(name for score in scores for name in score["columns"])
        return lambda draw: (stored.count_scores(scores, *self._tables(draw, wanted), False), None)

    def review(self, receipt: None) -> None:
        """The rows were checked for repeats before the audit began."""

    def describe(self, score: Score, low: int, high: int) -> str:
        return stored.describe(score, low, high)
