"""Read whatever a mechanism returns as one vector of numbers and the form around them."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from dpverify.audits.alignment.subject import NoVerdict
from dpverify.audits.arrays import Floats, Ints


class Leaf(NamedTuple):
    """An array of numbers inside the output, or a label where `shape` is None."""

    path: tuple[Any, ...]
    shape: tuple[int, ...] | None
    label: Any = None

    @property
    def size(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)


def flatten(output: Any) -> tuple[Floats, list[Leaf]]:
    """Two outputs with equal leaves differ in their numbers alone."""
    found = list(_walk(output, ()))
    numbers = [values.ravel() for _, values in found if values is not None]
    return np.concatenate([np.zeros(0), *numbers]), [leaf for leaf, _ in found]


def _walk(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[Leaf, Floats | None]]:
    if value is None or isinstance(value, str | bytes):
        yield Leaf(path, None, value), None
    elif isinstance(value, Mapping):
        for key in sorted(value, key=repr):
            yield from _walk(value[key], (*path, key))
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _walk(getattr(value, field.name), (*path, field.name))
    elif isinstance(value, np.ma.MaskedArray):
        yield from _walk(value.tolist(), path)
    elif isinstance(value, complex):
        yield from _walk({"real": value.real, "imag": value.imag}, path)
    elif isinstance(value, Number):
        yield Leaf(path, ()), np.array(value, float)
    elif (array := _as_numbers(value)) is not None:
        yield Leaf(path, array.shape), array
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _walk(item, (*path, index))
    elif hasattr(value, "__array__"):
        yield from _walk(np.asarray(value).tolist(), path)
    else:
        raise NoVerdict(f"the output holds a {type(value).__name__}, which is not a number")


def _as_numbers(value: Any) -> Floats | None:
    try:
        array = np.asarray(value)
    except ValueError:  # a ragged list
        return None
    return array.astype(float) if array.dtype.kind in "biuf" else None


def locate(leaves: list[Leaf], index: int) -> tuple[Any, ...]:
    """The keys and indices that lead to one number."""
    for leaf in leaves:
        if leaf.shape is not None and index < leaf.size:
            return (*leaf.path, *map(int, np.unravel_index(index, leaf.shape)))
        index -= leaf.size
    raise IndexError(index)


def rounds_of(leaves: list[Leaf]) -> Ints | None:
    """Each number's index on the output's first axis, if it has one."""
    parts = []
    for leaf in leaves:
        if leaf.path and isinstance(leaf.path[0], int):
            parts.append(np.full(leaf.size, leaf.path[0]))
        elif leaf.shape:
            parts.append(np.indices(leaf.shape)[0].ravel())
        elif leaf.size:
            return None
    return np.concatenate(parts).astype(np.int64)


def find_weights(leaves: list[Leaf], samples: Floats) -> list[Ints]:
    """Find the arrays whose rows are probabilities in each sample (numbers, samples).

    Return the positions of their numbers, shaped (rows, weights).
    """
    found, start = [], 0
    for leaf in leaves:
        if leaf.shape and leaf.size and leaf.shape[-1] > 1:
            positions = np.arange(start, start + leaf.size).reshape(-1, leaf.shape[-1])
            rows = samples[positions]
            if (rows >= 0).all() and (np.abs(rows.sum(axis=1) - 1) < 1e-6).all():
                found.append(positions)
        start += leaf.size
    return found
