"""Audit outputs that were made elsewhere."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dpverify_audits.arrays import Ints
from dpverify_audits.claims import Claim
from dpverify_audits.errors import InputError
from dpverify_audits.findings import Pair, SamplingFinding
from dpverify_audits.interfaces import Settings
from dpverify_audits.runtime.workers import HERE
from dpverify_audits.sampling import tails
from dpverify_audits.sampling.betting.finding import finding_of
from dpverify_audits.sampling.betting.game import MOST_RUNS, Game, batches, rounds_to_refute
from dpverify_audits.sampling.bounds import Level, in_epsilon
from dpverify_audits.sampling.budget import LEAST_SEARCH, Budget, open_budget, require_budget
from dpverify_audits.sampling.certify import FEWEST_RATIO_RUNS, certify
from dpverify_audits.sampling.divergences import best_ratios
from dpverify_audits.sampling.events import Cut
from dpverify_audits.sampling.experiment import Sample, Score
from dpverify_audits.sampling.scores import stored
from dpverify_audits.sampling.scores.features import Features, tabulate
from dpverify_audits.sampling.scores.fitting import MOST_CELLS, fitting_runs, propose
from dpverify_audits.sampling.search import search
from dpverify_audits.sampling.sources.calls import as_outcomes
from dpverify_audits.sampling.sources.repeats import LIKELY, SURE, independent_rows

FEW_ROWS = 800  # up to about this many, bets show more than a fixed sample
_INDEPENDENT = "The rows of each file are independent runs."
_ALIGNED = f"{_INDEPENDENT} If the files share seeds, their rows are in the same order."


def audit_samples(
    outputs_a: Any, outputs_b: Any, claim: Claim, settings: Settings
) -> SamplingFinding:
    """Audit stored outputs, one a row, in any order. Each row is used once."""
    if not len(outputs_a) or not len(outputs_b):
        raise InputError("a file of samples is empty; give one output a row for each input")
    outcomes = [as_outcomes(outputs_a), as_outcomes(outputs_b)]
    finding = _audit_rows(outcomes, *independent_rows(outcomes, SURE), claim, settings)
    if finding.refuted:  # it must not rest on rows that are even likely to be copies
        rows, notes = independent_rows(outcomes, LIKELY)
        if not set(notes) <= set(finding.notes):
            return _audit_rows(outcomes, rows, notes, claim, settings)
    return finding


def _audit_rows(
    outcomes: list[Any], rows: list[Ints], notes: list[str], claim: Claim, settings: Settings
) -> SamplingFinding:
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
    trials, alpha = settings.trials or available, 1 - settings.confidence
    width = max(1, *(len(tabulate(each[:200]).names) for each in outcomes))
    # Both files may have been made with one seed, so the bound must hold under any dependence.
    try:
        fewest = rounds_to_refute(claim, alpha, width)
        require_budget(claim, settings, True, False, fewest if fewest < MOST_RUNS else math.inf)
    except InputError as error:
        raise InputError("; ".join([*notes, str(error)])) from None
    rng = np.random.default_rng(settings.seed)
    shuffled = _shuffled(rows, rng)
    findings = []
    with open_budget(claim, settings, HERE, [], independent=False) as budget:
        budget.notes += notes
        level = budget.level
        source = _Rows(outcomes, shuffled, width, partial(propose, claim=claim, level=level))
        length = min(trials, MOST_RUNS, MOST_CELLS // width)
        share = float(np.clip(FEW_ROWS / trials, 0.15, 0.8)) if length == trials else 0.15
        if trials < LEAST_SEARCH + level.part(1 - share).trials_to_refute(claim):
            share = float(trials >= fewest)
        elif length < rounds_to_refute(claim, share * alpha, width):
            share = 0.0
        budget.give_up(share)
        if share < 1:
            findings += _fixed_sample(budget, source, level)
        if share:
            apart = replace(source, order=[shuffled[0], rng.permutation(shuffled[1])])
            found = [_bet(each, claim, settings, share, length) for each in (source, apart)]
            weaker = replace(_weaker(*found), trials=trials, notes=tuple(notes))
            findings.append(_held_to_all_rows(weaker, source, claim, level))
    best = max(findings, key=_lower)
    # The fixed sample knows more of what the audit could miss, and has looked at the low bits.
    best = replace(best, float_bits=best.float_bits or findings[0].float_bits)
    return best if best.refuted else replace(best, blind_spot=findings[0].blind_spot)


def _shuffled(rows: list[Ints], rng: np.random.Generator) -> list[Ints]:
    """As many rows of each file, in a random order, which makes sorted rows as good as any.

    Rows with one number stay side by side, since they may have been made from one draw.
    """
    size = min(map(len, rows))
    order, shuffled = rng.permutation(size), []
    for each in rows:
        places = np.arange(size)
        if len(each) > size:  # later rows take the places of those that are not drawn
            drawn = rng.permutation(len(each))[:size]
            places[~np.isin(places, drawn)] = drawn[drawn >= size]
        shuffled.append(each[places[order]])
    return shuffled


def _lower(finding: SamplingFinding) -> float:
    return finding.epsilon_lower if finding.curve_lower is None else finding.curve_lower


def _fixed_sample(budget: Budget, source: "_Rows", full: Level) -> list[SamplingFinding]:
    """That of one event, and that of both tails if the search's rows show promise in them."""
    claim, trials, alpha = budget.claim, int(budget.trials_left), tails.SHARE * budget.level.alpha
    choice = search(budget, [source])
    score, spent = choice.test.score, budget.spent
    if source.width == 1:  # the number itself has finer tails than a table of its values
        tables = source.tables(Sample(0, 0, 0, min(spent, 5000), 1, paired=False))
        score = source.propose(*tables, patient=False)[0]
    size = len(score["edges"]) + 1
    seen = [np.bincount(row, minlength=size) for row in source.bins(score, spent)]
    both, promise = tails.best_tails(np.array(seen), claim, trials - spent, alpha) or (None, 0)
    is_pooled = promise > max(0, choice.test.cut.promise) and not claim.orders
    is_pooled &= budget.level.part(1 - tails.SHARE).trials_to_refute(claim) <= trials - spent
    budget.give_up(tails.SHARE * is_pooled)
    found = replace(certify(budget, [source], lambda: choice), assumes=_INDEPENDENT)
    found = _held_to_all_rows(found, source, claim, full)
    if not (is_pooled and both):
        return [found]
    bins = source.bins(score, trials)
    hits, on_all = both.hits(bins[:, spent:]), both.hits(bins)
    if not (hits and on_all):
        return [found]
    lower, pure = (
        min(
            tails.bound(unit, hits, trials - spent, alpha),
            tails.bound(unit, on_all, trials, full.alpha),
        )
        for unit in (claim, in_epsilon(claim))
    )
    ends = [source.describe(score, *each) for each in ((both.high, size), (0, both.low))]
    note = (
        f"the bound pools two other events, with {hits[0]:,} hits on their likelier inputs and "
        f"{hits[1]:,} on the others: on {'ab'[both.side]}, {ends[0]}; "
        f"on {'ba'[both.side]}, {ends[1]}"
    )
    pooled = replace(
        found, refuted=lower > claim.size, epsilon_lower=max(pure, found.epsilon_lower),
        curve_lower=None if claim.epsilon_delta else lower, notes=(*found.notes, note),
        assumes=_ALIGNED,
    )  # fmt: skip
    return [found, pooled]


