"""Python cannot interrupt compiled code, so that runs on a thread which can be left behind.

Numba's generators belong to a thread, so seeding them there changes nothing elsewhere.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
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
_CACHED_SIZES = [*range(24, 152, 16)] * 16  # bytes of a new list; glibc caches up to 16 of each
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(
    ("PyMem_RawMalloc", ctypes.pythonapi)
)
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))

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


@contextmanager
def own_heap() -> Iterator[None]:
    """Hold the small blocks in this thread's malloc cache, of which some are from other heaps.

    A list that starts in one of those grows there, so every thread would wait on that heap's lock.
    """
    blocks = list(map(_allocate, _CACHED_SIZES))
    try:
        yield
    finally:
        for block in blocks:
            _free(block)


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
