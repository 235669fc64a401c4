"""Witnesses: a finding stored as JSON, to be tested again on fresh draws."""

import json
import math
import os
import platform
import shlex
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from importlib import metadata
from pathlib import Path
from statistics import NormalDist
from typing import Any

from dpverify.audits.claims import ApproxDP, Claim, PureDP, claim_to_json, make_claim
from dpverify.audits.errors import InputError
from dpverify.audits.files import write_atomically
from dpverify.audits.findings import Event, Pair
from dpverify.readers.sources import MAX_BYTES, read_json
from dpverify.readers.values import decode, encode
from dpverify.reports.jsonform import strict
from dpverify.results import Report, Subject

FORMAT = "dpverify-witness"
VERSION = 1

_PACKAGES = ("dpverify", "numpy", "scipy", "numba", "statsmodels", "scikit-learn")
_LIBRARIES = ("opendp", "diffprivlib", "python-dp", "jax", "torch", "opacus")


@dataclass(frozen=True)
class Witness:
    """What a replay needs. `hits` are on the event's likelier input, then on the other."""

    subject: Subject
    claim: Claim
    pair: Pair
    event: Event | None
    align: bool
    float_bits: bool
    hits: tuple[int, int]
    trials: int


def write_witness(report: Report, path: str | Path) -> None:
    """Store the pair and the event, or the alignment, that the report's verdict rests on."""
    pair, sampling, alignment = report.pair, report.sampling, report.alignment
    if pair is None:
        raise InputError("this audit tested no pair, so it has no witness; try --method sampling")
    sampled = None
    if sampling and report.verdict != "miscalibrated":
        sampled = {
            "event": asdict(sampling.event),
            "hits_a": sampling.hits_a,
            "hits_b": sampling.hits_b,
            "certifying_trials": sampling.certifying_trials,
            "trials": sampling.trials,
            "epsilon_lower": sampling.epsilon_lower,
        }
    aligned = None
    if alignment and (alignment.status != "inapplicable" or not sampled):
        aligned = {name: getattr(alignment, name) for name in ("status", "reason", "epsilon", "mu")}
    stored = {
        "format": FORMAT,
        "version": VERSION,
        "verdict": report.verdict,
        "subject": {**asdict(report.subject), "file": _whereabouts(report.subject, Path(path))},
        "claim": claim_to_json(report.claim),
        "confidence": report.confidence,
        "seed": report.seed,
        "command": report.command,
        "float_bits": report.float_bits,
        "packages": _versions(),
        "alignment": aligned,
        "sampling": sampled,
    }
    stored = strict(stored)
    stored["pair"] = {"label": pair.label, "a": encode(pair.a), "b": encode(pair.b)}
    # A key a line keeps the file readable, without giving each number of an input its own line.
    lines = [f' "{key}": {json.dumps(value, allow_nan=False)}' for key, value in stored.items()]
    write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES + _LIBRARIES:
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions


def _project(folder: Path) -> Path | None:
    """The nearest folder at or above this one that is the root of a repository."""
    for root in (folder, *folder.parents):
        if (root / ".git").exists() or (root / "pyproject.toml").exists():
            return root
    return None


def _whereabouts(subject: Subject, witness: Path) -> dict[str, str | None] | None:
    """Where the subject's file lies, in terms that survive a move of the repository."""
    name = subject.name.rpartition(":")[0]
    if not name.endswith(".py"):
        return None
    file = Path(name).resolve()
    root = _project(file.parent)
    return {
        "from_project": file.relative_to(root).as_posix() if root else None,
        "from_witness": Path(os.path.relpath(file, witness.resolve().parent)).as_posix(),
    }


def _locate(name: str, whereabouts: dict[str, str | None], witness: Path) -> str:
    """The subject's name with its file found again; unchanged if the file is nowhere."""
    given, _, attribute = name.rpartition(":")
    folder, here = witness.resolve().parent, Path.cwd()
    places = [
        (_project(folder), whereabouts["from_project"]),
        (_project(here), whereabouts["from_project"]),
        (folder, whereabouts["from_witness"]),
        (here, given),
    ]
    for base, relative in places:
        if base and relative and (file := (base / relative).resolve()).is_file():
            return f"{file.relative_to(here) if file.is_relative_to(here) else file}:{attribute}"
    return name