def _bet(
    source: "_Rows", claim: Claim, settings: Settings, share: float, rows: int
) -> SamplingFinding:
    game = Game(claim, share * (1 - settings.confidence), rows, 1, {False, settings.float_bits})
    for start, stop in batches(rows):
        game.bettors[0].play(*source.tables(Sample(0, 0, start, stop, 1, paired=False)))
    return finding_of(game, source.pair, _ALIGNED)


def _weaker(as_given: SamplingFinding, apart: SamplingFinding) -> SamplingFinding:
    """The lesser of two bounds holds if either does.

    Bets need independent rounds. Rows paired as given are so if they are in the order drawn, even
    from shared seeds. Rows paired at random are so if the files are independent, even if sorted.
    """
    least = min(as_given.epsilon_lower, apart.epsilon_lower)
    return replace(min(as_given, apart, key=_lower), epsilon_lower=least)


def _held_to_all_rows(
    finding: SamplingFinding, source: "_Rows", claim: Claim, level: Level
) -> SamplingFinding:
    """Report no more than the score shows on all the rows.

    If the files share draws in another order, a score can recognise in one file the twins of the
    rows that it was fitted on in the other. On all the rows, those twins cancel.
    """
    event, count = finding.event, source.counter([finding.event.score])
    rows = min(map(len, source.order))
    blocks = Sample(0, 0, 0, rows, source.chunk, paired=False).blocks()
    counts = np.sum([count(block)[0][0] for block in blocks], axis=0)
    hits = Cut(event.low, event.high, int(event.likelier == "b")).hits(counts)
    lower, unit = level.certified(claim, hits, rows), in_epsilon(claim)
    if claim.orders and rows >= FEWEST_RATIO_RUNS:
        _, whole = best_ratios(np.array([counts, counts]), claim, rows, level, caution=0)
        lower = max(lower, whole)
    lower = min(lower, _lower(finding))
    pure = min(finding.epsilon_lower, level.bound(unit, hits, rows))
    return replace(
        finding,
        refuted=lower > claim.size,
        epsilon_lower=lower if unit is claim else pure,
        curve_lower=None if claim.epsilon_delta else lower,
    )


