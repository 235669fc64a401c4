"""The one way in which users' code is run: silently, watched, and on a copy of its input."""

import copy
import pickle
import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dpverify_audits.errors import InputError
from dpverify_audits.interfaces import NoiseBackend
from dpverify_audits.noise import loaded_backends
from dpverify_audits.runtime.guards import WATCHDOG, Hung, watched
from dpverify_audits.runtime.outputs import NUMBERS
from dpverify_audits.runtime.silence import silenced

HANG_SECONDS = 30.0
_ATOMS = NUMBERS | {str, bytes, type(None)}
# Streams and the global generators belong to the process, which threads share.
_turn = threading.RLock()

Result = TypeVar("Result")


def hang_limit(budget: float | None) -> float:
    """Seconds after which a call is stuck. A first call may compile, however short the budget."""
    return max(HANG_SECONDS, min((budget or 0) / 2, 300), (budget or 0) / 20)


def run_code(
    work: Callable[[], Result], limit: float, context: AbstractContextManager[Any] | None = None
) -> Result:
    """Do `work`, which reaches users' code through `repeat` alone, inside `context`.

    Raise InputError if one call takes over `limit` seconds. Global generators are restored.
    """
    with _turn, ExitStack() as undo:
        for backend in loaded_backends():
            if not (context and backend.keeps_state):
                undo.callback(backend.set_state, backend.get_state())
        with silenced() as on_this_thread, context or nullcontext():
            result: Result = watched(partial(on_this_thread, work), limit)
            return result


def quietly(work: Callable[[], Result]) -> Result:
    """Do work that calls none of users' code, but may warn of it, as a compiler does."""
    if WATCHDOG.running:  # within `run_code`, whose turn another thread may hold
        return work()
    with _turn, silenced() as on_this_thread:
        result: Result = on_this_thread(work)
        return result


def repeat(call: Callable[[], Any], runs: int, failed: Callable[[BaseException], Any]) -> list[Any]:
    """What `call` returns in each run, or what `failed` makes of its exception."""
    results, watchdog = [], WATCHDOG
    watchdog.running = True
    try:
        for _ in range(runs):
            try:
                results.append(call())
            except (KeyboardInterrupt, Hung, InputError):
                raise
            except BaseException as error:  # SystemExit and Rust's panics too
                results.append(failed(error))
            watchdog.calls += 1
    finally:
        watchdog.running = False
    return results


def seed_generators(
    seeds: np.random.SeedSequence, backends: list[NoiseBackend] | None = None
) -> np.random.Generator:
    """Return a generator, and seed the global ones that the code may use instead."""
    rng = np.random.default_rng(seeds)
    words = rng.integers(2**32, size=8, dtype=np.uint32)
    for backend in backends or loaded_backends():
        backend.seed(words)
    return rng


def once(
    work: Callable[[np.random.Generator], Any], seeds: np.random.SeedSequence,
    failed: Callable[[BaseException], Any],
) -> Any:  # fmt: skip
    """Do `work`, which calls users' code, with a seeded generator."""
    return run_code(
        lambda: repeat(partial(work, seed_generators(seeds)), 1, failed)[0], hang_limit(None)
    )


def users_traceback(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("dpverify"):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def copier(data: Any) -> Callable[[], Any]:
    """The quickest way to get an untouched copy of `data`."""
    if type(data) in _ATOMS:
        return lambda: data
    if isinstance(data, np.ndarray) and not data.dtype.hasobject:
        return data.copy
    if type(data) is list and _ATOMS.issuperset(map(type, data)):
        return data.copy
    try:
        frozen = pickle.dumps(data)
        pickle.loads(frozen)
    except Exception:
        try:
            copy.deepcopy(data)
        except Exception:  # a handle, such as a connection, has to be shared
            return lambda: data
        return partial(copy.deepcopy, data)
    return partial(pickle.loads, frozen)