def _typed(stored: dict[str, Any], key: str, kind: type) -> Any:
    value = stored[key]
    if not isinstance(value, kind) or (isinstance(value, int) and value < 0):
        raise ValueError(f"{key} is {value!r:.40}")
    return value


def read_witness(path: str | Path) -> Witness:
    """Read a witness of any released version."""
    path = Path(path)
    stored = read_json(path, MAX_BYTES)
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise InputError(f"{path} is not a witness; write one with dpverify audit --witness FILE")
    if stored.get("version") != VERSION:
        raise InputError(
            f"{path} is a witness of version {stored.get('version')!r}, and this dpverify reads "
            f"version {VERSION}; upgrade dpverify"
        )
    try:
        return _from_json(stored, path)
    except (LookupError, TypeError, ValueError, ArithmeticError, EOFError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged ({cause}); run the audit again") from None


def _from_json(stored: dict[str, Any], path: Path) -> Witness:
    subject, pair, sampled = stored["subject"], stored["pair"], stored["sampling"]
    name = _typed(subject, "name", str)
    if subject["kind"] not in ("builtin", "function", "learner", "samples"):
        raise ValueError(f"its subject is of kind {subject['kind']!r}")
    if subject["file"]:
        name = _locate(name, subject["file"], path)
    event, hits, trials = None, [0, 0], 0
    if sampled:
        kinds = {"words": str, "score": dict, "low": int, "high": int, "likelier": str}
        event = Event(**{key: _typed(sampled["event"], key, kind) for key, kind in kinds.items()})
        sides = {"a": "ab", "b": "ba"}[event.likelier]
        hits = [_typed(sampled, f"hits_{side}", int) for side in sides]
        trials = _typed(sampled, "certifying_trials", int)
        if not trials >= max(*hits, 1):
            raise ValueError("it has more hits than trials")
    elif not stored["alignment"]:
        raise ValueError("it has neither an event nor an alignment")
    return Witness(
        Subject(subject["kind"], name, _typed(subject, "options", dict)),
        make_claim(**stored["claim"]),
        Pair(decode(pair["a"]), decode(pair["b"]), _typed(pair, "label", str)),
        event,
        bool(stored["alignment"]),
        bool(stored["float_bits"]),
        (hits[0], hits[1]),
        trials,
    )


def _trials_to_confirm(witness: Witness, confidence: float) -> int:
    """Enough trials to find the same violation again all but surely, going by its counts."""
    claim, ample = witness.claim, 8 * witness.trials
    if not isinstance(claim, PureDP | ApproxDP) or not 0 < confidence < 1:
        return ample
    often, rarely = witness.hits[0] / witness.trials, (witness.hits[1] + 1) / witness.trials
    factor = math.exp(min(claim.epsilon, 100))
    gap = often - claim.delta - factor * rarely
    if gap <= 0:
        return ample
    errors = 6 - NormalDist().inv_cdf((1 - confidence) / 4)
    needed = (errors * (math.sqrt(often) + factor * math.sqrt(rarely)) / gap) ** 2
    return min(max(math.ceil(needed), min(witness.trials, 10_000)), 4 * ample)


def replay(
    path: str | Path,
    *,
    function: Callable[..., Any] | None = None,
    trials: int | None = None,
    time: float | None = None,
    seed: int | None = None,
    confidence: float = 0.95,
    jobs: int | None = None,
) -> Report:
    """Test a witness's event on fresh draws, or its alignment, against the code as it is now.

    This imports the file or module that the witness names, unless `function` stands in for it.
    """
    from dpverify.auditing import retest

    witness = read_witness(path)
    if witness.subject.kind == "samples":
        raise InputError(
            f"{path} comes from files of samples, so there is no code to draw from; "
            "make fresh samples and run dpverify audit --samples on them"
        )
    if trials is None and time is None and witness.event:
        trials = _trials_to_confirm(witness, confidence)
    report = retest(
        witness.subject,
        witness.claim,
        witness.pair,
        witness.event,
        align=witness.align,
        trials=trials,
        time=time,
        seed=seed,
        confidence=confidence,
        jobs=jobs,
        float_bits=witness.float_bits,
        function=function,
    )
    words = ["dpverify", "replay", str(path), "--seed", str(report.seed)]
    if trials is not None or time is not None:
        words += ["--trials", str(trials)] if trials is not None else ["--time", str(time)]
    if confidence != 0.95:
        words += ["--confidence", repr(confidence)]
    return replace(report, command=shlex.join(words))
