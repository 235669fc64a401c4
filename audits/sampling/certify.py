"""Count a fixed event on a fresh sample, and say what the counts show."""

import math
from dataclasses import replace

from scipy import special

from dpverify.audits.arrays import Ints
from dpverify.audits.claims import ZCDP, Claim, claimed
from dpverify.audits.errors import InputError
from dpverify.audits.findings import Event, SamplingFinding
from dpverify.audits.sampling import bounds
from dpverify.audits.sampling.events import Cut
from dpverify.audits.sampling.ledger import EARLY_SHARE, Ledger
from dpverify.audits.sampling.search import Choice, Test
from dpverify.audits.sampling.sources import Draw, Score, Source, reads_low_bits


def certify(ledger: Ledger, choice: Choice) -> SamplingFinding:
    """Spend the rest of the budget on `choice`.

    The size of the sample and of every look at it are fixed before it is drawn, and the looks'
    error rates add up to the audit's. All their bounds therefore hold at once, and it does not
    matter what picks the one reported: the counts, or a clock that depends on the outputs.
    """
    claim, settings, source, test = ledger.claim, ledger.settings, choice.source, choice.test
    unit, size = claimed(claim)
    tests = [test, choice.low_bits] if choice.low_bits not in (None, test) else [test]
    scores = [each.score for each in tests if each]
    draw = ledger.draw(source, _plan(ledger, source, scores), 32, paired=False)
    looks = _looks(draw, settings.stop_early, settings.seconds is not None)
    early = replace(
        ledger.level, alpha=(1 - settings.confidence) * EARLY_SHARE / max(1, len(looks) - 1)
    )

    def is_refuted(counts: list[Ints], trials: int) -> bool:
        hits = test.cut.hits(counts[0])
        return (
            settings.stop_early
            and float(bounds.loss(claim, hits[0] / trials, hits[1] / trials)) > size
            and early.bound(claim, hits, trials) > size
        )

    # A little grace, as falling back to an earlier look costs more than a late finish.
    grace = max(0.1 * (settings.seconds or 0), 0.5, 1.5 * ledger.needed * ledger.pace(source))
    allowed = _time_left(ledger) + grace
    counts, trials = ledger.count(source, scores, draw, allowed, looks, is_refuted)
    level = ledger.level if trials == draw.stop else early
    if not trials or level.ceiling(claim, trials) <= size:
        raise ledger.too_slow(source)

    hits = test.cut.hits(counts[0])
    lower = level.bound(claim, hits, trials)
    stopped = trials < draw.stop and settings.stop_early and lower > size
    if trials < draw.stop and not stopped:
        ledger.notes.append(
            f"time ran out, so the bound rests on the first {trials:,} of {draw.stop:,} planned "
            "trials, at a stricter level"
        )
    low_bits = test if reads_low_bits(test.score) else choice.low_bits
    hits_a, hits_b = hits[:: -1 if test.cut.side else 1]
    words = source.describe(test.score, test.cut.low, test.cut.high)
    return SamplingFinding(
        refuted=lower > size,
        epsilon_lower=level.bound(bounds.in_epsilon(claim), hits, trials),
        pair=source.pair,
        event=Event(words, test.score, test.cut.low, test.cut.high, "b" if test.cut.side else "a"),
        hits_a=hits_a,
        hits_b=hits_b,
        certifying_trials=trials,
        trials=ledger.spent,
        histogram_a=tuple(counts[0][0].tolist()),
        histogram_b=tuple(counts[0][1].tolist()),
        ceiling=level.ceiling(bounds.in_epsilon(claim), trials),
        blind_spot=_blind_spot(ledger, choice, hits, trials, level),
        curve_lower=None if unit == "epsilon" else lower,
        pairs_tried=choice.pairs_tried,
        stopped_early=stopped,
        float_bits=_low_bits_line(claim, low_bits, test, counts, trials, level),
        notes=tuple(ledger.notes),
    )


def stored_choice(source: Source, event: Event) -> Choice:
    """The test that an earlier audit chose."""
    cut = Cut(event.low, event.high, int(event.likelier == "b"))
    if not 0 <= event.low < event.high:
        raise InputError("the stored event has no bins in it; run the audit again to get a new one")
    return Choice(source, Test(event.score, cut))


