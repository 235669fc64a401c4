"""Turn any one output into named numbers. What it becomes depends on that output alone.

Stored scores refer to these names, so they may not change.
"""

import enum
import math
import numbers
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dpverify_audits.errors import InputError
from dpverify_audits.noise.tagged import TaggedArray, TaggedFloat, release

# A name and a shape for numbers of the output; a name alone for one cell that describes its form.
Entry: TypeAlias = str | tuple[str, tuple[int, ...]]

NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_TAGGED = (TaggedArray, TaggedFloat)
DEEPEST = 12
WIDEST = 1_000_000  # numbers in one output
LONGEST_STREAM = 100_000
_NUMBER_IN_TEXT = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d{1,3}\b)?")


class Outcome(NamedTuple):
    """A snapshot of one output. Names that start with "whether" hold 1 where they are true."""

    layout: tuple[Entry, ...]
    cells: Any


class Stack(NamedTuple):
    """Outputs of one layout."""

    layout: tuple[Entry, ...]
    cells: Any  # a column for each
    runs: Any  # which runs made them


class Stacks(NamedTuple):
    """Many runs' outputs. Those in no stack are listed by run."""

    stacks: list[Stack]
    singles: dict[int, Outcome]


def flatten(output: Any, ordered: bool = True) -> Outcome:
    """Unless `ordered`, a mapping's keys are sorted, and a masked cell is None and not NaN."""
    if type(output) is np.ndarray and output.ndim and output.dtype.kind in "biuf":
        return Outcome((("output", output.shape),), output.flatten())
    layout: list[Entry] = []
    cells: list[Any] = []
    _walk(output, "output", layout, cells, DEEPEST, ordered)
    return Outcome(tuple(layout), cells)


def raised(error: BaseException) -> Outcome:
    return Outcome((f"whether the call raises {type(error).__name__}",), [1])


def _walk(
    value: Any, path: str, layout: list[Entry], cells: list[Any], depth: int, ordered: bool
) -> None:
    def add(name: Entry, cell: Any) -> None:
        layout.append(name)
        cells.append(cell)

    def descend(inner: Any, name: str, cost: int = 1) -> None:
        _walk(inner, name, layout, cells, depth - cost, ordered)

    value = release(value) if type(value) in _TAGGED else value
    if type(value) in NUMBERS:
        add((path, ()), value)
    elif isinstance(value, list | tuple) and NUMBERS.issuperset(map(type, value)):
        layout.append((path, (len(value),)))
        cells.extend(value)
    elif value is None or isinstance(value, enum.Enum):
        add(f"whether {path} is {value}", 1)
    elif isinstance(value, str):
        names, found = _read_text(path, str(value))
        layout.extend(names)
        cells.extend(found)
    elif depth <= 0:
        add(f"whether {path} is a {type(value).__name__}", 1)
    elif isinstance(value, list | tuple):
        add(f"len({path})", len(value))
        for index, item in enumerate(value):
            descend(item, f"{path}[{index}]")
    elif isinstance(value, Mapping):
        add(f"len({path})", len(value))
        for place, key in enumerate(value if ordered else sorted(value, key=_label), 1):
            # Which keys appear can leak, and so can their order.
            add(f"the place of {_label(key)} in {path} (0 if absent)", place if ordered else 1)
            descend(value[key], f"{path}[{_label(key)}]")
    elif isinstance(value, set | frozenset):
        add(f"len({path})", len(value))
        for label in sorted(map(_label, value)):
            add(f"whether {path} holds {label}", 1)
    elif isinstance(value, bytes | bytearray | memoryview):
        octets = np.frombuffer(bytes(value), np.uint8)
        descend(octets, path)
        if len(octets) <= 32:
            descend(np.unpackbits(octets), f"bits({path})")
    elif isinstance(value, numbers.Real | Decimal):
        add((path, ()), value)
    elif isinstance(value, numbers.Complex):
        descend({"real": value.real, "imag": value.imag}, path)
    elif isinstance(value, np.ndarray | np.generic):
        if value.ndim and value.dtype.kind in "biuf" and (ordered or not np.ma.is_masked(value)):
            layout.append((path, value.shape))
            cells.extend(np.ma.filled(value.astype(float), np.nan).ravel().tolist())
        else:
            descend(value.tolist(), path)
    elif hasattr(value, "to_dict") and hasattr(value, "to_numpy"):  # a data frame or a series
        if all(axis.is_unique for axis in getattr(value, "axes", ())):
            descend(value.to_dict(), path)
        else:  # a dict would keep one entry for each label
            descend({"labels": list(map(list, value.axes)), "values": value.to_numpy()}, path)
    elif hasattr(value, "tolist"):  # a tensor, on whatever device
        descend(value.tolist(), path)
    elif hasattr(value, "__array__"):
        descend(np.asarray(value), path)
    elif isinstance(value, Iterator) or (hasattr(value, "__iter__") and hasattr(value, "__len__")):
        descend(list(islice(value, LONGEST_STREAM)), path)
        if isinstance(value, Iterator) and any(True for _ in islice(value, 1)):
            add(f"whether the rest of {path} is a stream", 1)
    elif attributes := _public_attributes(value):
        for name in attributes:
            descend(getattr(value, name, None), f"{path}.{name}", cost=4)
    elif _holds_values(value) and not _shows_values(value):
        raise InputError(
            f"{path} is a {type(value).__name__}, whose contents cannot be read, so a leak in it "
            "would go unseen; return its values as numbers, text, lists, dicts or arrays"
        )
    else:
        descend(re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)), path)


