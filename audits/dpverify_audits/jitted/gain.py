"""Find out what Numba would gain for plain Python code, once a run has proved long.

Another process tries it, at the lowest priority, and nothing waits for the answer. That process is
sent only code that uses nothing but NumPy, `math` and `random`.
"""

import inspect
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, Self

import cloudpickle
import numpy as np

from dpverify_audits.jitted import compiled_function, learner_plays
from dpverify_audits.jitted.kinds import is_jitted
from dpverify_audits.jitted.source import Rebinder
from dpverify_audits.mechanisms import Function, LearnerPlays, unwrapped

WAIT_SECONDS, LEAST_GAIN = 1.5, 3.0
_LIBRARIES = ("numpy", "math", "random", "builtins")
_PLAIN = (int, float, str, tuple, type(None), np.ndarray, np.generic)
_MOST_BYTES = 1 << 24


def _is_library(value: Any) -> bool:
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(home).partition(".")[0] in _LIBRARIES


def _copied(wrap: Any, rebind: Rebinder, value: Any) -> Any:
    """Raise TypeError at anything that Numba would surely refuse."""
    if isinstance(value, partial):
        return partial(rebind(value.func), *value.args, **value.keywords)
    if isinstance(value, _PLAIN) or _is_library(value):
        return value
    if isinstance(value, FunctionType):
        return rebind.copy(value, value, wrap)
    if not isinstance(value, type):
        raise TypeError(value)
    methods = inspect.getmembers(value, inspect.isfunction)
    return type(value.__name__, (), {name: rebind.copy(object(), each) for name, each in methods})


class Gain:
    """Call `poll` as the work goes on, and read `notes` at its end. No `code` gives none."""

    def __init__(self, code: Any, data: Callable[[], Any]) -> None:
        self._code, self._data, self._due = code, data, time.monotonic() + WAIT_SECONDS
        self._process: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()

    def poll(self) -> None:
        if self._code and time.monotonic() > self._due:
            self._due = float("inf")
            with suppress(Exception):  # a hint must never cost the result
                self._start()

    def _start(self) -> None:
        code: Any = self._code
        settings = None
        if isinstance(code, LearnerPlays):
            code, settings = code.cls, (code.epsilon, code.delta, code.bandit)
        portable = Rebinder(partial(_copied, lambda function: function))(unwrapped(code))
        packed = cloudpickle.dumps((portable, settings, self._data()))
        if len(packed) > _MOST_BYTES:
            return
        with tempfile.TemporaryFile() as file:
            file.write(packed)
            file.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__], text=True,
                stdin=file, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
            )  # fmt: skip
        if hasattr(os, "setpriority"):
            os.setpriority(os.PRIO_PROCESS, self._process.pid, 19)

    def notes(self) -> list[str]:
        if not self._process or self._process.poll() != 0:
            return []
        assert self._process.stdout
        return self._process.stdout.read().splitlines()[-1:]


def _seconds_a_run(function: Function, data: Any) -> float:
    runs, spent = 1, 0.0
    while spent < 0.02:
        runs, began = 2 * runs, time.process_time()
        function.many(data, np.random.default_rng(), runs, lambda error: sys.exit(1))
        spent = time.process_time() - began
    return spent / runs


def measure(code: Any, settings: Any, data: Any) -> str | None:
    """The note, if compiling is worth while. Whatever Numba refuses raises an exception."""
    import numba
    from numba.experimental import jitclass

    rebind, how = Rebinder(partial(_copied, numba.njit)), "`numba.njit`"
    plain, jitted = code, rebind(code)
    helpers = sum(is_jitted(each) for _, each in rebind.made.values())
    if settings:
        plain, how, helpers = LearnerPlays(code, *settings), "Numba's `jitclass`", helpers + 1
        learner = plain.start(len(data), data.shape[1], np.random.default_rng())
        fields = [(name, numba.typeof(value)) for name, value in vars(learner).items()]
        fixed = jitted if isinstance(jitted, partial) else partial(jitted)
        built = partial(jitclass(fixed.func, fields), *fixed.args, **fixed.keywords)
        jitted = learner_plays(built, *settings)
    compiled = compiled_function(jitted, data)
    if compiled.takes_size:
        return None
    quick = _seconds_a_run(compiled, data)
    gain = _seconds_a_run(Function(plain), data) / quick
    note = (
        f"with {how}{', and its helpers compiled too' * (helpers > 1)}, this code compiles, and a "
        f"run is about {float(f'{gain:.1g}'):,.0f} times as quick on each core"
    )
    return note if gain >= LEAST_GAIN else None


if __name__ == "__main__":
    if not (found := measure(*pickle.load(sys.stdin.buffer))):
        sys.exit(1)
    print(found)
