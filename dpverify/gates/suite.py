"""Run every gate under one false-alarm rate and one time budget."""

import contextlib
import re
import secrets
import shlex
import time
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dpverify.audits.errors import InputError
from dpverify.audits.progress import progress
from dpverify.gates import baselines, kinds
from dpverify.gates.baselines import Baseline
from dpverify.gates.config import Gate, Suite
from dpverify.gates.results import CheckReport, GateResult
from dpverify.gates.schema import nearest
from dpverify.results import Report
from dpverify.witness import write_witness


def run_suite(
    suite: Suite, only: Sequence[str], update_baseline: bool, witnesses: Path | None
) -> CheckReport:
    """Run the gates named in `only`, or all. A gate's seed and level are the same either way."""
    started = time.perf_counter()
    names = [gate.name for gate in suite.gates]
    for name in only:
        if name not in names:
            raise InputError(f"there is no gate called {name!r}; {nearest(name, names)}")
    gates = [gate for gate in suite.gates if not only or gate.name in only]
    seed = secrets.randbelow(10**9) if suite.seed is None else suite.seed
    command = ["dpverify", "check", "--seed", str(seed)]
    if suite.path != Path("pyproject.toml").absolute():
        command += ["--config", str(suite.path)]
    even = kinds.Share(
        suite.false_alarm_rate / len(names), suite.time / len(gates), seed, suite.jobs
    )
    results: list[GateResult] = []
    notes: list[str] = []

    with contextlib.chdir(suite.path.parent), progress("check", len(gates), "gates") as bar:
        stored = _baselines(suite, gates, even, update_baseline, notes)
        # Storing baselines is outside the budget, so that the gates keep their usual power.
        deadline = time.perf_counter() + suite.time
        for index, gate in enumerate(gates):
            begun = time.perf_counter()
            # A slow machine must not starve the last gates into errors, hence the floor.
            seconds = max((deadline - begun) / (len(gates) - index), even.seconds / 2)
            share = replace(even, seconds=seconds, seed=_gate_seed(seed, gate, 0))
            result = _run_gate(gate, share, stored, Path(suite.baseline_file))
            if witnesses and result.status == "failed" and isinstance(result.reports[0], Report):
                notes.append(_store_witness(result.reports[0], witnesses, gate))
            again = shlex.join([*command, "--only", gate.name])
            results.append(replace(result, seconds=time.perf_counter() - begun, command=again))
            bar.update(1)
    if time.perf_counter() - deadline > max(2, 0.2 * suite.time):
        slowest = max(results, key=lambda result: result.seconds)
        notes.append(
            f"over the time budget of {suite.time:g} s; the slowest gate was {slowest.name} "
            f"({slowest.seconds:.0f} s). A first run also compiles the kernels"
        )
    seconds = time.perf_counter() - started
    return CheckReport(tuple(results), seed, suite.false_alarm_rate, seconds, tuple(notes))


def _gate_seed(seed: int, gate: Gate, purpose: int) -> int:
    """A seed that does not depend on which other gates exist."""
    entropy = [seed, zlib.crc32(gate.name.encode()), purpose]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


def _baselines(
    suite: Suite, gates: Sequence[Gate], share: kinds.Share, update: bool, notes: list[str]
) -> dict[str, Baseline]:
    path = Path(suite.baseline_file)
    wanting = [gate for gate in gates if gate.options.get("baseline")]
    if update and not wanting:
        raise InputError("there is no baseline to update; set baseline = true in a regret gate")
    stored = baselines.read_baselines(path) if wanting else {}
    if update:
        stored = {gate.name: stored[gate.name] for gate in suite.gates if gate.name in stored}
        for gate in wanting:
            own = replace(share, seed=_gate_seed(share.seed, gate, 1))
            try:
                stored[gate.name] = kinds.measure_baseline(gate, own)
            except InputError as error:
                raise InputError(f"{gate.name}: {error}") from None
        baselines.write_baselines(path, stored)
        notes.append(f"stored {len(wanting)} baseline(s) in {path}; commit that file")
    return stored


def _run_gate(
    gate: Gate, share: kinds.Share, stored: dict[str, Baseline], path: Path
) -> GateResult:
    try:
        if gate.kind == "privacy":
            return kinds.privacy_gate(gate, share)
        if gate.kind == "growth":
            return kinds.growth_gate(gate, share)
        wanted = gate.options.get("baseline")
        baseline = baselines.baseline_for(gate, stored, path) if wanted else None
        return kinds.regret_gate(gate, share, baseline)
    except InputError as error:
        return GateResult(gate.name, gate.kind, "error", str(error))


def _store_witness(report: Report, folder: Path, gate: Gate) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", gate.name).strip("-")[:60]
    path = folder / f"{stem}-{zlib.crc32(gate.name.encode()):08x}.json"
    try:
        write_witness(report, path)
    except InputError as error:
        return f"no witness for {gate.name}: {error}"
    return f"witness for {gate.name}: {path}"
