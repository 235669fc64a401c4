"""Stored regrets that later runs are held to."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dpverify.audits.errors import InputError
from dpverify.audits.files import write_atomically
from dpverify.gates.config import Gate
from dpverify.readers.sources import read_json

FORMAT = "dpverify-baseline"
VERSION = 1

_UPDATE = "run dpverify check --update-baseline, and commit the file"

# What fixes the problem being solved. The rest describes the code, which is free to change.
_PROBLEM = (
    "losses",
    "rounds",
    "dim",
    "epsilon",
    "delta",
    "bandit",
    "geometry",
    "target",
    "error_cap",
)


@dataclass(frozen=True)
class Baseline:
    """One gate's measured regret, and the problem it was measured on."""

    problem: dict[str, Any]
    regret: float
    standard_error: float
    trials: int


def problem_of(gate: Gate) -> dict[str, Any]:
    """The settings that must match for two regrets to be comparable."""
    problem = {key: gate.options[key] for key in _PROBLEM if gate.options.get(key)}
    file = Path(problem["losses"])
    if file.is_file():
        content = file.read_bytes().replace(b"\r\n", b"\n")  # git may change line ends
        problem["losses"] = "sha256:" + hashlib.sha256(content).hexdigest()
    return problem


def read_baselines(path: Path) -> dict[str, Baseline]:
    """The baselines by gate's name; none if the file does not exist yet."""
    if not path.exists():
        return {}
    stored = read_json(path)
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise InputError(f"{path} is not a baseline file; set baseline-file to another path")
    if stored.get("version") != VERSION:
        raise InputError(
            f"{path} has version {stored.get('version')!r}, and this dpverify reads version "
            f"{VERSION}; upgrade dpverify"
        )
    try:
        baselines = {name: Baseline(**entry) for name, entry in stored["gates"].items()}
        sound = all(
            isinstance(each.problem, dict)
            and math.isfinite(each.regret)
            and 0 <= each.standard_error < math.inf
            and each.trials > 1
            for each in baselines.values()
        )
    except (AttributeError, KeyError, TypeError):
        sound = False
    if not sound:
        raise InputError(f"{path} is damaged; restore it, or delete it, {_UPDATE}")
    return baselines


def baseline_for(gate: Gate, baselines: dict[str, Baseline], path: Path) -> Baseline:
    """The gate's baseline, provided that it was measured on the same problem."""
    if gate.name not in baselines:
        raise InputError(f"{path} has no baseline for this gate; {_UPDATE}")
    baseline, problem = baselines[gate.name], problem_of(gate)
    if changed := [key for key in _PROBLEM if baseline.problem.get(key) != problem.get(key)]:
        raise InputError(
            f"{' and '.join(changed)} changed since the baseline was stored; {_UPDATE}"
        )
    return baseline


def write_baselines(path: Path, baselines: dict[str, Baseline]) -> None:
    """Replace the file, with gates in order of name so that changes make small diffs."""
    gates = {name: asdict(baselines[name]) for name in sorted(baselines)}
    stored = {"format": FORMAT, "version": VERSION, "gates": gates}
    write_atomically(path, json.dumps(stored, indent=2, allow_nan=False) + "\n")
