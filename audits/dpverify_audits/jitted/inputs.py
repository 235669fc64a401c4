"""Lists and tables of numbers, in a form that Numba can take. Other values stay as they are.

Every input of an audit gets the same form and type. Code that adds noise in place would otherwise
round it on an input of whole numbers and not on its neighbour, which would look like a leak.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpverify_audits.errors import InputError

_FLOATS = np.dtype(float)


def _numbers(data: Any) -> Any:
    """A list or a table as an array of numbers; else None."""
    if not (isinstance(data, list) or hasattr(data, "to_numpy")):
        return None
    try:
        array = np.array(data, order="C")
    except ValueError:  # rows of several lengths
        return None
    return array if array.dtype.kind in "biuf" else None


def _common(inputs: Sequence[Any]) -> Any:
    """The type that holds all their numbers; for tuples, one for each member."""
    if all(type(each) is tuple and len(each) == len(inputs[0]) for each in inputs):
        return tuple(map(_common, zip(*inputs, strict=True)))
    arrays = [each for each in map(_numbers, inputs) if each is not None and each.size]
    return np.result_type(*arrays) if arrays else _FLOATS


def _converted(data: Any, kind: Any, strict: bool) -> Any:
    if isinstance(data, np.ndarray):
        return data if data.flags.forc else np.ascontiguousarray(data)
    if type(data) is tuple:
        kinds = kind if type(kind) is tuple and len(kind) == len(data) else [kind] * len(data)
        return tuple(_converted(*each, strict) for each in zip(data, kinds, strict=True))
    if (array := _numbers(data)) is None:
        return data
    kind = _FLOATS if type(kind) is tuple else kind
    if not array.size or np.can_cast(array.dtype, kind):
        return array.astype(kind)
    if strict:
        raise InputError(
            f"some inputs hold {kind} and others {array.dtype}, which compiled code may treat "
            "differently; write every number as a float, such as 1.0"
        )
    return array


@dataclass(frozen=True)
class Form:
    keeps_lists: bool  # a flat list reaches the code as a list
    kind: Any

    def is_list(self, data: Any) -> bool:
        is_list = self.keeps_lists and type(data) is list
        return is_list and (array := _numbers(data)) is not None and array.ndim == 1

    def held(self, data: Any) -> Any:
        """With arrays in place of lists and tables."""
        return _converted(data, self.kind, strict=True)

    def in_python(self, data: Any) -> Any:
        held = _converted(data, self.kind, strict=False)
        return held.tolist() if self.is_list(data) else held


def forms(inputs: Sequence[Any]) -> list[Form]:
    """Those to try, from the nearest to what was given."""
    kind = _common(inputs)
    return [Form(True, kind), Form(False, kind), Form(False, _FLOATS)]
