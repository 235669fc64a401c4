"""Every method, and how they share one budget."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any

import numpy as np

from dpverify_audits.alignment.method import Alignment
from dpverify_audits.claims import Claim
from dpverify_audits.errors import BudgetError, CheckpointError, InputError
from dpverify_audits.findings import Event, Finding, Pair
from dpverify_audits.interfaces import Mechanism, Method, Neighbours, Pricer, Searchable, Settings
from dpverify_audits.jitted import compiled_function
from dpverify_audits.jitted.agreement import disagreement
from dpverify_audits.jitted.gain import Gain
from dpverify_audits.jitted.kinds import is_jitted
from dpverify_audits.mechanisms import Function
from dpverify_audits.neighbours import Given
from dpverify_audits.pairs.search import PairSearch
from dpverify_audits.runtime import runner
from dpverify_audits.runtime.serialised import SerialisationError
from dpverify_audits.runtime.workers import open_workers
from dpverify_audits.sampling.method import DEFAULT_SECONDS, Sampling
from dpverify_audits.tracing.method import Tracing

# Exact methods come first: they are quick, and sampling can use whatever time they leave.
# Alignment prices the outputs themselves, so where it decides, tracing is not needed.
METHODS: list[Method] = [Alignment(), Tracing(), Sampling()]
_EXACT_SECONDS = 30.0  # after which an exact method takes no further pair, unless a time is given
_SEARCH_SECONDS = 8.0  # unless a time is given
_BRIEF_SECONDS = 1.5
_CONFIRMING_SECONDS = 1.0  # for sampling, after a refutation by a law or a slow one
_EXACT_SHARE = 0.4  # of a time budget that sampling draws on too
_FROM_SOURCE = (
    "the exact methods ran the Python source of the compiled code; on the same draws the two gave "
    "the same outputs, in up to 256 runs on each input"
)


def run_methods(
    names: Collection[str], mechanism: Mechanism, neighbours: Neighbours, claim: Claim,
    settings: Settings, event: Event | None = None,
) -> tuple[dict[str, Finding], list[str], list[str]]:  # fmt: skip
    """Each named method's finding; a note on each that refused though another could judge; and
    the notes of the search for a pair."""
    audit = _Audit([each for each in METHODS if each.name in names], mechanism, claim, settings)
    is_searched = isinstance(neighbours, Searchable) and mechanism.function
    if is_jitted(mechanism.function):
        audit.take_compiled(list(neighbours.propose()), bool(audit.exact or is_searched))
    elif (audit.exact or is_searched) and mechanism.function and not mechanism.programs:
        _try_in_a_worker(Function(mechanism.function), neighbours, settings)
    audit.started, notes = monotonic(), []
    if isinstance(neighbours, Searchable) and is_searched:
        notes = _run_with_search(audit, neighbours)
    else:
        audit.run_exact(neighbours, _EXACT_SHARE if audit.sampled else 1, event)
        audit.run_sampled(neighbours, 0.5, event)
    if audit.refusals and all(finding.obstacle for finding in audit.findings.values()):
        error = next(iter(audit.refusals.values()))
        others = (f"{name} could not judge: {f.obstacle}" for name, f in audit.findings.items())
        raise type(error)("\n".join([str(error), *others]))
    if audit.mechanism.compiled and any(each.pairs_tried for each in audit.exact_findings):
        notes.append(_FROM_SOURCE)
    refusals = [f"{name} gave no result: {error}" for name, error in audit.refusals.items()]
    return audit.findings, refusals, [*notes, *audit.notes]


class _Audit:
    """The findings so far, and the time that is left."""

    def __init__(
        self, methods: list[Method], mechanism: Mechanism, claim: Claim, settings: Settings
    ) -> None:
        self.exact = [each for each in methods if each.exact]
        self.sampled = [each for each in methods if not each.exact]
        self.mechanism, self.claim, self.settings = mechanism, claim, settings
        self.findings: dict[str, Finding] = {}
        self.refusals: dict[str, InputError] = {}
        self.notes: list[str] = []
        self.started = monotonic()

    def take_compiled(self, pairs: list[Pair], needs_source: bool) -> None:
        """Sampling is to run the compiled code. All else runs its source, if the two agree."""
        inputs = (data for pair in pairs for data in (pair.a, pair.b))
        compiled = compiled_function(self.mechanism.function, *inputs)
        reason = disagreement(compiled, pairs[:1], self.settings.seed) if needs_source else None
        function = partial(_called, compiled) if reason else compiled.source
        self.mechanism = replace(
            self.mechanism, function=function, compiled=compiled, hidden_noise=reason
        )

    def _for_compiled(self, method: Method, finding: Any, neighbours: Neighbours) -> Any:
        """An exact finding stands only if the source agrees on every pair that it rests on."""
        if not (self.mechanism.compiled and method.exact and finding.pairs_tried and finding.pair):
            return finding
        pairs = [finding.pair, *islice(neighbours.propose(exact=True), finding.pairs_tried)]
        pairs = pairs[: 1 if finding.verdict else None]
        reason = disagreement(self.mechanism.compiled, pairs, self.settings.seed)
        return method.obstacle(replace(self.mechanism, hidden_noise=reason)) or finding

    @property
    def exact_findings(self) -> list[Any]:
        return [self.findings[each.name] for each in self.exact if each.name in self.findings]

    def share(self, part: float, default: float) -> float:
        """Seconds: this part of the time budget, if there is one."""
        return self.settings.seconds * part if self.settings.seconds else default

    @property
    def refutation(self) -> Finding | None:
        return next((each for each in self.findings.values() if each.verdict), None)

    @property
    def in_doubt(self) -> bool:
        """A method has followed every draw, and could neither refute the claim nor cover it."""
        final = [each for each in self.findings.values() if each.verdict or each.is_final]
        return bool(final) and not any(each.verdict or each.covered for each in final)

    def run_exact(
        self, neighbours: Neighbours, part: float, event: Event | None = None,
        among: list[Method] | None = None,
    ) -> None:  # fmt: skip
        began = monotonic()
        for method in among or self.exact:
            if self.in_doubt or not any(f.verdict or f.is_final for f in self.findings.values()):
                seconds = self.share(part, _EXACT_SECONDS)
                if self.settings.seconds:
                    seconds = max(seconds / 2, seconds - (monotonic() - began))
                self._run(method, neighbours, seconds, event)

    def judge(self, pairs: list[Pair], guide: object) -> None:
        """The `guide` is known to price these pairs, so others get little time unless it fails."""
        self.findings, near = {}, Given(None, pairs)
        if not guide or guide is self.exact[0]:
            return self.run_exact(near, _EXACT_SHARE if self.sampled else 0.65)
        self._run(self.exact[0], near, self.share(0.05, _BRIEF_SECONDS), None)
        self.run_exact(near, _EXACT_SHARE, among=self.exact[1:])
        if not any(each.verdict or each.catches for each in self.findings.values()):
            self.run_exact(near, _EXACT_SHARE / 2, among=self.exact[:1])
        return None

    def price_refuting_pair(self) -> None:
        """After sampling has refuted the claim, the cost of any other pair would only mislead."""
        refutation = self.refutation
        if not (refutation and (pair := refutation.pair)):
            return
        for method in self.exact:
            if (old := self.findings.get(method.name)) and old.pair and old.pair is not pair:
                del self.findings[method.name]
                self._run(method, Given(None, [pair]), _BRIEF_SECONDS / 2, None)

    def run_sampled(self, neighbours: Neighbours, least: float, event: Event | None = None) -> None:
        mechanism = self.mechanism
        plain = None if mechanism.compiled or mechanism.programs else mechanism.function
        with Gain(plain, lambda: next(iter(neighbours.propose())).a) as gain:
            self.settings = replace(self.settings, on_progress=gain.poll)
            for method in self.sampled:
                budget, spent = self.settings.seconds, monotonic() - self.started
                self._run(method, neighbours, budget and max(least * budget, budget - spent), event)
            self.notes += gain.notes()

    def _run(
        self, method: Method, neighbours: Neighbours, seconds: float | None, event: Event | None
    ) -> None:
        wanted, findings = self.settings.must_catch or math.inf, self.findings
        is_known = any(f.verdict or (f.catches or math.nan) <= wanted for f in findings.values())
        spent = monotonic() - self.started
        own = replace(
            self.settings, seconds=seconds, spent=spent, measure_power=not is_known,
            in_doubt=self.in_doubt,
        )  # fmt: skip
        is_late = self.refutation and spent > DEFAULT_SECONDS
        only_confirms = is_late or getattr(self.refutation, "worst_output", None)
        if only_confirms and not (method.exact or seconds or own.trials or self.mechanism.scorer):
            own = replace(own, trials=self.mechanism.default_trials, seconds=_CONFIRMING_SECONDS)
        try:
            findings[method.name] = method.obstacle(self.mechanism) or self._for_compiled(
                method, method.run(self.mechanism, neighbours, self.claim, own, event), neighbours
            )
        except InputError as error:
            stands = isinstance(error, BudgetError) or self.refutation
            if isinstance(error, CheckpointError) or not stands:
                raise
            self.refusals[method.name] = error


def _called(compiled: Function, data: Any, rng: Any) -> Any:
    return compiled.call(data, rng, 1)


def _run_with_search(audit: _Audit, relation: Searchable[Any]) -> list[str]:
    """Whatever the search chooses, each method judges it afresh, as if the user had given it."""
    search, notes = PairSearch(audit.mechanism, relation, audit.claim, audit.settings), []
    if audit.exact:
        # Tracing is asked first, since its estimate takes the fewest runs.
        usable = [each for each in audit.exact[::-1] if not each.obstacle(audit.mechanism)]
        pricers = [each for each in usable if isinstance(each, Pricer)]
        seconds = audit.share(0.35, _SEARCH_SECONDS)
        pairs = search.for_exact(pricers, seconds, can_sample=bool(audit.sampled))
        audit.judge(pairs, search.guide)
        notes = _shrink(audit, search)
        if search.unpriced:
            found: Any = audit.findings.items()
            audit.findings = {name: replace(each, covered=False) for name, each in found}
    if audit.sampled and audit.settings.checkpoint:  # its pairs must be the same on every resume
        audit.run_sampled(relation, 0.5)
    elif audit.sampled:
        is_covered = any(each.covered for each in audit.findings.values())
        if (refutation := audit.refutation) and refutation.pair:
            pairs = [refutation.pair]
        else:
            pairs = search.for_sampling(is_covered, audit.share(0.15, _SEARCH_SECONDS / 4))
        runs, trials = search.draws.runs, audit.settings.trials
        audit.settings = replace(audit.settings, trials=trials and trials - runs)
        if not (audit.settings.seconds or audit.refutation or is_covered):
            audit.started = monotonic()  # all rests on sampling, so it keeps its usual time
        audit.run_sampled(Given(None, pairs), 0.3)
        for name in {each.name for each in audit.sampled} & audit.findings.keys():
            finding: Any = audit.findings[name]
            audit.findings[name] = replace(finding, trials=finding.trials + runs)
        if not refutation:
            audit.price_refuting_pair()
    return [*search.notes(), *notes, *(relation.caveats() if audit.refutation else ())]


def _shrink(audit: _Audit, search: PairSearch) -> list[str]:
    """Put a simpler pair in place of a refuting one, if it refutes too and costs no more."""
    first, findings = audit.refutation, audit.findings
    if not (first and first.pair and first.cost):
        return []
    if small := search.shrunk(first.pair, first.cost, audit.share(0.15, _SEARCH_SECONDS / 2)):
        audit.judge([small], search.guide)
        cost = (audit.refutation.cost if audit.refutation else None) or math.nan
        if not cost <= 1.01 * first.cost:
            audit.findings = findings
        elif cost < 0.99 * first.cost:
            return [f"before it was shrunk, the pair cost {audit.claim.unit} = {first.cost:.4g}"]
    return []


def _try_in_a_worker(function: Function, neighbours: Neighbours, settings: Settings) -> None:
    """Exact methods run in this process. If there are workers, code that crashes does so there."""
    with open_workers(settings, []) as pool, suppress(SerialisationError):
        if pool.remote:
            work = partial(_call_each, function, list(neighbours.propose(exact=True)))
            list(pool.map(work, [runner.hang_limit(settings.seconds)]))


def _call_each(function: Function, pairs: list[Pair], limit: float) -> None:
    def work() -> None:
        rng, deadline = runner.seed_generators(np.random.SeedSequence(0)), monotonic() + 1
        for pair in pairs:
            for data in (pair.a, pair.b):
                runner.repeat(partial(function.call, runner.copier(data)(), rng, 1), 1, repr)
            if monotonic() > deadline:
                return

    runner.run_code(work, limit)
