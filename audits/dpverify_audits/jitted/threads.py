"""Python cannot interrupt compiled code, so that runs on a thread which can be left behind.

Numba's generators belong to a thread, so seeding them there changes nothing elsewhere.
"""

import threading
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dpverify_audits.arrays import Ints
from dpverify_audits.noise import numba
from dpverify_audits.runtime import runner
from dpverify_audits.runtime.guards import TICK, Watchdog, in_background
from dpverify_audits.runtime.pools import stop_if_abandoned

BEATS, STOP, RUNNING = range(3)  # a loop counts its steps in the first, and ends on the second
_own = threading.local()

Result = TypeVar("Result")


def run_apart(work: Callable[[], Result], limit: float, is_reentrant: bool) -> Result:
    """Do `work`, and raise InputError if a loop in it makes no step for `limit` seconds."""
    if not is_reentrant:
        apart: Callable[[], Result] = partial(run_apart, work, limit, True)
        return runner.run_code(apart, limit)
    signals, watchdog = np.zeros(3, np.int64), Watchdog()

    def begin() -> Result:
        _own.signals = signals
        return work()

    watchdog.start(limit)
    try:
        future, thread = in_background(begin)
        while not wait([future], TICK).done:
            stop_if_abandoned()
            watchdog.calls, watchdog.running = int(signals[BEATS]), bool(signals[RUNNING])
            if watchdog.is_stalled():
                raise watchdog.error(None)
        thread.join()
        return future.result()
    finally:
        signals[STOP] = 1


def own_signals() -> Ints:
    signals: Ints = vars(_own).setdefault("signals", np.zeros(3, np.int64))
    return signals


def call_loop(loop: Callable[..., Result], *arguments: Any) -> Result:
    """Call a compiled loop, which takes this thread's signals first."""
    signals = own_signals()
    signals[RUNNING] = 1
    try:
        return loop(signals, *arguments)
    finally:
        signals[RUNNING] = 0
        if signals[STOP]:
            raise KeyboardInterrupt  # nobody waits for this thread any more


def seeded(seeds: np.random.SeedSequence, is_reentrant: bool) -> np.random.Generator:
    """As `runner.seed_generators`, but reentrant code can reach only Numba's generators."""
    return runner.seed_generators(seeds, [numba.BACKEND] if is_reentrant else None)
