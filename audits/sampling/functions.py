"""Audit a Python function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from dpverify.audits.arrays import Ints
from dpverify.audits.calling import Mechanism
from dpverify.audits.claims import Claim
from dpverify.audits.errors import InputError
from dpverify.audits.findings import Event, Pair, SamplingFinding
from dpverify.audits.sampling import scores as stored
from dpverify.audits.sampling.calls import Caller, Receipt, keep_global_generators
from dpverify.audits.sampling.certify import certify, stored_choice
from dpverify.audits.sampling.fitting import fitting_runs, propose
from dpverify.audits.sampling.identity import digest
from dpverify.audits.sampling.ledger import Ledger, open_ledger, require_budget
from dpverify.audits.sampling.rehearsal import get_acquainted
from dpverify.audits.sampling.search import search
from dpverify.audits.sampling.sources import Draw, Score
from dpverify.audits.sampling.tables import join
from dpverify.audits.sampling.workers import HERE, open_workers
from dpverify.audits.settings import Settings

HANG_SECONDS = 30.0
BLOCK_CELLS = 2**17  # so that a block stays in cache
MOST_DIGESTS = 20_000


def audit_function(
    function: Callable[..., Any], pairs: Sequence[Pair], claim: Claim, settings: Settings
) -> SamplingFinding:
    """Find the most promising pair and event for `function`, and certify them."""
    with _sampling(function, pairs, claim, settings) as (ledger, sources):
        choice = search(ledger, sources)
        _require_a_return(ledger, sources[0].record)
        return certify(ledger, choice)


def retest_function(
    function: Callable[..., Any], pair: Pair, event: Event, claim: Claim, settings: Settings
) -> SamplingFinding:
    """Count an earlier audit's event on fresh draws."""
    stored.check(event.score)
    with _sampling(function, [pair], claim, settings, event) as (ledger, sources):
        finding = certify(ledger, stored_choice(sources[0], event))
        _require_a_return(ledger, sources[0].record)
        return finding


def _require_a_return(ledger: Ledger, record: "_Record") -> None:
    # After a resume the record has missed earlier calls, so the answer goes in the journal.
    if failure := ledger.journal.step(lambda: None if record.returned else record.failure):
        raise InputError(f"every call of the mechanism raised, on both inputs:\n{failure}")


@contextmanager
def _sampling(
    function: Callable[..., Any],
    pairs: Sequence[Pair],
    claim: Claim,
    settings: Settings,
    event: Event | None = None,
) -> Iterator[tuple[Ledger, list["_Calls"]]]:
    if not pairs:
        raise InputError("there is no pair of inputs to audit; give at least one")
    require_budget(claim, settings)
    mechanism = Mechanism(function)
    seconds = settings.seconds
    limit = HANG_SECONDS
    if seconds is not None:  # a call that takes the whole budget, or much of a long one, is stuck
        limit = max(HANG_SECONDS / 6, min(seconds, max(HANG_SECONDS, seconds / 20)))

    def subject() -> dict[str, str]:
        return {"subject": digest([function, event]), "inputs": digest(list(pairs))}

    with keep_global_generators(), open_ledger(claim, settings, HERE, subject) as ledger:
        callers = [Caller(mechanism, pair, limit) for pair in pairs]
        with open_workers(settings, ledger.notes) as pool:
            ledger.pool = pool
            facts = ledger.journal.step(partial(get_acquainted, ledger, callers))
            ledger.spent += facts["runs"]
            ledger.notes += facts["notes"]
            ledger.pool = HERE if facts["stay_here"] else pool
            record = _Record(facts["returned"])
            sources = []
            for caller, width, pace in zip(callers, facts["widths"], facts["paces"], strict=True):
                chunk = min(2**16 if mechanism.takes_size else 2048, max(4, BLOCK_CELLS // width))
                if mechanism.takes_size:  # one call makes a whole block
                    caller = replace(caller, limit=limit + 5 * chunk * pace)
                # Both inputs are run, and scoring takes time too.
                sources.append(
                    _Calls(ledger, caller, width, chunk, 2 * pace + 4e-8 * width, record)
                )
            yield ledger, sources


@dataclass
class _Record:
    """What the receipts of all pairs have shown."""

    returned: bool
    failure: str | None = None
    digests: set[tuple[int, int, bytes]] = field(default_factory=set)
    batches: set[tuple[int, int, bool]] = field(default_factory=set)


@dataclass(frozen=True)
class _Calls:
    ledger: Ledger
    caller: Caller
    width: int
    chunk: int
    pace: float
    record: _Record

    @property
    def pair(self) -> Pair:
        return self.caller.pair

    def fit(self, draw: Draw, seconds: float, final: bool) -> tuple[list[Score], int]:
        runs = fitting_runs(draw.size, self.width, seconds, final)
        sample = replace(draw, stop=runs, block=min(draw.block, -(-runs // 4)))
        blocks = []
        with closing(self.ledger.stream(self, self.caller.collect, sample)) as results:
            for _, (tables, receipt) in results:
                self.review(receipt)
                blocks += tables
        a, b = (join(side) for side in zip(*blocks, strict=True))
        blocks.clear()
        # A network takes about a second to fit, which a quick batched audit would notice.
        is_quick = self.caller.mechanism.takes_size and draw.size < 200_000
        patient = final and seconds > 0.5 and not is_quick
        return propose(a, b, self.ledger.claim, self.ledger.level, patient), runs

    def counter(self, scores: list[Score]) -> Callable[[Draw], tuple[list[Ints], Receipt]]:
        return partial(self.caller.count, scores)

    def describe(self, score: Score, low: int, high: int) -> str:
        return stored.describe(score, low, high)

    def review(self, receipt: Receipt) -> None:
        record = self.record
        record.returned |= receipt.returned
        record.failure = record.failure or receipt.failure
        for side, fingerprint in receipt.digests:
            if (id(self), side, fingerprint) in record.digests:
                raise InputError(
                    "the mechanism replays its draws: two separate blocks of runs gave the same "
                    "outputs in the same order, and counting both could give a false certificate. "
                    "Remove its fixed seed, or draw from an `rng` parameter"
                )
            if len(record.digests) < MOST_DIGESTS:
                record.digests.add((id(self), side, fingerprint))
        record.batches |= {(id(self), side, failed) for side, failed in receipt.batches}
        if any((id(self), side, not failed) in record.batches for side, failed in receipt.batches):
            raise InputError(
                "some batches raise and others do not, so the chance that one run raises is "
                f"unknown; audit the mechanism without its `size` parameter\n{record.failure}"
            )