def _time_left(ledger: Ledger) -> float:
    """A search that overran, as on a busy machine, makes the audit late and not useless."""
    return max(ledger.seconds_left, (ledger.settings.seconds or 0) / 3)


def _plan(ledger: Ledger, source: Source, scores: list[Score]) -> int:
    """The size of the certifying sample."""
    trials = ledger.afford(source, ledger.trials_left, 0.9 * _time_left(ledger))
    spare = (ledger.trials_left - ledger.needed) / 30
    if trials < ledger.trials_left and min(trials / 30, spare) >= 32:
        # The clock binds, and one score counts faster than the search's many: time it.
        rehearsal = ledger.draw(source, int(min(trials / 15, spare)), 8, paired=False)
        ledger.count(source, scores, rehearsal, _time_left(ledger) / 10)
        trials = ledger.afford(source, ledger.trials_left, 0.9 * _time_left(ledger))
    if trials < ledger.needed:
        # The few more runs that make a verdict possible are worth a late finish.
        if ledger.afford(source, ledger.needed, (ledger.settings.seconds or 0) / 2) < ledger.needed:
            raise ledger.too_slow(source)
        return ledger.needed
    return trials


def _looks(draw: Draw, stop_early: bool, timed: bool) -> list[int]:
    """Sample sizes at which a bound may be reported: whole blocks that double, then the end."""
    blocks = -(-draw.stop // draw.block)
    early = {blocks >> k for k in range(1, blocks.bit_length())} if stop_early or timed else set()
    if timed:
        early |= {blocks * eighths // 8 for eighths in (3, 5, 6, 7)}
    return [*sorted(count * draw.block for count in early if count), draw.stop]


def _low_bits_line(
    claim: Claim,
    low_bits: Test | None,
    test: Test,
    counts: list[Ints],
    trials: int,
    level: bounds.Level,
) -> str | None:
    if low_bits is None:
        return None
    unit, size = claimed(claim)
    hits = low_bits.cut.hits(counts[-1])
    lower = level.bound(claim, hits, trials)
    # Low bits echo an ordinary leak too, so they are blamed only where they show more than it.
    ordinary = level.bound(claim, test.cut.hits(counts[0]), trials)
    if lower <= size or (low_bits != test and lower <= ordinary):
        return None
    hits_a, hits_b = hits[:: -1 if low_bits.cut.side else 1]
    return (
        f"{low_bits.score['subject']} tell the inputs apart: {unit} >= {lower:.3g} "
        f"({hits_a:,} hits on a and {hits_b:,} on b, in {trials:,} trials)"
    )


def _blind_spot(
    ledger: Ledger, choice: Choice, hits: tuple[int, int], trials: int, level: bounds.Level
) -> str:
    claim = ledger.claim
    unit, size = claimed(claim)
    lower = level.bound(claim, hits, trials)
    if lower > size:
        top = level.ceiling(claim, trials)
        return (
            f"The true loss may be far larger: {trials:,} certifying trials cannot show "
            f"{unit} above {top:.3g}."
        )
    # An output that only one input gives must turn up in the search, then often enough to certify.
    rarity = min(trials / (2 * ledger.needed), (choice.runs or math.inf) / 50)
    delta = bounds.in_epsilon(claim).delta
    rarity = min(rarity, 0.5 / delta) if delta else rarity
    elsewhere = "any leak on other inputs or in events not tried"
    if rarity >= 2:
        elsewhere += f", or in under about 1 run in {float(f'{rarity:.1g}'):,.0f}"
    # Widening the limits by 1.3 standard errors gives the bound that nine runs in ten would reach.
    wider = replace(level, alpha=special.ndtr(special.ndtri(level.alpha) - 1.3))
    dependable = wider.bound(claim, hits, trials)
    if dependable <= 0:
        return (
            "This run could hardly tell the inputs apart, so it puts no limit on how much noise "
            f"is missing; it could also have missed {elsewhere}."
        )
    factor = (size / dependable) ** (0.5 if isinstance(claim, ZCDP) else 1)
    return (
        f"Noise up to about {math.ceil(100 * factor) / 100:g} times too small could have passed "
        f"(if the loss seen grows in step), as could {elsewhere}."
    )
