"""`dpverify.audit`: run both methods on a subject, and gather one report."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

from dpverify import checks, loading
from dpverify.audits.claims import Claim, claim_to_json, make_claim
from dpverify.audits.errors import InputError
from dpverify.audits.findings import AlignmentFinding, Event, Pair, SamplingFinding
from dpverify.audits.sampling import checkpoint_seed
from dpverify.audits.settings import Settings
from dpverify.learning import faults
from dpverify.learning.assembly import OPTIONS
from dpverify.learning.catalogue import BUILT_INS
from dpverify.results import Report, Subject
from dpverify.subjects.commands import command
from dpverify.subjects.resolve import LOSSES, SEARCH, resolve

METHODS = ("sampling", "alignment", "all")
_OPTIONS = (*SEARCH, *LOSSES, *OPTIONS, "samples", "bandit", "secure", "device")
_ALIGNMENT_SECONDS = 30.0  # after which no further pair is taken, unless a time is given
_ALIGNMENT_SHARE = 0.4  # of a time budget that both methods draw on


def _settings(
    trials: Any, time: Any, seed: Any, confidence: Any, jobs: Any, **rest: Any
) -> Settings:
    return Settings(
        checks.seed_or_entropy(seed),
        checks.fraction("confidence", confidence, 0.95),
        None if trials is None else checks.whole("trials", trials),
        None if time is None else checks.positive("time", time),
        checks.threads(jobs),
        **rest,
    )


def _run(
    target: Any, claim: Claim, settings: Settings, align: bool,
    sample: Callable[[Claim, Settings], SamplingFinding] | None,
) -> tuple[SamplingFinding | None, AlignmentFinding | None]:  # fmt: skip
    """Align first: it is quick, and sampling can use whatever time it leaves."""
    started, budget, aligned = monotonic(), settings.seconds, None
    if align:
        share = (
            _ALIGNMENT_SECONDS if budget is None else budget * (_ALIGNMENT_SHARE if sample else 1)
        )
        aligned = target.align(claim, settings.seed, share)
    if sample is None:
        return None, aligned
    if budget is not None:
        settings = replace(settings, seconds=max(budget / 2, budget - (monotonic() - started)))
    elif settings.trials is None:
        trials, seconds = target.default_budget(settings.float_bits)
        settings = replace(settings, trials=trials, seconds=seconds)
    return sample(claim, settings), aligned


def audit(
    subject: Any = None,
    a: Any = None,
    b: Any = None,
    *,
    epsilon: float | None = None,
    delta: float = 0.0,
    mu: float | None = None,
    rho: float | None = None,
    method: str = "all",
    trials: float | None = None,
    time: float | None = None,
    seed: int | None = None,
    confidence: float = 0.95,
    jobs: int | None = None,
    float_bits: bool = False,
    stop_early: bool = True,
    scheduler: Any = None,
    checkpoint: str | Path | None = None,
    witness: str | Path | None = None,
    html: str | Path | None = None,
    junit: str | Path | None = None,
    markdown: str | Path | None = None,
    **options: Any,
) -> Report:
    """Try to refute a claim in `epsilon` and `delta`, in `mu` (Gaussian DP) or in `rho` (zCDP).

    `subject` is a built-in's name, a function, a learner class, or `file.py:name`. A function
    needs the neighbouring inputs `a` and `b`, or `around` and `neighbours` to search. A learner
    takes `rounds` and `dim`, or `losses`, or sweeps horizons. `samples=(a, b)` audits stored
    outputs. Keywords have the names of the command's flags; docs/reference.md lists them.
    """
    started = monotonic()
    for key in options:
        checks.one_of("option", key, _OPTIONS)
    checks.one_of("method", method, METHODS)
    if options.get("device") == "cpu":
        del options["device"]
    if isinstance(subject, str) and not loading.is_reference(subject):
        checks.one_of("learner", subject, BUILT_INS)
        options = _with_fault_settings(subject, options | {"delta": delta}, a is not None)
        delta = options.pop("delta")
    claim = make_claim(epsilon, delta, mu, rho)
    if seed is None and checkpoint is not None:
        seed = checkpoint_seed(checkpoint)
    settings = _settings(
        trials, time, seed, confidence, jobs, scheduler=scheduler, float_bits=bool(float_bits),
        checkpoint=None if checkpoint is None else Path(checkpoint), stop_early=bool(stop_early),
    )  # fmt: skip
    if (a is None) != (b is None):
        raise InputError("give both neighbouring inputs, a and b")
    name, target, notes = resolve(subject, None if a is None else Pair(a, b), claim, options)
    sampled, aligned = _run(
        target,
        claim,
        settings,
        method != "sampling",
        None if method == "alignment" else target.sample,
    )
    if sampled is None and aligned is not None and aligned.status == "inapplicable":
        raise InputError(f"alignment does not apply ({aligned.reason}); use the method sampling")
    again = {
        "inputs": None if a is None else (a, b), **claim_to_json(claim), **options,
        "method": None if method == "all" else method, "trials": settings.trials, "time": time,
        "confidence": None if confidence == 0.95 else confidence, "float_bits": bool(float_bits),
        "no_stop_early": not stop_early, "seed": settings.seed,
    }  # fmt: skip
    report = Report(
        name, claim, settings.confidence, settings.seed, monotonic() - started, sampled, aligned,
        command(name, again), notes, settings.float_bits,
    )  # fmt: skip
    write_files(report, witness=witness, html=html, junit=junit, markdown=markdown)
    return report


def _with_fault_settings(learner: str, options: dict[str, Any], given_pair: bool) -> dict[str, Any]:
    """A privacy fault brings the settings it needs, but not sizes that the inputs already fix."""
    if options.get("fault") is None or faults.find(learner, options["fault"]).harms != "privacy":
        return options
    filled = faults.with_settings(learner, options)
    if given_pair or options.get("losses") is not None:
        filled |= {key: options.get(key) for key in ("rounds", "dim")}
    return filled


def write_files(report: Report, *, witness: str | Path | None, **pages: str | Path | None) -> None:
    """Write the witness and the reports that are named."""
    if witness is not None:
        from dpverify.witness import write_witness

        write_witness(report, witness)
    if any(page is not None for page in pages.values()):
        from dpverify.reports import write_reports

        write_reports(report, **pages)


def retest(
    subject: Subject, claim: Claim, pair: Pair, event: Event | None, *, align: bool,
    trials: int | None, time: float | None, seed: int | None, confidence: float, jobs: int | None,
    float_bits: bool, function: Callable[..., Any] | None = None,
) -> Report:  # fmt: skip
    """Count a stored event on fresh draws, or align a stored pair, with the code as it is now."""
    started = monotonic()
    if function is None and subject.kind != "builtin" and not loading.is_reference(subject.name):
        raise InputError(f"{subject.name} cannot be imported; call dpverify.replay with function=")
    settings = _settings(trials, time, seed, confidence, jobs, float_bits=float_bits)
    _, target, notes = resolve(function or subject.name, pair, claim, dict(subject.options))
    sample = None if event is None else lambda *arguments: target.retest(event, *arguments)
    sampled, aligned = _run(target, claim, settings, align, sample)
    if sampled is None and aligned is not None and aligned.status == "inapplicable":
        raise InputError(f"alignment no longer applies ({aligned.reason}); run the audit again")
    seconds = monotonic() - started
    return Report(
        subject,
        claim,
        settings.confidence,
        settings.seed,
        seconds,
        sampled,
        aligned,
        "",
        notes,
        float_bits,
    )