def _public_attributes(value: Any) -> list[str]:
    names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    if not any(name[:1] != "_" for name in names) or any(name[:1] == "_" for name in names):
        kind = type(value)
        names += [name for name in dir(kind) if isinstance(getattr(kind, name, None), property)]
    shown = [each.name for each in fields(value) if each.repr] if is_dataclass(value) else []
    return [name for name in names if not name.startswith("_") or name in shown]


def _holds_values(value: Any) -> bool:
    """False for a mere marker, such as `object()`."""
    is_builtin = type(value).__module__ == "builtins" and type(value) is not object
    return is_builtin or bool(getattr(value, "__dict__", None) or getattr(value, "__slots__", None))


def _shows_values(value: Any) -> bool:
    """Whether its `repr` is more than its name and address, or shows a text that it holds."""
    text, held = repr(value), getattr(value, "__dict__", {}).values()
    if " at 0x" in text:
        return False
    is_standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    return is_standard or bool(re.search(r"\b\d", text)) or any(str(each) in text for each in held)


@lru_cache(maxsize=16)
def number_cells(layout: tuple[Entry, ...]) -> Any:
    """Which cells are numbers of the output, and not of its form."""
    sizes = [1 if isinstance(entry, str) else math.prod(entry[1]) for entry in layout]
    return np.repeat([not isinstance(entry, str) for entry in layout], sizes).astype(bool)


def unread_part(names: Iterable[Entry]) -> str | None:
    """Say so if these names show that some of an output was not read."""
    for name in names:
        if isinstance(name, str) and (found := re.fullmatch(r"whether (.*) is a \w+", name)):
            return f"{found[1]} is too deep or too long to be read, so a leak in it would go unseen"
    return None


def _label(key: Any) -> str:
    key = key.item() if isinstance(key, np.generic) else key
    # Twelve digits, as the low bits of a number are a separate question.
    text = f"{key:.12g}" if isinstance(key, float) else repr(key)
    if len(text) <= 60:
        return text
    return f"{text[:48]}...{zlib.crc32(text.encode(errors='backslashreplace')):08x}"


@lru_cache(maxsize=1024)
def _read_text(path: str, text: str) -> tuple[tuple[Entry, ...], tuple[float, ...]]:
    """A text is a category, together with any numbers written in it."""
    found = _NUMBER_IN_TEXT.findall(text)
    layout: list[Entry] = [f"whether {path} is {_label(_NUMBER_IN_TEXT.sub('#', text))}"]
    layout += [f"number {index} in {path}" for index in range(1, len(found) + 1)]
    cells = [1.0, *map(float, found)]
    # The length and the digits of a printed float would give its low bits away.
    if not any("." in number for number in found):
        layout += [f"len({path})", (f"ord({path})", (min(len(text), 64),))]
        cells += [len(text), *map(ord, text[:64])]
    return tuple(layout), tuple(cells)


@lru_cache(maxsize=256)
def cell_names(layout: tuple[Entry, ...]) -> tuple[tuple[str, ...], dict[str, float]]:
    """The name of each cell, and the lengths of the arrays."""
    names: list[str] = []
    constants: dict[str, float] = {}
    for entry in layout:
        if isinstance(entry, str):
            names.append(entry)
            continue
        path, shape = entry
        if len(names) + np.prod(shape) > WIDEST:
            raise InputError(
                f"an output holds over {WIDEST:,} numbers; return only the part to be audited"
            )
        for axis, length in enumerate(shape):
            constants[f"len({path}{'[0]' * axis})"] = length
        names += [path + "".join(f"[{i}]" for i in index) for index in np.ndindex(shape)]
    return tuple(names), constants
