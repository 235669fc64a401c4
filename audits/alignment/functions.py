"""Align a user's function, with no change to its code."""

import copy
import inspect
import math
import os
import pickle
import random
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial
from typing import Any, TextIO

import numpy as np

from dpverify.audits.alignment import outputs
from dpverify.audits.alignment.pairs import deadline_after, worst_pair
from dpverify.audits.alignment.subject import (
    NEAR_ZERO,
    ROUNDING,
    Flags,
    GiveUp,
    Noise,
    NoVerdict,
    Subject,
)
from dpverify.audits.alignment.tape import Tape, TapeEnded
from dpverify.audits.arrays import Floats, Ints
from dpverify.audits.calling import Mechanism
from dpverify.audits.claims import Claim
from dpverify.audits.errors import InputError
from dpverify.audits.findings import AlignmentFinding, Pair

MAX_DRAWS = 100_000
MAX_OUTPUTS = 100_000
MAX_SECONDS = 120  # for the runs that one pair is foreseen to need, when no time is given
_LEAST_RUNS = 25  # that any alignment takes
_REPEATS = 200  # runs that must all agree; five times as many to accuse despite other draws

_BYPASS = (
    "the mechanism has randomness of its own, as OpenDP and diffprivlib do: it does not all come "
    "from `rng` or `np.random`"
)
_ASIDE = "draws that are neither Laplace nor normal shape the output, and were held fixed"


def align_function(
    function: Callable[..., Any],
    pairs: Iterable[Pair],
    claim: Claim,
    *,
    seed: int,
    seconds: float | None = None,
    rounds: bool = False,
) -> AlignmentFinding:
    """Report the worst of these pairs. With `rounds`, the output's first axis is the round."""
    deadline = deadline_after(seconds)
    with open(os.devnull, "w", encoding="utf-8", errors="replace") as sink:
        player = _Player(Mechanism(function), seed, deadline, sink)
        cases = ((pair, partial(_views, player, pair, rounds)) for pair in pairs)
        with player.tape.installed(_namespaces(function)), warnings.catch_warnings(action="ignore"):
            return worst_pair(cases, claim, seed, deadline)


def _namespaces(function: Any) -> list[dict[str, Any]]:
    """The globals of the user's own code, where a generator may have been made at import."""
    code = inspect.unwrap(getattr(function, "cls", getattr(function, "func", function)))
    if not inspect.isroutine(code):
        code = (code if inspect.isclass(code) else type(code)).__init__
    return [code.__globals__] if hasattr(code, "__globals__") else []


def _copy(data: Any) -> Any:
    if type(data) is list and len(data) > 100:
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            return pickle.loads(pickle.dumps(data))  # tens of times faster than deepcopy
    return copy.deepcopy(data)


class _Player:
    """Runs the mechanism on a tape, quietly, on a copy of its input and within the time."""

    def __init__(self, mechanism: Mechanism, seed: int, deadline: float, sink: TextIO) -> None:
        self.mechanism, self.seed, self.deadline, self.sink = mechanism, seed, deadline, sink
        self.tape = Tape()
        self.rng = np.random.default_rng([seed, 1])
        self.near_zero = NEAR_ZERO * self.rng.uniform(0.5, 1, MAX_DRAWS)
        self.repeatable = False  # many runs of one tape have agreed

    def play(
        self, data: Any, cells: Floats, other: int = 0, record: bool = False
    ) -> tuple[Floats, list[outputs.Leaf]]:
        if time.monotonic() > self.deadline:
            raise GiveUp("time ran out before the pair was aligned; allow more")
        call = partial(self._call, _copy(data))
        try:
            with redirect_stdout(self.sink), redirect_stderr(self.sink):
                return self.tape.play(call, cells, self.seed + other, record)  # type: ignore[no-any-return]
        except (InputError, NoVerdict):
            raise
        except TapeEnded:
            if len(cells) == MAX_DRAWS:
                raise NoVerdict(f"a run makes more than {MAX_DRAWS:,} draws, the limit") from None
            raise NoVerdict("the number of draws varies from run to run") from None
        except (Exception, SystemExit) as error:
            message = " ".join(str(error).split())[:200]
            raise NoVerdict(f"the mechanism raised {type(error).__name__}: {message}") from None

    def _call(self, data: Any) -> tuple[Floats, list[outputs.Leaf]]:
        output = self.mechanism.call(data, self.tape, 1)
        is_batch = isinstance(output, list | tuple) or getattr(output, "ndim", 0) > 0
        if self.mechanism.takes_size and is_batch and len(output) == 1:
            output = next(iter(output))
        return outputs.flatten(output)


def _views(player: _Player, pair: Pair, rounds: bool) -> Iterator[Subject]:
    """Probabilities are first read as log ratios, in which exponential weights are linear."""
    plain = _FunctionSubject(player, pair, rounds)
    tapes = np.column_stack([plain.centre, plain.noise.draw(player.rng, 1)])
    try:
        samples = np.hstack([plain.run(side, tapes) for side in (0, 1)])
    except NoVerdict:
        samples = np.zeros((len(plain.first[0]), 4))
    weights = outputs.find_weights(plain.leaves, samples)
    weights = [rows for rows in weights if (samples[rows][..., ::2] > 1e-290).all()]
    if weights:
        logarithmic = copy.copy(plain)
        logarithmic.weights, logarithmic.logarithmic = weights, True
        yield logarithmic
    yield plain


