"""The steps that scores are made of. Each is stored as JSON: its "op" and its keywords.

A step maps an array with a row for each feature and a column for each run to another. Stored
scores name these functions and their parameters, so neither may change.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from dpverify_audits.arrays import Floats, Search

Step: TypeAlias = dict[str, Any]
BIT_CODES = 1 << 14  # that `bits` can give


def _upright(numbers: Any) -> Floats:
    return np.asarray(numbers, dtype=float)[:, None]


def take(x: Any, rows: Any) -> Any:
    return x[rows]


def log(x: Any) -> Any:
    return np.log(np.maximum(x, 1e-300))


def subtract(x: Any, rows: Any, others: Any, slopes: Any) -> Any:
    result = x[others]
    result *= -_upright(slopes)
    result += x[rows]
    return result


def clip(x: Any, low: Any, high: Any) -> Any:
    result = np.maximum(x, _upright(low))
    return np.minimum(result, _upright(high), out=result)


def distance(x: Any, centres: Any) -> Any:
    result = x - _upright(centres)
    return np.abs(result, out=result)


def dot(x: Any, weights: Any) -> Any:
    return (np.asarray(weights, dtype=float) @ x)[None]


def largest(x: Any) -> Any:
    return x.max(axis=0, keepdims=True)


def smallest(x: Any) -> Any:
    return x.min(axis=0, keepdims=True)


def ties(x: Any, within: float) -> Any:
    return (np.diff(np.sort(x.T, axis=1), axis=1) <= within).sum(axis=1)[None]


def phase(x: Any, origin: float, period: float) -> Any:
    """How far each value lies from a grid, in periods."""
    turns = (x - origin) / period
    return np.abs(turns - np.rint(turns))


def cells(x: Any, edges: Any) -> Any:
    """For each feature, how many of its edges lie below it."""
    result = np.zeros(x.shape, np.uint8)
    for row, values, cuts in zip(result, x, edges, strict=True):
        if len(cuts) > 40 or len(values) < 500:
            row[:] = np.searchsorted(cuts, values)
        else:
            for cut in cuts:  # several times faster than a binary search
                row += (values > cut).view(np.uint8)
    return result


def tables(x: Any, values: Any) -> Any:
    """The sum of one table entry for each feature's cell."""
    return np.array([sum(np.take(table, row) for table, row in zip(values, x, strict=True))])


def pattern(x: Any) -> Any:
    """Hash each run's cells to one whole number that a float holds exactly."""
    key = np.zeros(x.shape[1], np.uint64)
    for row in x:
        key += row
        key *= np.uint64(0x9E3779B97F4A7C15)
    return (key >> np.uint64(12)).astype(float)[None]


def lookup(x: Any, keys: Any, values: Any, search: Search = np.searchsorted) -> Any:
    """The value stored for each key, or 0."""
    if x.dtype == np.int64 and x.size > BIT_CODES and 0 <= x.min() <= x.max() < BIT_CODES:
        return lookup(np.arange(float(BIT_CODES)), keys, values, search).take(x)
    place = np.minimum(search(keys, x), len(keys) - 1)
    return np.where(np.take(keys, place) == x, np.take(values, place), 0.0)


def network(x: Any, weights: Any, biases: Any) -> Any:
    for layer, (matrix, bias) in enumerate(zip(weights, biases, strict=True)):
        x = np.asarray(matrix) @ (np.maximum(x, 0) if layer else x) + _upright(bias)
    return x


def bits(x: Any, single: bool) -> Any:
    """4 * (sign and exponent) + the mantissa's trailing zeros, up to 3."""
    word = np.ascontiguousarray(x.astype(np.float32) if single else x, dtype=float).view(np.uint64)
    ending = (word >> np.uint64(29 * single)) & np.uint64(7)
    zeros = np.take([3, 0, 1, 0, 2, 0, 1, 0], ending.view(np.int64))
    return 4 * (word >> np.uint64(52)).view(np.int64) + zeros


_ALL: tuple[Callable[..., Any], ...] = (
    *(take, log, subtract, clip, distance, dot, largest, smallest, ties, phase),
    *(cells, tables, pattern, lookup, network, bits),
)
OPS = {function.__name__: function for function in _ALL}


def step(function: Callable[..., Any], **keywords: Any) -> Step:
    """The JSON for a call of `function`."""
    return {"op": function.__name__} | {name: _plain(value) for name, value in keywords.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return np.nan_to_num(value).tolist()


def run(steps: Sequence[Step], x: Any, search: Search | None = None) -> Any:
    ops = OPS | {"lookup": partial(lookup, search=search)} if search else OPS
    with np.errstate(all="ignore"):
        for each in steps:
            x = ops[each["op"]](x, **{name: v for name, v in each.items() if name != "op"})
    return x
