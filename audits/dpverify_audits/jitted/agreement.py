"""Exact methods run the Python source, so it must be seen to do what the compiled code does.

The two can differ: compiled whole numbers overflow, indices go unchecked, globals are frozen, and
a few of Numba's samplers use their draws otherwise than NumPy's.
"""

from collections.abc import Iterable
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from dpverify_audits.errors import InputError
from dpverify_audits.findings import Pair
from dpverify_audits.mechanisms import Function
from dpverify_audits.noise.numba import copy_global_generators
from dpverify_audits.runtime import runner
from dpverify_audits.runtime.outputs import Outcome, flatten, raised

MOST_RUNS, FEWEST_RUNS = 256, 4  # on each input
_SECONDS, _LONGEST_CALL = 0.25, 5.0


def disagreement(compiled: Function, pairs: Iterable[Pair], seed: int) -> str | None:
    """Why the source cannot stand for the compiled code on these pairs, if it cannot."""
    inputs = list({id(data): data for pair in pairs for data in (pair.a, pair.b)}.values())
    for index, data in enumerate(inputs):
        seeds, seconds = np.random.SeedSequence([seed, index]), _SECONDS / len(inputs)
        compiled.guarded(lambda: None, _LONGEST_CALL, data)  # what does not compile is an error
        try:
            work = partial(_outcomes, Function(compiled.source), data, seeds, MOST_RUNS, seconds)
            written = runner.run_code(work, _LONGEST_CALL)
        except InputError:
            return "its Python source, which exact methods run, is too slow or cannot be read"
        work = partial(_outcomes, compiled, data, seeds, len(written), np.inf)
        limit = runner.hang_limit(None)
        if not _agree(written, runner.run_code(partial(compiled.guarded, work, limit), limit)):
            return (
                "on the same draws, the compiled code and its Python source give different "
                "outputs, and exact methods can run only the source"
            )
    return None


def _outcomes(
    function: Function, data: Any, seeds: np.random.SeedSequence, runs: int, seconds: float
) -> list[Outcome]:
    rng, deadline = runner.seed_generators(seeds), monotonic() + seconds
    copy_global_generators()
    fresh = function.copier(data)
    found: list[Outcome] = []
    while len(found) < runs and (len(found) < FEWEST_RUNS or monotonic() < deadline):
        found += runner.repeat(lambda: flatten(function.call(fresh(), rng, 1)), 1, raised)
    return found


def _agree(first: list[Outcome], second: list[Outcome]) -> bool:
    """Up to rounding, which is judged against how much each number varies, not only its size."""
    if [each.layout for each in first] != [each.layout for each in second]:
        return False
    for layout in {each.layout for each in first}:
        a, b = (
            np.array([each.cells for each in side if each.layout == layout], float)
            for side in (first, second)
        )
        with np.errstate(all="ignore"):
            finite = np.where(np.isfinite(b), b, 0)
            is_single = (finite == finite.astype(np.float32)).all(axis=0)
            is_single &= (finite % 1 != 0).any(axis=0)
            slack = 1e-6 * finite.std(axis=0) + np.where(is_single, 1e-6, 1e-13) * np.abs(finite)
            if not ((a == b) | (np.abs(a - b) <= slack) | np.isnan(a) & np.isnan(b)).all():
                return False
    return True
