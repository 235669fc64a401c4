"""Results as strict JSON, in which infinity is the string "inf"."""

import math
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from dpverify.audits.claims import claim_to_json
from dpverify.audits.findings import AlignmentFinding, Pair, SamplingFinding
from dpverify.gates.results import CheckReport
from dpverify.reports.words import abbreviate, difference
from dpverify.results import RegretReport, RegretRow, Report

VERSION = 1

_LARGEST_INPUT = 10_000  # values; a witness holds a larger input whole


def strict(value: Any) -> Any:
    """Plain JSON values for reading. Unlike a witness, this does not round-trip."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.astype(float).tolist() if value.dtype.kind == "f" else value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return abbreviate(value)


def _input(value: Any) -> Any:
    size = value.size if isinstance(value, np.ndarray) else 0
    size = len(value) if isinstance(value, list | tuple) else size
    return abbreviate(value) if size > _LARGEST_INPUT else value


def _pair(pair: Pair | None) -> dict[str, Any] | None:
    if pair is None:
        return None
    return {
        "label": pair.label,
        "a": _input(pair.a),
        "b": _input(pair.b),
        "difference": difference(pair.a, pair.b),
    }


def _finding(finding: SamplingFinding | AlignmentFinding | None) -> dict[str, Any] | None:
    if finding is None:
        return None
    result = {field.name: getattr(finding, field.name) for field in fields(finding)}
    result["pair"] = _pair(finding.pair)
    if isinstance(finding, SamplingFinding):
        event = finding.event
        # The fitted score can be large, and only a replay needs it.
        result["event"] = {
            "words": event.words,
            "low": event.low,
            "high": event.high,
            "likelier": event.likelier,
        }
    return result


def audit_json(report: Report) -> dict[str, Any]:
    """The object that `dpverify audit --json` prints."""
    result = {
        "version": VERSION,
        "verdict": report.verdict,
        "epsilon_claimed": report.epsilon_claimed,
        "delta": report.delta,
        "confidence": report.confidence,
        "seed": report.seed,
        "epsilon_lower": report.epsilon_lower,
        "epsilon_aligned": report.epsilon_aligned,
        "trials": report.trials,
        "seconds": report.seconds,
        "claim": claim_to_json(report.claim),
        "subject": asdict(report.subject),
        "sampling": _finding(report.sampling),
        "alignment": _finding(report.alignment),
        "notes": report.notes,
        "command": report.command,
    }
    return dict(strict(result))


def _row(row: RegretRow) -> dict[str, Any]:
    return {**asdict(row), "price": row.price}


def regret_json(report: RegretReport) -> dict[str, Any]:
    """The object that `dpverify regret --json` prints: the first row's figures, then all rows."""
    first = _row(report.rows[0])
    del first["curve"]
    result = {
        "version": VERSION,
        "source": report.source,
        "rounds": report.rounds,
        "dim": report.dim,
        **first,
        "regret_uniform": report.regret_uniform,
        "confidence": report.confidence,
        "seed": report.seed,
        "seconds": report.seconds,
        "curve_rounds": report.curve_rounds,
        "rows": [_row(row) for row in report.rows],
        "notes": report.notes,
    }
    return dict(strict(result))


def check_json(report: CheckReport) -> dict[str, Any]:
    """The object that `dpverify check --json` prints."""
    gates = [
        {
            **{field.name: getattr(gate, field.name) for field in fields(gate)},
            "reports": [each.to_json() for each in gate.reports],
        }
        for gate in report.gates
    ]
    result = {
        "version": VERSION,
        "status": report.status,
        "passed": report.passed,
        "seed": report.seed,
        "false_alarm_rate": report.false_alarm_rate,
        "seconds": report.seconds,
        "gates": gates,
        "notes": report.notes,
    }
    return dict(strict(result))