class _FunctionSubject(Subject):
    def __init__(self, player: _Player, pair: Pair, rounds: bool) -> None:
        self.player, self.inputs, tape = player, (pair.a, pair.b), player.tape
        self.weights: list[Ints] = []
        self.first, self.draws, forms, spent = [], [], [], []
        python_state = random.getstate()
        for data in self.inputs:
            numbers, leaves = player.play(data, player.near_zero, record=True)
            self.first.append(numbers)
            self.draws.append(tape.draws or [])
            forms.append((leaves, tape.calls))
            self.draws_aside |= tape.drew_aside
            started = time.monotonic()
            again, leaves_again = player.play(data, player.near_zero)
            spent.append(time.monotonic() - started)
            if leaves != leaves_again or not np.array_equal(numbers, again, equal_nan=True):
                raise GiveUp(f"one tape gave two different outputs, so {_BYPASS}")
        if tape.reseeded:
            raise GiveUp("the mechanism seeds or copies its generator, so its draws may repeat")
        if not any(count for _, calls in forms for _, count in calls):
            raise GiveUp("the mechanism makes no Laplace or normal draw from `rng` or `np.random`")
        if random.getstate() != python_state:
            raise GiveUp("the mechanism draws from Python's `random`, which bypasses the tape")
        self.leaves, self.calls = forms[0]
        if self.calls != forms[1][1]:
            raise NoVerdict("the two inputs lead to different numbers or kinds of draws")
        if self.leaves != forms[1][0]:
            raise NoVerdict("the two inputs give outputs of different shapes or labels")
        if not 0 < len(self.first[0]) <= MAX_OUTPUTS:
            raise NoVerdict(f"the output must hold from 1 to {MAX_OUTPUTS:,} numbers")
        laws, counts = zip(*self.calls, strict=True)
        self.noise = Noise(np.repeat(laws, counts))
        self.centre = player.near_zero[: self.noise.cells]
        self.call_of_cell = np.repeat(np.arange(len(counts)), counts)
        self.output_rounds = outputs.rounds_of(self.leaves) if rounds else None
        self.one_run = min(spent)
        self.expect(_LEAST_RUNS)

    def expect(self, runs: int) -> None:
        left, needed = self.player.deadline - time.monotonic(), self.one_run * runs
        # Twice the time left, since a timing of two runs is a rough guide.
        if needed > (MAX_SECONDS if left == math.inf else 2 * left):
            raise GiveUp(
                f"time is too short: alignment needs {runs:,} more runs, or about {needed:.3g} s; "
                "allow more, or audit a smaller size"
            )

    def run(self, side: int, tapes: Floats) -> Floats:
        results = np.empty((tapes.shape[1], len(self.first[0])))
        for result, cells in zip(results, np.ascontiguousarray(tapes.T), strict=True):
            numbers, leaves = self.player.play(self.inputs[side], cells)
            if self.player.tape.calls != self.calls:
                raise NoVerdict("the number of draws varies from run to run")
            if leaves != self.leaves:
                raise NoVerdict("the output's shape or labels vary with the noise")
            self.draws_aside |= self.player.tape.drew_aside
            result[:] = numbers
        for rows in self.weights:
            logs = np.log(results[:, rows])
            results[:, rows] = logs - logs[..., :1]
        return results.T

    def blur(self, outputs: Floats) -> Floats:
        blur = super().blur(outputs)
        for rows in self.weights:
            # A small weight may have been computed as 1 minus the others.
            logs = outputs[rows]
            inverse = np.exp(logs.max(axis=1, keepdims=True) - logs)
            blur[rows] += np.nan_to_num(ROUNDING * (inverse + inverse[:, :1]), nan=np.inf)
        return blur

    def name_output(self, index: int) -> str:
        keys = outputs.locate(self.leaves, index)
        name = "output" + "".join(f"[{key!r}]" for key in keys) if keys else "the output"
        if self.output_rounds is not None:
            name += f" (round {self.output_rounds[index] + 1})"
        return name

    def source(self, cell: int) -> str:
        return self.draws[0][int(self.call_of_cell[cell])].source

    def rescaled_cells(self) -> Flags:
        first, second = (np.concatenate([draw.scales for draw in side]) for side in self.draws)
        rescaled = ~np.isclose(first, second, rtol=1e-9, atol=0)
        if rescaled.any():
            # A scale may rightly follow earlier noisy values.
            for cells in (self.noise.draw(self.player.rng, 6) * np.repeat([1, 30], 3)).T:
                self.player.play(self.inputs[0], cells, record=True)
                if self.player.tape.calls != self.calls:
                    return super().rescaled_cells()
                rescaled &= first == np.concatenate(
                    [d.scales for d in self.player.tape.draws or []]
                )
        return np.asarray(rescaled)

    def other_randomness(self, thorough: bool) -> str | None:
        player = self.player
        if not self.draws_aside and (player.repeatable or not thorough):
            return None
        # Rare randomness, such as subsampling at 99%, shows only in many runs.
        patience = time.monotonic() + min(0.5, (player.deadline - time.monotonic()) / 4)
        for other in range(1, _REPEATS * (5 if thorough and self.draws_aside else 1)):
            if not self.draws_aside and time.monotonic() > patience:
                break
            side = other % 2
            try:
                numbers, leaves = player.play(self.inputs[side], player.near_zero, other)
            except NoVerdict:
                return _ASIDE if self.draws_aside else _BYPASS
            if leaves != self.leaves or not np.array_equal(numbers, self.first[side]):
                return _ASIDE if self.draws_aside else _BYPASS
        player.repeatable |= thorough
        return None
