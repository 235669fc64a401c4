"""Choose the pair, the score and the event, by successive halving on samples of their own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from dpverify.audits.arrays import Ints
from dpverify.audits.claims import claimed
from dpverify.audits.sampling import bounds
from dpverify.audits.sampling.events import Cut, best_cut, decisive_cut
from dpverify.audits.sampling.ledger import Ledger
from dpverify.audits.sampling.sources import Score, Source, reads_low_bits

LAST_ROUND = 0.35  # of the search, for the winning pair alone
LEAST_RUNS = 10  # for one pair in one round
SCOUTING_RUNS = 500


@dataclass(frozen=True)
class Test:
    """An event that is fixed before the certifying sample is drawn."""

    __test__ = False  # not for pytest to collect

    score: Score
    cut: Cut


@dataclass(frozen=True)
class Choice:
    source: Source
    test: Test
    low_bits: Test | None = None  # reported beside the verdict
    pairs_tried: int = 1
    runs: int | None = None  # that the event was chosen on


@dataclass
class _Contender:
    source: Source
    scores: list[Score] = field(default_factory=list)
    counts: list[Ints] = field(default_factory=list)
    tests: list[Test] = field(default_factory=list)
    best: int = 0
    wants_more: bool = True  # the last fit used all that it was offered

    @property
    def promise(self) -> float:
        return self.tests[self.best].cut.promise


def search(ledger: Ledger, sources: Sequence[Source]) -> Choice:
    """Spend part of the budget on finding the test most likely to give a high bound."""
    share = 0.2 if len(sources) == 1 else 0.35
    runs = ledger.afford(sources[0], ledger.trials_left, ledger.seconds_left)
    if runs < ledger.needed / 20 and len(sources) == 1:
        raise ledger.too_slow(sources[0])
    if runs < 400:
        share = 0.35
    trials = math.inf
    if ledger.settings.trials is not None:
        trials = min(max(share * ledger.trials_left, 8), ledger.trials_left - ledger.needed)
    seconds = share * ledger.seconds_left
    final = (ledger.trials_left - trials if trials < math.inf else trials, seconds / share * 0.6)
    rounds = _rounds(len(sources), min(trials, share * runs), ledger.settings.stop_early)

    field = [_Contender(source) for source in sources]
    tried = 0
    shares_left = 1.0
    reserve = ledger.seconds_left - seconds if seconds < math.inf else 0.0
    for places, portion in rounds:
        played: list[_Contender] = []
        for contender in field[:places]:
            each = portion / places
            # Time saved or lost so far is spread over the rest of the search.
            allowed = (ledger.seconds_left - reserve) * each / max(shares_left, each)
            shares_left -= each
            is_late = ledger.journal.step(lambda: ledger.seconds_left < reserve)
            if played and is_late:
                continue
            last = (places, portion) == rounds[-1]
            _play(ledger, contender, trials * each, allowed, final, last)
            played.append(contender)
        tried = max(tried, len(played))
        field = sorted(played, key=lambda contender: -contender.promise)
        if ledger.settings.stop_early and _is_clear(ledger, field[0]):
            break
    if tried < len(sources):
        ledger.notes.append(f"the budget reached only {tried} of the {len(sources)} pairs")
    winner = field[0]
    bits = [test for test in winner.tests if reads_low_bits(test.score)]
    low_bits = max(bits, key=lambda test: test.cut.promise, default=None)
    if low_bits and low_bits.cut.promise <= claimed(ledger.claim)[1] / 2:
        low_bits = None
    chosen_on = int(winner.counts[0][0].sum())
    return Choice(winner.source, winner.tests[winner.best], low_bits, tried, chosen_on)


def _rounds(pairs: int, runs: float, scouting: bool) -> list[tuple[int, float]]:
    """How many pairs play in each round, and the round's share of the search."""
    while True:
        places = [pairs]
        while places[-1] > 1:
            places.append(-(-places[-1] // 2) if places[-1] > 3 else 1)
        each = (1 - LAST_ROUND) / max(1, len(places) - 1)
        if pairs == 1 or runs * each / pairs >= LEAST_RUNS:
            break
        pairs -= 1
    rounds = [(count, each) for count in places[:-1]] + [(1, LAST_ROUND if pairs > 1 else 1.0)]
    # A small first round finds a gross fault without waiting for a share of a large budget.
    scout = rounds[0][1] / 32
    if scouting and runs * scout / pairs >= SCOUTING_RUNS:
        return [(pairs, scout), (pairs, rounds[0][1] - scout), *rounds[1:]]
    return rounds


def _play(
    ledger: Ledger,
    contender: _Contender,
    trials: float,
    seconds: float,
    final: tuple[float, float],
    last: bool,
) -> None:
    """Fit scores on one sample, and choose an event for each on another."""
    source = contender.source
    runs = ledger.afford(source, max(2, trials), seconds, least=8)
    if last or contender.wants_more:
        offered = max(1, runs * 2 // 5)
        contender.scores, spent = ledger.fit(source, offered, seconds / 2, last)
        contender.counts, contender.wants_more = [], spent >= 0.9 * offered
        runs -= spent
    draw = ledger.draw(source, runs, 4, paired=True)
    counts, _ = ledger.count(source, contender.scores, draw, max(0.75 * seconds, 0.05))
    if contender.counts:
        counts = [old + new for old, new in zip(contender.counts, counts, strict=True)]
    contender.counts = counts
    size = ledger.afford(source, *final)
    choose = decisive_cut if last and ledger.settings.stop_early else best_cut
    contender.tests = [
        Test(score, choose(rows, ledger.claim, max(1, size), ledger.level))
        for score, rows in zip(contender.scores, counts, strict=True)
    ]
    eligible = [
        index
        for index, score in enumerate(contender.scores)
        if ledger.settings.float_bits or not reads_low_bits(score)
    ]
    # The first score is the simplest; another must beat it by more than luck would.
    luck = 0.7 / math.sqrt(counts[0][0].sum())
    contender.best = max(eligible, key=lambda i: contender.tests[i].cut.promise - luck * (i > 0))


def _is_clear(ledger: Ledger, leader: _Contender) -> bool:
    """Whether the search's own counts leave no doubt. This saves time; it certifies nothing."""
    counts = leader.counts[leader.best]
    hits = leader.tests[leader.best].cut.hits(counts)
    seen = bounds.Level(min(ledger.level.alpha, 1e-6)).bound(
        ledger.claim, hits, int(counts[0].sum())
    )
    return seen > claimed(ledger.claim)[1]