@dataclass(frozen=True)
class _Rows:
    outcomes: list[Any]
    order: list[Ints]
    width: int
    propose: Callable[..., list[Score]]
    pair = Pair(None, None, "the two files of samples")
    pace = 1e-6
    calibration, sizes, slowdown = "", (), 1

    @property
    def chunk(self) -> int:
        return max(4, 2**17 // self.width)

    def tables(
        self, sample: Sample, wanted: frozenset[str] | None = None
    ) -> tuple[Features, Features]:
        tables = []
        for outcomes, order in zip(self.outcomes, self.order, strict=True):
            rows = order[sample.spent + sample.start : sample.spent + sample.stop]
            is_array = isinstance(outcomes, np.ndarray)
            tables.append(
                tabulate(outcomes[rows] if is_array else [outcomes[i] for i in rows], wanted)
            )
        return tables[0], tables[1]

    def bins(self, score: Score, rows: int) -> Ints:
        """The bin of the score for each of the first rows, on each input."""
        blocks = Sample(0, 0, 0, rows, self.chunk, paired=False).blocks()
        tables = (self.tables(block, frozenset(score["columns"])) for block in blocks)
        values = np.hstack([[stored.values_of(score, each) for each in both] for both in tables])
        return np.searchsorted(score["edges"], values)

    def fit(self, sample: Sample, seconds: float, final: bool) -> tuple[list[Score], int]:
        runs = fitting_runs(sample.size, self.width, seconds, final)
        return self.propose(*self.tables(replace(sample, stop=runs)), patient=final), runs

    def counter(self, scores: list[Score]) -> Callable[[Sample], tuple[list[Ints], None]]:
        wanted = frozenset(name for score in scores for name in score["columns"])
        return lambda sample: (
            stored.count_scores(scores, *self.tables(sample, wanted), False),
            None,
        )

    def review(self, log: None) -> dict[str, int]:
        return {}  # the rows were checked for repeats before the audit began

    def is_scalable(self) -> tuple[bool, int]:
        return False, 0

    def thinned(self, factor: float) -> "_Rows":
        return self

    def describe(self, score: Score, low: int, high: int) -> str:
        return stored.describe(score, low, high)
