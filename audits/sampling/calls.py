"""Call a user's function many times, here or in a worker, and tabulate what it returns."""

import copy
import hashlib
import pickle
import random
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dpverify.audits.arrays import Floats, Ints
from dpverify.audits.calling import Mechanism
from dpverify.audits.errors import InputError
from dpverify.audits.findings import Pair
from dpverify.audits.sampling.guards import Hung, Watch, guarded
from dpverify.audits.sampling.outcomes import NUMBERS, flatten, raised
from dpverify.audits.sampling.scores import count_scores
from dpverify.audits.sampling.sources import Draw, Score
from dpverify.audits.sampling.tables import Table, join, tabulate

REPLAY_BITS = 80  # two independent blocks this surprising never match by chance
_ATOMS = NUMBERS | {str, bytes, type(None)}


@dataclass
class Receipt:
    """What a task saw besides its counts."""

    returned: bool = False  # some call did not raise
    failure: str | None = None  # the first traceback
    batches: set[tuple[int, bool]] = field(default_factory=set)  # (side, whether a batch raised)
    digests: list[tuple[int, bytes]] = field(default_factory=list)  # of each surprising block


@dataclass(frozen=True)
class Rehearsal:
    """The first few runs on input a."""

    trace: Floats  # one number for each run
    width: int
    pace: float  # seconds for one run
    receipt: Receipt


@dataclass(frozen=True)
class Caller:
    """A mechanism and a pair. Its public methods are the tasks that workers run."""

    mechanism: Mechanism
    pair: Pair
    limit: float  # seconds after which a call hangs

    def count(self, scores: list[Score], draw: Draw) -> tuple[list[Ints], Receipt]:
        wanted = frozenset(name for score in scores for name in score["columns"])
        receipt = Receipt()

        def work(watch: Watch) -> list[Ints]:
            total: list[Any] = [0] * len(scores)
            for a, b in self._blocks(draw, watch, receipt, wanted):
                counts = count_scores(scores, a, b, draw.paired)
                total = [old + new for old, new in zip(total, counts, strict=True)]
            return total

        return guarded(work, self.limit), receipt

    def collect(self, draw: Draw) -> tuple[list[tuple[Table, Table]], Receipt]:
        receipt = Receipt()
        return guarded(lambda watch: list(self._blocks(draw, watch, receipt)), self.limit), receipt

    def rehearse(self, least: int, seconds: float, draw: Draw) -> Rehearsal:
        """Make the runs of `draw` in doubling groups, or `least` of them if `seconds` run out."""
        receipt = Receipt()

        def work(watch: Watch) -> Rehearsal:
            rng = _seed_everything(draw.seeds(0))
            tables, done, began = [], 0, time.monotonic()
            while done < draw.size and (done < least or time.monotonic() - began < seconds):
                size, last = min(max(1, done), draw.size - done), time.monotonic()
                outcomes = self._run(0, size, rng, watch, receipt)
                pace = (time.monotonic() - last) / size
                tables.append(tabulate(outcomes))
                done += size
                if done * len(tables[-1].names) > 1_000_000:
                    break
            table = join(tables)
            width = max(len(each.names) for each in tables)
            return Rehearsal(_trace(table, table.runs), max(1, width), pace, receipt)

        return guarded(work, self.limit)

    def width(self, draw: Draw) -> int:
        """How many numbers one output on input b has."""

        def work(watch: Watch) -> int:
            rng = _seed_everything(draw.seeds(1))
            return len(tabulate(self._run(1, 1, rng, watch, Receipt())).names)

        return guarded(work, self.limit)

    def _blocks(
        self, draw: Draw, watch: Watch, receipt: Receipt, wanted: frozenset[str] | None = None
    ) -> Iterator[tuple[Table, Table]]:
        for block in draw.blocks():
            tables = []
            for side in (0, 1):
                rng = _seed_everything(block.seeds(side))
                tables.append(tabulate(self._run(side, block.size, rng, watch, receipt), wanted))
                trace = _trace(tables[-1], 256)
                if surprise(trace) > REPLAY_BITS:
                    receipt.digests.append((side, hashlib.sha256(trace.tobytes()).digest()))
            yield tables[0], tables[1]

    def _run(self, side: int, runs: int, rng: Any, watch: Watch, receipt: Receipt) -> Any:
        """Outcomes for `tabulate`. Each call gets its own copy of the input."""
        fresh = _copier((self.pair.a, self.pair.b)[side])
        call = partial(self.mechanism.call, rng=rng)
        if not self.mechanism.takes_size:
            return _repeat(lambda: call(fresh()), runs, watch, receipt)
        if runs > 1:
            batch = _repeat(lambda: _Batch(call(fresh(), size=runs), runs), 1, watch, receipt)[0]
            receipt.batches.add((side, type(batch) is not _Batch))
            if type(batch) is _Batch:
                return batch.outcomes
        # One exception is one outcome, not a whole batch of them.
        return _repeat(lambda: _Batch(call(fresh(), size=1), 1).outputs[0], runs, watch, receipt)


