"""The first few runs of a function, which decide how and where the rest are made."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dpverify_audits.runtime.serialised import SerialisationError, Serialised
from dpverify_audits.runtime.workers import HERE
from dpverify_audits.sampling.budget import Budget
from dpverify_audits.sampling.experiment import Sample
from dpverify_audits.sampling.sources.calls import GRAIN, Caller, Pilot, is_costly

_BRIEF_SAMPLE = 1 << 22  # a number that no other sample has
_OWN_RANDOMNESS = (
    "the mechanism has randomness of its own, or keeps noise between calls, so a seed does not fix "
    "the counts"
)


def run_pilot(budget: Budget, callers: Sequence[Caller], brief: bool = False) -> dict[str, Any]:
    """Make a few runs, to learn the function's speed and whether workers can be trusted with it.

    A `brief` pilot makes three. A longer one is the same whether it comes before the bets or after.
    """
    settings, caller = budget.settings, callers[0]
    most = 1024 if caller.function.takes_size or caller.function.is_compiled else 64
    spare = 0 if brief else (settings.trials or math.inf) - budget.needed
    size = int(max(2, min(most, spare / 300))) if spare > 100 else 1
    # Where each call is costly, batches may grow to what leaves a few for every pair.
    reach = int(max(size, min(1 << 16, spare / 24 / len(callers))))
    number = _BRIEF_SAMPLE * brief
    samples = [
        Sample(settings.seed, number, size * k, size * k + reach, size, True) for k in (0, 1, 0)
    ]
    seconds = (settings.seconds or math.inf) / 100
    made: list[Pilot] = []
    problem = None
    if budget.pool.remote:
        made, problem = _pilot_in_workers(budget, partial(caller.pilot, 4, seconds), samples)
    runs = sum(len(each.trace) for each in made)
    if not any(each.log.returned for each in made):
        failed_away, made = bool(made), []
        for sample in samples[: 1 if failed_away else 3]:
            made.append(caller.pilot(2, seconds, sample))
            if sum(took for _, took in made[0].groups[1:]) > 2 * seconds or is_costly(
                made[0].groups
            ):
                break
        runs += sum(len(each.trace) for each in made)
        if failed_away and made[0].log.returned:
            problem = "the mechanism raises in workers but not here"
    notes = [f"{problem}, so it ran in this process alone"] if problem else []
    if len(made) == 3 and not _match(made[0], made[2]):
        notes.append(_OWN_RANDOMNESS)
    notes += [each.unread for each in made if each.unread][:1]
    width, (batch, took) = max(each.width for each in made), made[0].groups[-1]
    pace = min(each.groups[-1][1] / each.groups[-1][0] for each in made)
    budget.checkpoint.excuse(max(0.0, made[0].groups[0][1] - (pace if brief else took)))
    # A costly call is made with the largest batch that is no slower, or with a larger one.
    costly = [n for k, (n, _) in enumerate(made[0].groups) if is_costly(made[0].groups[: k + 1])]
    sizes = [GRAIN**k for k in range(6) if GRAIN**k >= max(costly, default=1)]
    # Pairs may differ in the size of their outputs, as a learner's do at different horizons.
    affordable = min(spare / 50, 4 * seconds / max(pace * (batch if costly else 1), 1e-9))
    measured = callers[: int(max(0, min(len(callers), affordable)))]
    pool = HERE if problem else budget.pool
    tasks: list[Callable[[], int]] = [partial(each.width, samples[0]) for each in measured]
    found = pool.map(_call, [Serialised(t) if pool.remote else t for t in tasks])
    widths = [max(width, each) for each in found]
    widths += [max(widths, default=width)] * (len(callers) - len(measured))
    return {
        "runs": runs + len(measured),
        "widths": widths,
        "paces": [pace * each / widths[0] for each in widths],
        "returned": any(each.log.returned for each in made),
        "stay_here": problem is not None,
        "is_seeded": _OWN_RANDOMNESS not in notes,
        "notes": notes,
        "sizes": sizes if caller.function.takes_size else [],
    }


def _pilot_in_workers(
    budget: Budget, pilot: Callable[[Sample], Pilot], samples: list[Sample]
) -> tuple[list[Pilot], str | None]:
    """Return the runs made, and any reason not to use workers."""
    try:
        made = list(budget.pool.map(pilot, samples))
    except SerialisationError as error:
        return [], str(error).removesuffix("; install it there too")
    # Different seeds gave the same runs. A long run of one value is no sign of it, though.
    trace = made[0].trace
    if _match(made[0], made[1]) and (len(trace) < 8 or len(np.unique(trace)) > 1):
        return made, "workers seemed to repeat each other's draws, as copies of one generator do"
    return made, None


def _call(task: Callable[[], int]) -> int:
    return task()


def _match(first: Pilot, second: Pilot) -> bool:
    shared = min(len(first.trace), len(second.trace))
    return bool(np.allclose(first.trace[:shared], second.trace[:shared], rtol=1e-13, atol=0))
