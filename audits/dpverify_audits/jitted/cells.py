"""Inside a compiled loop: put an input back as it was, and write an output out as numbers.

Each function is given its body by the type of its argument, when the loop is compiled.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload, register_jitable

UNFIT = 1 << 40  # added to the count of cells, if the output must be read in Python
_EXACT = 2.0**49  # larger whole numbers have digits that a float would blur
_NUMBERS = (types.Boolean, types.Integer, types.Float)


def _by_type(choose: Callable[..., Any]) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        raise TypeError("only compiled code can call this")

    overload(function, strict=False, jit_options={"forceinline": True})(choose)
    return function


def is_constant(kind: Any) -> bool:
    """Whether no code can change a value of this type."""
    if isinstance(kind, types.BaseTuple):
        return all(map(is_constant, kind))
    is_frozen = isinstance(kind, types.Array) and not kind.mutable
    return is_frozen or isinstance(
        kind, (*_NUMBERS, types.UnicodeType, types.NoneType, types.Dispatcher)
    )


def can_restore(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return all(map(can_restore, kind))
    return is_constant(kind) or (isinstance(kind, types.Array) and kind.layout in "CF")


@_by_type
def restore(work: Any, original: Any) -> Any:
    """A list is restored from an array. What `can_restore` refuses is left alone."""

    def array(work: Any, original: Any) -> None:
        cells, kept = borrowed(work).flat, borrowed(original).flat
        for i in range(work.size):
            cells[i] = kept[i]

    def items(work: Any, original: Any) -> None:
        if len(work) != len(original):
            work.clear()
            work.extend(original)
        for i in range(len(original)):
            work[i] = original[i]

    def members(work: Any, original: Any) -> None:
        restore(work[0], original[0])
        restore(work[1:], original[1:])

    if isinstance(work, types.List) and isinstance(original, types.Array):
        return items
    if is_constant(work) or not can_restore(work):
        return lambda work, original: None
    return members if isinstance(work, types.BaseTuple) else array


def _present(typing: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        inner = context.cast(builder, arguments[0], value, value.type)
        context.nrt.incref(builder, value.type, inner)
        return inner

    return value.type(value), build


def _uncounted(typing: Any, array: Any) -> Any:
    """The array without its count of references, which would be updated for each number written."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array(array), build


_unless_none, borrowed = intrinsic(_present), intrinsic(_uncounted)


def _note(extent: int, shape: Any, k: int) -> int:
    if k < len(shape):
        shape[k] = extent
    return k + 1


_noted = register_jitable(forceinline=True)(_note)


@_by_type
def write(value: Any, cells: Any, run: Any, at: Any, shape: Any, k: Any) -> Any:
    """Write its numbers down column `run` from row `at`, and its lengths into `shape` from `k`.

    Return both places afterwards. Whatever lies past an end is counted, and not written.
    """
    is_whole = isinstance(value, types.Integer)

    def number(value: Any, cells: Any, run: int, at: int, shape: Any, k: int) -> Any:
        if at < len(cells):
            cells[np.uint64(at), np.uint64(run)] = value
        return (UNFIT if is_whole and abs(float(value)) >= _EXACT else at + 1), k

    def array(value: Any, cells: Any, run: int, at: int, shape: Any, k: int) -> Any:
        for axis in range(value.ndim):
            k = _noted(value.shape[axis], shape, k)
        for item in borrowed(value).flat:
            at, k = write(item, cells, run, at, shape, k)
        return at, k

    def items(value: Any, cells: Any, run: int, at: int, shape: Any, k: int) -> Any:
        k = _noted(len(value), shape, k)
        for item in value:
            at, k = write(item, cells, run, at, shape, k)
        return at, k

    def members(value: Any, cells: Any, run: int, at: int, shape: Any, k: int) -> Any:
        at, k = write(value[0], cells, run, at, shape, k)
        return write(value[1:], cells, run, at, shape, k)

    def optional(value: Any, cells: Any, run: int, at: int, shape: Any, k: int) -> Any:
        if value is None:
            return at, _noted(0, shape, k)
        return write(_unless_none(value), cells, run, at, shape, _noted(1, shape, k))

    if isinstance(value, _NUMBERS):
        return number
    if isinstance(value, types.Array) and value.ndim and isinstance(value.dtype, _NUMBERS):
        return array
    if isinstance(value, types.Optional):
        return optional
    if isinstance(value, types.List | types.ListType):
        return items
    if isinstance(value, types.BaseTuple) and len(value):
        return members
    if isinstance(value, types.BaseTuple | types.NoneType):
        return lambda value, cells, run, at, shape, k: (at, k)
    return lambda value, cells, run, at, shape, k: (UNFIT, k)


def blank(kind: Any, shape: Iterator[int]) -> Any:
    """An output of this type with the lengths that `write` noted, and zero for every number."""
    if isinstance(kind, types.Array):
        return np.zeros([next(shape) for _ in range(kind.ndim)])
    if isinstance(kind, types.Optional):
        return blank(kind.type, shape) if next(shape) else None
    if isinstance(kind, types.List | types.ListType):
        return [blank(kind.dtype, shape) for _ in range(next(shape))]
    if isinstance(kind, types.BaseTuple):
        return [blank(each, shape) for each in kind]
    return None if isinstance(kind, types.NoneType) else 0.0