class _Batch:
    """What a call with `size` returned."""

    def __init__(self, outputs: Any, size: int) -> None:
        if hasattr(outputs, "__array__") and not getattr(outputs, "requires_grad", False):
            outputs = np.asarray(outputs)
        sized = hasattr(outputs, "__len__") and getattr(outputs, "ndim", 1) != 0
        if not sized or isinstance(outputs, dict | str) or len(outputs) != size:
            raise InputError(
                f"with size={size} the mechanism must return that many outputs, as a list or along "
                f"an array's first axis; it returned {outputs!r:.60}. If `size` means something "
                "else, rename it"
            )
        self.outputs = outputs

    @property
    def outcomes(self) -> Any:
        outcomes = as_outcomes(self.outputs)
        # A table of single numbers would otherwise share memory with the mechanism's buffer.
        is_shared = outcomes is self.outputs and outcomes.T.flags.c_contiguous
        return outcomes.copy() if is_shared else outcomes


def as_outcomes(outputs: Any) -> Any:
    """Prepare a sequence of outputs for `tabulate`."""
    if isinstance(outputs, np.ndarray) and outputs.dtype.kind in "biuf":
        return outputs
    return [output if type(output) in NUMBERS else flatten(output) for output in outputs]


def _repeat(call: Callable[[], Any], runs: int, watch: Watch, receipt: Receipt) -> list[Any]:
    outcomes: list[Any] = []
    for _ in range(runs):
        try:
            output = call()
            # Flatten at once, in case the next call writes to the same object.
            is_kept = type(output) in NUMBERS or type(output) is _Batch
            outcomes.append(output if is_kept else flatten(output))
            receipt.returned = True
        except (KeyboardInterrupt, Hung, InputError):
            raise
        except BaseException as error:  # SystemExit and Rust's panics are outcomes too
            outcomes.append(raised(error))
            receipt.failure = receipt.failure or _users_traceback(error)
        watch.calls += 1
    return outcomes


def _users_traceback(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith("dpverify."):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _copier(data: Any) -> Callable[[], Any]:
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


def _seed_everything(seeds: np.random.SeedSequence) -> np.random.Generator:
    """Return a block's generator, and reseed the global ones that a mechanism may use instead."""
    rng = np.random.default_rng(seeds)
    words = rng.integers(2**32, size=8, dtype=np.uint32)
    np.random.seed(words[:4])  # noqa: NPY002
    random.seed(words[4:].tobytes())
    if torch := sys.modules.get("torch"):
        torch.manual_seed(int(rng.bit_generator.jumped().random_raw()))  # type: ignore[attr-defined]
    return rng


@contextmanager
def keep_global_generators() -> Iterator[None]:
    """Leave the caller's global generators as they were."""
    torch = sys.modules.get("torch")
    states = np.random.get_state(), random.getstate(), torch and torch.get_rng_state()  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(states[0])  # noqa: NPY002
        random.setstate(states[1])
        if torch:
            torch.set_rng_state(states[2])


def _trace(table: Table, runs: int) -> Floats:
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
