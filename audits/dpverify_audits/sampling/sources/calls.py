"""Call a user's function many times, here or in a worker, and tabulate what it returns."""

import hashlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dpverify_audits.arrays import Floats, Ints
from dpverify_audits.errors import InputError
from dpverify_audits.findings import Pair
from dpverify_audits.intercepted import InterceptedCode
from dpverify_audits.mechanisms import Function
from dpverify_audits.noise.provider import LiveNoise
from dpverify_audits.runtime.outputs import NUMBERS, Outcome, flatten, raised, unread_part
from dpverify_audits.runtime.runner import (
    repeat,
    run_code,
    users_traceback,
)
from dpverify_audits.sampling.experiment import Sample, Score
from dpverify_audits.sampling.scores.features import Features, join, tabulate
from dpverify_audits.sampling.scores.stored import count_scores

GRAIN = 8  # batches have its powers as their sizes, as JAX compiles anew for each size
REPLAY_BITS = 80  # two independent blocks this surprising never match by chance
COSTLY_SECONDS = 0.02
_READY = NUMBERS | {Outcome}

Result = TypeVar("Result")


@dataclass
class CallLog:
    """What a task saw besides its counts."""

    returned: bool = False  # some call did not raise
    raised: Counter[str] = field(default_factory=Counter)
    failure: str | None = None  # the first traceback
    batches: set[tuple[int, bool]] = field(default_factory=set)  # (side, whether a batch raised)
    digests: list[tuple[int, bytes]] = field(default_factory=list)  # of each surprising block

    def watch(
        self, make: Callable[[int, Callable[[BaseException], Outcome]], Any], runs: int
    ) -> Any:
        """Make these runs. An exception is an outcome like any other."""
        failures = 0

        def failed(error: BaseException) -> Outcome:
            nonlocal failures
            failures += 1
            self.raised[type(error).__name__] += 1
            self.failure = self.failure or users_traceback(error)
            return raised(error)

        outcomes = make(runs, failed)
        self.returned |= failures < runs
        return outcomes


@dataclass(frozen=True)
class Pilot:
    """The first few runs on input a."""

    trace: Floats  # one number for each run
    width: int
    groups: list[tuple[int, float]]  # the runs that were made together, and their seconds
    unread: str | None
    log: CallLog


