"""Run an `njit` mechanism many times in one compiled loop."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np
from numba import types

from dpverify_audits.arrays import Floats, Ints
from dpverify_audits.errors import InputError
from dpverify_audits.jitted.binning import searchsorted
from dpverify_audits.jitted.calls import Callee
from dpverify_audits.jitted.cells import UNFIT, blank, borrowed, can_restore, restore, write
from dpverify_audits.jitted.inputs import Form
from dpverify_audits.jitted.threads import (
    BEATS,
    STOP,
    call_loop,
    own_heap,
    own_signals,
    run_apart,
    seeded,
)
from dpverify_audits.mechanisms import Function
from dpverify_audits.runtime.outputs import Outcome, Stack, Stacks, flatten, number_cells
from dpverify_audits.runtime.runner import copier

_MOST_SHAPES, _MOST_LENGTHS, _MOST_CELLS = 512, 16, 1 << 26
_MOST_INPUTS = 256  # that are kept ready
_RUN, _SHAPES, _WANTED = range(3)  # the next run; shapes seen; the cells of an output returned

Result = TypeVar("Result")


@lru_cache(maxsize=32)
def _loop(function: Any, as_list: bool) -> Any:
    def loop(
        signals: Ints, before: Any, held: Any, original: Any, after: Any,
        place: Ints, stop: int, cells: Floats, shapes: Ints, groups: Ints,
    ) -> Any:  # fmt: skip
        """Write each output in a column of `cells`, and the row of its shape in `groups`.

        Return early with an output that does not fit. `place` then says which run made it, as it
        does after an exception.
        """
        data, cells, shapes = list(held) if as_list else held, borrowed(cells), borrowed(shapes)
        arguments, shape = before + (data,) + after, shapes[-1]  # noqa: RUF005
        for run in range(place[_RUN], stop):
            place[_RUN], signals[BEATS] = run, signals[BEATS] + 1
            restore(data, original)
            output = function(*arguments)
            size, lengths = write(output, cells, run, 0, shape, 0)
            group, k = 0, 0
            while group < place[_SHAPES] and k < min(lengths, len(shape)):
                group, k = (group, k + 1) if shapes[group, k] == shape[k] else (group + 1, 0)
            if lengths > len(shape) or group == len(shapes) - 1 or signals[STOP]:
                size = UNFIT
            elif group == place[_SHAPES]:
                for k in range(lengths):
                    shapes[group, k] = shape[k]
                place[_SHAPES] += 1
            groups[run] = group
            if size >= len(cells):
                place[_WANTED] = size
                return output
        place[_RUN] = stop
        return None

    return numba.njit(loop, nogil=True)


class _Buffers:
    """Where a loop writes the outputs of some runs. The last row of `cells` is never used."""

    def __init__(self, runs: int, shapes: int = 0) -> None:
        self.place, self.groups = np.zeros(3, np.int64), np.empty(runs, np.int64)
        self.cells, self.shapes = np.empty((0, runs)), np.empty((shapes + 1, _MOST_LENGTHS), int)

    def arguments(self, stop: int) -> tuple[Any, ...]:
        return self.place, stop, self.cells, self.shapes, self.groups

    def add(self, run: int, outcome: Outcome) -> bool:
        """Make room for an output that was returned, if it was only too long."""
        size, (rows, runs) = int(self.place[_WANTED]), self.cells.shape
        if size >= UNFIT or size * runs > _MOST_CELLS:
            return False
        earlier, self.cells = self.cells, np.empty((max(size + 1, 2 * rows), runs))
        self.cells[:rows, :run] = earlier[:, :run]
        self.cells[:size, run] = np.asarray(outcome.cells, float)[number_cells(outcome.layout)]
        return True

    def stacks(self, kind: Any, singles: dict[int, Outcome]) -> Stacks:
        self.groups[list(singles)], found = -1, []
        for group, shape in enumerate(self.shapes[: self.place[_SHAPES]].tolist()):
            is_all = not singles and self.place[_SHAPES] == 1
            runs: Any = slice(None) if is_all else np.flatnonzero(self.groups == group)
            if not is_all and not len(runs):
                continue
            layout, form = flatten(blank(kind, iter(shape)))
            is_number = number_cells(layout)
            cells = self.cells[: is_number.sum()]
            cells = numbers = cells if is_all else cells.take(runs, axis=1)
            if not is_number.all():
                cells = np.repeat(np.asarray(form, float)[:, None], numbers.shape[1], axis=1)
                cells[is_number] = numbers
            found.append(Stack(layout, cells, runs))
        return Stacks(found, singles)


class _Ready(NamedTuple):
    data: Any  # kept, so that its id stays its own
    held: Any
    loop: Any
    output: Any  # the type


class JittedFunction(Function):
    """Its inputs take the first of the `forms` in which it compiles for the `example`."""

    is_compiled = True

    def __init__(self, code: Any, example: Any, forms: Sequence[Form]) -> None:
        self._callee = code if isinstance(code, Callee) else Callee(code)
        super().__init__(self._written())
        self.is_reentrant, self._example = self._callee.is_reentrant, example
        self._ready: dict[int, _Ready] = {}
        self.search, errors = searchsorted, []
        for self._form in forms:
            try:
                self._prepared(example)
                return
            except InputError as error:
                errors.append(error)
        raise errors[len(errors) // 2]  # that for an array

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._callee, self._example, [self._form])

    def _written(self) -> Any:
        return self._callee.source

    def _target(self) -> Any:
        return self._callee.target

    def _around(self, data: Any, rng: Any, size: int | None) -> tuple[Any, Any]:
        """The arguments before the data, and after it."""
        given = self._callee.arguments(data, **self.keywords(rng, size))
        return given[: self._callee.first_free], given[self._callee.first_free + 1 :]

    def _prepared(self, data: Any) -> _Ready:
        if ready := self._ready.get(id(data)):
            return ready
        held, is_list = self._form.held(data), self._form.is_list(data)
        loop, what = _loop(self._target(), is_list), " ".join(repr(data).split())
        before, after = self._around(held, np.random.default_rng(0), 1)
        given = (own_signals(), before, copier(held)(), held, after, *_Buffers(1).arguments(1))
        kinds = self._callee.compiled(loop, given, f"the input {what:.60}").args
        taken = (*kinds[1], types.List(kinds[2].dtype) if is_list else kinds[2], *kinds[4])
        output = numba.typeof(self._target()).get_call_type(loop.typingctx, taken, {}).return_type
        ready = _Ready(data, held, loop, output)
        self._ready = dict([*self._ready.items(), (id(data), ready)][-_MOST_INPUTS:])
        return ready

    @property
    def source(self) -> Callable[..., Any]:
        """The Python that was compiled, which is given each input as the compiled code is."""
        written, form = self.function, self._form

        @wraps(written)
        def run(data: Any, **keywords: Any) -> Any:
            return written(form.in_python(data), **keywords)

        vars(run)["__signature__"] = inspect.signature(written)
        return run

    def copier(self, data: Any) -> Callable[[], Any]:
        return lambda: data  # `call` makes the copy

    def guarded(self, work: Callable[[], Result], limit: float, *inputs: Any) -> Result:
        for data in inputs:
            self._prepared(data)
        return run_apart(work, limit, self.is_reentrant)

    def seeded(self, seeds: np.random.SeedSequence) -> np.random.Generator:
        return seeded(seeds, self.is_reentrant)

    def call(self, data: Any, rng: Any, size: int | None = None) -> Any:
        _, original, loop, _ = self._prepared(data)
        before, after = self._around(original, rng, size)
        buffers = _Buffers(1).arguments(1)
        return call_loop(loop, before, copier(original)(), original, after, *buffers)

    def many(self, data: Any, rng: Any, runs: int, failed: Callable[[BaseException], Any]) -> Any:
        if runs == 1:
            try:
                return [flatten(self.call(data, rng))]
            except InputError:
                raise
            except Exception as error:
                return [failed(error)]
        with own_heap():
            return self._looped(data, rng, runs, failed)

    def _looped(
        self, data: Any, rng: Any, runs: int, failed: Callable[[BaseException], Any]
    ) -> Stacks:
        _, original, loop, kind = self._prepared(data)
        (before, after), fresh = self._around(original, rng, None), copier(original)
        is_restored = can_restore(numba.typeof(original))
        buffers, singles, held = _Buffers(runs, _MOST_SHAPES), dict[int, Outcome](), fresh()
        while (start := int(buffers.place[_RUN])) < runs:
            stop, held = (runs, held) if is_restored else (start + 1, fresh())
            try:
                output = call_loop(loop, before, held, original, after, *buffers.arguments(stop))
            except InputError:
                raise
            except Exception as error:
                singles[int(buffers.place[_RUN])] = failed(error)
            else:
                if (run := int(buffers.place[_RUN])) == stop:
                    continue
                if not buffers.add(run, outcome := flatten(output)):
                    singles[run] = outcome
            buffers.place[_RUN] += 1
        return buffers.stacks(kind, singles)
