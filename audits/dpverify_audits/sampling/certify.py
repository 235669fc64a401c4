"""Count a fixed event on a fresh sample, and say what the counts show."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from dpverify_audits.arrays import Ints
from dpverify_audits.claims import Claim
from dpverify_audits.findings import Event, SamplingFinding
from dpverify_audits.sampling import bounds, divergences
from dpverify_audits.sampling.budget import EARLY_SHARE, Budget
from dpverify_audits.sampling.checkpoints import (
    AFRESH,
    Certificate,
    Ratios,
    StoredEvent,
    pair_digest,
)
from dpverify_audits.sampling.events import Cut, best_cut
from dpverify_audits.sampling.experiment import Experiment, Sample, Score, reads_low_bits
from dpverify_audits.sampling.power import measure_power
from dpverify_audits.sampling.search import Choice, ChosenEvent

RATIOS_SHARE = 0.1  # of the runs that the search leaves
FEWEST_RATIO_RUNS, MOST_RATIO_RUNS = 100, 2_000_000
_RATIOS_SAMPLE = 1 << 23  # numbers that no other sample has


def certify(
    budget: Budget, sources: Sequence[Experiment], choose: Callable[[], Choice]
) -> SamplingFinding:
    """Spend the rest of the budget on the event in the checkpoint, or else on that of `choose`."""
    stored = budget.checkpoint.stored
    if certificate := stored.certificate:
        for source in sources:
            is_valid = certificate.counts["done"] or certificate.calibration == source.calibration
            if is_valid and pair_digest(source.pair) == certificate.pair:
                budget.spent, budget.notes[:] = certificate.spent, certificate.notes
                budget.outcomes = Counter(certificate.outcomes)
                return _count(budget, source, certificate)
        budget.checkpoint.start_afresh()
        budget.notes.append(AFRESH.format("pair or counts"))
    choice = choose()
    source, settings = choice.source, budget.settings
    event, low_bits = _stored(choice.test), _stored(choice.low_bits) if choice.low_bits else None
    is_wanted = settings.measure_power and (choice.runs or settings.must_catch)
    if is_wanted and not (stored.power or choice.is_clear or budget.checkpoint.is_replaying):
        stored.power = measure_power(budget, source, choice.test.cut.promise)
    budget.spent += stored.power[1] if stored.power else 0
    ratios = _ratios(budget, source, event.score)
    size = _plan(budget, source, _scores(event, low_bits))
    sample = replace(budget.sample(source, size, 32, paired=False), stop=size)
    stored.certificate = Certificate(
        pair_digest(source.pair) if settings.checkpoint else "", source.calibration, event,
        low_bits, choice.pairs_tried, choice.runs, budget.spent, list(budget.notes), sample.number,
        sample.block, _looks(sample, settings.stop_early, settings.seconds is not None),
        budget.new_counts(), dict(budget.outcomes), ratios,
    )  # fmt: skip
    return _count(budget, source, stored.certificate)


def _ratios(budget: Budget, source: Experiment, score: Score) -> Ratios | None:
    """A guess at the score's likelihood ratios, if they promise more than its best event does."""
    claim, stored, level = budget.claim, budget.checkpoint.stored, budget.level
    if not stored.ratios and claim.orders and not budget.checkpoint.is_replaying:
        total = min(budget.trials_left, _time_left(budget) / budget.pace(source))
        runs = int(min(RATIOS_SHARE * total, (total - 2 * budget.needed) / 2, MOST_RATIO_RUNS))
        if runs < FEWEST_RATIO_RUNS:
            return None
        halves, spent = [], 0
        for half in (0, 1):
            sample = budget.sample(source, runs // 2, 2, paired=True, number=_RATIOS_SAMPLE + half)
            sample = replace(sample, spent=budget.spent + spent)
            with closing(budget.stream(source, source.counter([score]), sample)) as results:
                halves.append(np.sum([counts[0] for _, (counts, _) in results], axis=0))
            spent += sample.size
        final = int(total - spent)
        ratios, promise = divergences.best_ratios(np.array(halves), claim, final, level)
        is_better = promise > best_cut(np.sum(halves, axis=0), claim, final, level).promise
        stored.ratios = ratios if is_better else None, spent
    budget.spent += stored.ratios[1] if stored.ratios else 0
    return stored.ratios[0] if stored.ratios else None


def _stored(chosen: ChosenEvent) -> StoredEvent:
    return StoredEvent(chosen.score, chosen.cut.low, chosen.cut.high, chosen.cut.side)


def _scores(event: StoredEvent, low_bits: StoredEvent | None) -> list[Score]:
    return [event.score, low_bits.score] if low_bits and low_bits != event else [event.score]


def _hits(event: StoredEvent, counts: Ints) -> tuple[int, int]:
    return Cut(event.low, event.high, event.side).hits(counts)


def _count(budget: Budget, source: Experiment, plan: Certificate) -> SamplingFinding:
    """Draw the certifying sample.

    The size of the sample and of every look at it are fixed before it is drawn, and the looks'
    error rates add up to the audit's. All their bounds therefore hold at once, and it does not
    matter what picks the one reported: the counts, or a clock that depends on the outputs.
    """
    claim, settings, test, looks = budget.claim, budget.settings, plan.event, plan.looks
    size, scores = claim.size, _scores(test, plan.low_bits)
    sample = Sample(settings.seed, plan.sample, 0, looks[-1], plan.block, False, plan.spent)
    early = replace(budget.level, alpha=budget.alpha * EARLY_SHARE / max(1, len(looks) - 1))

    def for_event(level: bounds.Level) -> bounds.Level:
        return level.part(1 - divergences.SHARE) if plan.ratios else level

    def from_histogram(counts: Ints, level: bounds.Level) -> float:
        level = level.part(divergences.SHARE)
        return divergences.certified(plan.ratios, counts, claim, level) if plan.ratios else 0.0

    def is_refuted(counts: list[Ints], trials: int) -> bool:
        hits = _hits(test, counts[0])
        return settings.stop_early and (
            from_histogram(counts[0], early) > size
            or (
                float(claim.loss(hits[0] / trials, hits[1] / trials)) > size
                and for_event(early).bound(claim, hits, trials) > size
            )
        )

    # A little grace, as falling back to an earlier look costs more than a late finish.
    grace = max(0.1 * (settings.seconds or 0), 0.5, 1.5 * budget.needed * budget.pace(source))
    allowed = _time_left(budget) + grace
    counts, trials = budget.count(source, scores, sample, allowed, looks, is_refuted, plan.counts)
    level = budget.level if trials == sample.stop else early
    if not trials or level.ceiling(claim, trials) <= size:
        raise budget.too_slow(source)

    hits = _hits(test, counts[0])
    whole, level = from_histogram(counts[0], level), for_event(level)
    by_event, unit = level.certified(claim, hits, trials), bounds.in_epsilon(claim)
    lower = max(by_event, whole)
    if whole > by_event:
        budget.notes.append("the bound rests on the whole histogram of the event's score")
    stopped = trials < sample.stop and settings.stop_early and lower > size
    if trials < sample.stop and not stopped:
        budget.notes.append(
            f"time ran out, so the bound rests on the first {trials:,} of {sample.stop:,} planned "
            "trials, at a stricter level"
        )
    low_bits = test if reads_low_bits(test.score) else plan.low_bits
    hits_a, hits_b = hits[:: -1 if test.side else 1]
    words = source.describe(test.score, test.low, test.high)
    return SamplingFinding(
        refuted=lower > size,
        epsilon_lower=lower if unit is claim else level.bound(unit, hits, trials),
        pair=source.pair,
        event=Event(words, test.score, test.low, test.high, "b" if test.side else "a"),
        hits_a=hits_a,
        hits_b=hits_b,
        certifying_trials=trials,
        trials=budget.spent,
        histogram_a=tuple(counts[0][0].tolist()),
        histogram_b=tuple(counts[0][1].tolist()),
        ceiling=max(level.ceiling(unit, trials), whole * (unit is claim)),
        blind_spot=_blind_spot(budget, plan.chosen_on, lower, trials, level),
        curve_lower=None if claim.epsilon_delta else lower,
        pairs_tried=plan.pairs_tried,
        stopped_early=stopped,
        float_bits=_low_bits_line(claim, low_bits, test, counts, trials, level),
        notes=tuple(budget.notes),
        catches=(budget.checkpoint.stored.power or [None])[0],
        raised=budget.raised,
    )


def _time_left(budget: Budget) -> float:
    """A search that overran, as on a busy machine, makes the audit late and not useless."""
    return max(budget.seconds_left, (budget.settings.seconds or 0) / 3)


def _plan(budget: Budget, source: Experiment, scores: list[Score]) -> int:
    """The size of the certifying sample."""
    trials = budget.afford(source, budget.trials_left, 0.9 * _time_left(budget))
    spare = (budget.trials_left - budget.needed) / 30
    if trials < budget.trials_left and min(trials / 30, spare) >= 32:
        # The clock binds, and one score counts faster than the search's many: time it.
        pilot = budget.sample(source, int(min(trials / 15, spare)), 8, paired=False)
        budget.count(source, scores, pilot, _time_left(budget) / 10)
        trials = budget.afford(source, budget.trials_left, 0.9 * _time_left(budget))
    if trials < budget.needed:
        # The few more runs that make a verdict possible are worth a late finish.
        if budget.afford(source, budget.needed, (budget.settings.seconds or 0) / 2) < budget.needed:
            raise budget.too_slow(source)
        return budget.needed
    return trials


def _looks(sample: Sample, stop_early: bool, timed: bool) -> list[int]:
    """Sample sizes at which a bound may be reported: whole blocks that double, then the end."""
    blocks = -(-sample.stop // sample.block)
    early = {blocks >> k for k in range(1, blocks.bit_length())} if stop_early or timed else set()
    if timed:
        early |= {blocks * eighths // 8 for eighths in (3, 5, 6, 7)}
    return [*sorted(count * sample.block for count in early if count), sample.stop]


def _low_bits_line(
    claim: Claim,
    low_bits: StoredEvent | None,
    test: StoredEvent,
    counts: list[Ints],
    trials: int,
    level: bounds.Level,
) -> str | None:
    if low_bits is None:
        return None
    unit, size = claim.unit, claim.size
    hits = _hits(low_bits, counts[-1])
    lower = level.bound(claim, hits, trials)
    # Low bits echo an ordinary leak too, so they are blamed only where they show more than it.
    ordinary = level.bound(claim, _hits(test, counts[0]), trials)
    if lower <= size or (low_bits != test and lower <= ordinary):
        return None
    hits_a, hits_b = hits[:: -1 if low_bits.side else 1]
    return (
        f"{low_bits.score['subject']} tell the inputs apart: {unit} >= {lower:.3g} "
        f"({hits_a:,} hits on a and {hits_b:,} on b, in {trials:,} trials)"
    )


def _blind_spot(
    budget: Budget, chosen_on: int | None, lower: float, trials: int, level: bounds.Level
) -> str:
    claim = budget.claim
    if lower > claim.size:
        top = level.ceiling(claim, trials)
        return (
            f"The true loss may be far larger: {trials:,} certifying trials cannot show "
            f"{claim.unit} above {top:.3g}."
        )
    # An output that only one input gives must turn up in the search, then often enough to certify.
    rarity = min(trials / (2 * budget.needed), (chosen_on or math.inf) / 50)
    delta = (claim.epsilon_delta or (0, 0))[1]
    rarity = min(rarity, 0.5 / delta) if delta else rarity
    rare = f", or in under about 1 run in {float(f'{rarity:.1g}'):,.0f}" if rarity >= 2 else ""
    return f"Any leak on other inputs, or in events that were not tried{rare}."