@dataclass(frozen=True)
class Caller:
    """A mechanism and a pair. Its public methods are the tasks that workers run."""

    function: Function
    pair: Pair
    limit: float  # seconds after which a call hangs
    thinning: float = 1.0
    provider: Callable[[], LiveNoise] | None = None  # of noise in place of the code's own

    def _noise(self) -> LiveNoise | None:
        if self.provider:
            return self.provider()
        return LiveNoise(self.thinning) if self.thinning != 1 else None

    def count(self, scores: list[Score], sample: Sample) -> tuple[list[Ints], CallLog]:
        wanted = frozenset(name for score in scores for name in score["columns"])
        log, noise = CallLog(), self._noise()

        def work() -> list[Ints]:
            total: list[Any] = [0] * len(scores)
            for a, b in self._blocks(sample, log, noise, wanted):
                counts = count_scores(scores, a, b, sample.paired, self.function.search)
                total = [old + new for old, new in zip(total, counts, strict=True)]
            return total

        return self._with_noise(work, noise), log

    def collect(self, sample: Sample) -> tuple[list[tuple[Features, Features]], CallLog]:
        log, noise = CallLog(), self._noise()
        return self._with_noise(lambda: list(self._blocks(sample, log, noise)), noise), log

    def rounds(self, sample: Sample) -> tuple[list[Any], list[Any], CallLog]:
        """The outcomes on each input. Each round has its own seed, which its two runs share.

        Within a longer block, the inputs could take different numbers of draws, and one round's
        run on b could then share its noise with another round's on a.
        """
        log = CallLog()

        def work() -> tuple[list[Any], list[Any], CallLog]:
            sides: tuple[list[Any], list[Any]] = [], []
            for block in sample.blocks():
                for side, outcomes in enumerate(sides):
                    outcomes += self._run(side, 1, self.function.seeded(block.seeds(side)), log)
            return *sides, log

        return self._guarded(work)

    def is_scalable(self, seed: int) -> bool:
        """Whether its runs draw their noise from us, and keep none of it for later calls."""
        noise = LiveNoise()

        def once(seed: int) -> tuple[bytes, int]:
            outcomes = noise.run(partial(self._run, 0, 1, log=CallLog()), seed)
            return tabulate(outcomes).values.tobytes(), len(noise.calls) + noise.rescaled

        installed = InterceptedCode(self.function, noise, math.inf).installed()
        _, first, second = run_code(
            lambda: [once(each) for each in (seed + 1, seed, seed)], self.limit, installed
        )
        return first == second and first[1] > 0 and not noise.reseeded

    def _with_noise(self, work: Callable[[], Any], noise: LiveNoise | None) -> Any:
        if noise is None:
            return self._guarded(work)
        return run_code(
            work, self.limit, InterceptedCode(self.function, noise, math.inf).installed()
        )

    def _guarded(self, work: Callable[[], Result]) -> Result:
        return self.function.guarded(work, self.limit, self.pair.a, self.pair.b)

    def pilot(self, least: int, seconds: float, sample: Sample) -> Pilot:
        """Make the runs of `sample` in growing groups, or `least` of them if `seconds` run out.

        The first call is not timed, as it may compile. While a larger batch takes no longer than
        a smaller one, the next size is tried whatever the time.
        """

        def work() -> Pilot:
            rng, log, batched = (
                self.function.seeded(sample.seeds(0)),
                CallLog(),
                self.function.takes_size,
            )
            tables: list[Features] = []
            groups: list[tuple[int, float]] = []
            done, size, spent = 0, 1, 0.0
            while done < least or spent < seconds or is_costly(groups):
                most = sample.size if is_costly(groups) else sample.block
                if done + size > most or (tables and size * len(tables[-1].names) > 1_000_000):
                    break
                began = time.monotonic()
                outcomes = self._run(0, size, rng, log)
                groups.append((size, time.monotonic() - began))
                tables.append(tabulate(outcomes))
                done, spent = done + size, spent + groups[-1][1] * (done > 0)
                size = min(GRAIN * size, GRAIN**5) if batched and done > 1 else done
                if groups[-1][0] == GRAIN**5:
                    break
            table = join(tables)
            width = max(1, *(len(each.names) for each in tables))
            return Pilot(_trace(table, table.runs), width, groups, unread_part(table.names), log)

        return self._guarded(work)

    def width(self, sample: Sample) -> int:
        """How many numbers one output on input b has."""
        outcomes = self._guarded(
            lambda: self._run(1, 1, self.function.seeded(sample.seeds(1)), CallLog())
        )
        return len(tabulate(outcomes).names)

    def _blocks(
        self, sample: Sample, log: CallLog, noise: LiveNoise | None,
        wanted: frozenset[str] | None = None,
    ) -> Iterator[tuple[Features, Features]]:  # fmt: skip
        for block in sample.blocks():
            tables = []
            for side in (0, 1):
                seeds = block.seeds(side)
                if noise is None:
                    outcomes = self._run(side, block.size, self.function.seeded(seeds), log)
                else:
                    run = partial(self._run, side, block.size, log=log)
                    outcomes = noise.run(run, int(seeds.generate_state(1, np.uint64)[0]) >> 1)
                tables.append(tabulate(outcomes, wanted))
                trace = _trace(tables[-1], 256)
                if surprise(trace) > REPLAY_BITS:
                    log.digests.append((side, hashlib.sha256(trace.tobytes()).digest()))
            yield tables[0], tables[1]

    def _run(self, side: int, runs: int, rng: Any, log: CallLog) -> Any:
        """Outcomes for `tabulate`. Each call gets its own copy of the input."""
        data = (self.pair.a, self.pair.b)[side]
        if not self.function.takes_size:
            return log.watch(partial(self.function.many, data, rng), runs)
        fresh = self.function.copier(data)

        def batch(size: int) -> Any:
            return _batch_outcomes(self.function.call(fresh(), rng, size), size)

        if runs > 1:
            (outcomes,) = log.watch(partial(repeat, partial(batch, runs)), 1)
            log.batches.add((side, type(outcomes) is Outcome))
            if type(outcomes) is not Outcome:
                return outcomes
            log.raised -= Counter(list(log.raised)[-1:])  # the runs are counted one by one below
        # One exception is one outcome, not a whole batch of them.
        return log.watch(partial(repeat, lambda: as_outcomes(list(batch(1)))[0]), runs)


def is_costly(groups: list[tuple[int, float]]) -> bool:
    """Whether a call takes long, and hardly longer for a larger batch."""
    if len(groups) < 2 or groups[1][1] < COSTLY_SECONDS:
        return False
    return groups[-1][1] < 2 * groups[1][1] and (len(groups) == 2 or groups[2][0] == GRAIN)


def _batch_outcomes(outputs: Any, size: int) -> Any:
    """Read what a call with `size` returned."""
    if hasattr(outputs, "__array__") and not getattr(outputs, "requires_grad", False):
        outputs = np.asarray(outputs)
    sized = hasattr(outputs, "__len__") and getattr(outputs, "ndim", 1) != 0
    if not sized or isinstance(outputs, dict | str) or len(outputs) != size:
        raise InputError(
            f"with size={size} the mechanism must return that many outputs, as a list or along "
            f"an array's first axis; it returned {outputs!r:.60}. If `size` means something "
            "else, rename it"
        )
    outcomes = as_outcomes(outputs)
    # A table of single numbers would otherwise share memory with the mechanism's buffer.
    return outcomes.copy() if outcomes is outputs and outcomes.T.flags.c_contiguous else outcomes


def as_outcomes(outputs: Any) -> Any:
    """Prepare a sequence of outputs for `tabulate`."""
    if isinstance(outputs, np.ndarray) and outputs.dtype.kind in "biuf":
        return outputs
    return [each if type(each) in _READY else flatten(each) for each in outputs]


def _trace(table: Features, runs: int) -> Floats:
    """One number for each of the first runs, equal where the runs are."""
    weights = np.sqrt(np.arange(2, len(table.names) + 2))
    return np.asarray((weights[:, None] * table.values[:, :runs]).sum(axis=0))


def surprise(trace: Floats) -> float:
    """A floor, in bits, on how unlikely independent runs are to give this very sequence.

    The chances of m different values sum to at most 1, so their product is at most m^-m.
    """
    different = len(np.unique(trace))
    unequal_pairs = np.count_nonzero(trace[:-1:2] != trace[1::2])
    return float(max(2 * unequal_pairs, different * np.log2(different)))
