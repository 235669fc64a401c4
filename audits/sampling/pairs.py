"""Neighbours of an input that tend to show leaks, the most promising first."""

import copy
import math
from collections.abc import Iterator
from itertools import zip_longest
from numbers import Real
from typing import Any

import numpy as np

from dpverify.audits.arrays import Floats
from dpverify.audits.errors import InputError
from dpverify.audits.findings import Pair
from dpverify.audits.sampling.identity import digest

RELATIONS = ("l1", "linf", "replace", "add-remove")
SPECIAL = (math.nan, math.inf, -math.inf)


def neighbours(
    around: Any, relation: str, bounds: tuple[float, float] | None = None, special: bool = False
) -> list[Pair]:
    """Pairs of neighbours at or beside `around`, in its own form (list, dict or array).

    `l1`: one entry moves by at most 1. `linf`: every entry does. `replace`: one record changes.
    `add-remove`: one record comes or goes. New values stay within `bounds`; without bounds, new
    records include outliers. `special` adds records of NaN and infinity.
    """
    if relation not in RELATIONS:
        raise InputError(f"neighbours must be one of {', '.join(RELATIONS)}; got {relation!r}")
    if bounds is not None and not -math.inf < bounds[0] <= bounds[1] < math.inf:
        raise InputError(f"bounds must be two finite numbers, the lower first; got {bounds}")
    if relation in ("l1", "linf"):
        if special:
            raise InputError(
                f"NaN and infinity are not within 1 of any number, so they have no {relation} "
                "neighbours; use replace or add-remove, or leave the special values out"
            )
        found = _moves(around, relation == "linf", bounds)
    else:
        found = _record_changes(around, relation == "replace", bounds, special)
    pairs: dict[frozenset[str], Pair] = {}
    for pair in found:
        key = frozenset(map(digest, (pair.a, pair.b)))
        if len(key) == 2:
            pairs.setdefault(key, pair)
    if not pairs:
        raise InputError(f"the input has no {relation} neighbour within the bounds; widen them")
    return list(pairs.values())


def _numbers(value: Any) -> list[float]:
    """The numbers in a nested input, in order."""
    if isinstance(value, np.ndarray | np.generic):
        return _numbers(value.tolist())
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in _numbers(item)]
    return [float(value)] if isinstance(value, Real) else []


def _refill(value: Any, numbers: Iterator[float]) -> Any:
    """A copy of `value` with these numbers in it. Types are kept where they can hold them."""
    if isinstance(value, np.ndarray | np.generic):
        filled = np.array(
            _refill(value.tolist(), numbers), object if value.dtype == object else None
        )
        with np.errstate(all="ignore"):
            same = filled.astype(value.dtype)
        return (same if value.dtype.kind == "f" or np.array_equal(same, filled) else filled)[()]
    if isinstance(value, dict):
        return {key: _refill(item, numbers) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_refill(item, numbers) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if not isinstance(value, Real):
        return value
    number = float(next(numbers))
    if number == value:
        return value
    if isinstance(value, bool) and number in (0, 1):
        return bool(number)
    return int(number) if isinstance(value, int) and number.is_integer() else number


def _moves(around: Any, every: bool, bounds: tuple[float, float] | None) -> Iterator[Pair]:
    start = np.array(_numbers(around))
    size = len(start)
    if not size or not np.isfinite(start).all():
        raise InputError("l1 and linf neighbours need an input made of finite numbers")
    flags = _numbers(_only_flags(around))
    low, high = bounds or ((0, 1) if len(flags) == size else (-math.inf, math.inf))

    def moved(shift: Floats) -> Any:
        end = np.clip(start + shift, np.minimum(low, start), np.maximum(high, start))
        # Rounding must not carry an entry further than 1.
        end = np.where(np.abs(end - start) > 1, np.nextafter(end, start), end)
        return _refill(around, iter(end))

    index = np.arange(size)
    shifts: list[tuple[str, Floats]] = []
    if every:
        shifts.append(("every entry moves", np.ones(size)))
        for cut in dict.fromkeys((size - 1, 1, size // 2, size - 2, 2, size * 3 // 4, size // 4)):
            if 0 < cut < size:
                words = f"entries from {cut} on move the other way, as the rest move"
                shifts.append((words, np.where(index < cut, 1.0, -1.0)))
        shifts.append(("odd entries move the other way, as even ones move", 1 - 2.0 * (index % 2)))
        for name, entry in (("largest", start.argmax()), ("smallest", start.argmin())):
            words = f"the {name} entry moves the other way, as the rest move"
            shifts.append((words, 1 - 2.0 * (index == entry)))
    entries = [0, size - 1, start.argmax(), start.argmin()]
    entries += [] if every else [*np.linspace(0, size - 1, 12).round().astype(int)]
    shifts += [(f"entry {entry} moves", 1.0 * (index == entry)) for entry in dict.fromkeys(entries)]
    for words, shift in shifts:
        yield Pair(around, moved(shift), f"{words} up")
        yield Pair(around, moved(-shift), f"{words} down")


def _only_flags(value: Any) -> Any:
    """The booleans in a nested input, which can only flip."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, dict | list | tuple):
        return [
            _only_flags(item) for item in (value.values() if isinstance(value, dict) else value)
        ]
    return value if isinstance(value, bool) else None


def _record_changes(
    around: Any, replacing: bool, bounds: tuple[float, float] | None, special: bool
) -> Iterator[Pair]:
    if not isinstance(around, list | tuple | np.ndarray) or getattr(around, "ndim", 1) == 0:
        raise InputError(
            "replace and add-remove neighbours need an input that is a list or an array of "
            f"records; got a {type(around).__name__}. Use l1 or linf for other inputs"
        )
    records = list(around)
    if not records and (replacing or not bounds):
        raise InputError("the input has no records to imitate; give it at least one")

    def dataset(rows: list[Any]) -> Any:
        if isinstance(around, np.ndarray):
            return np.array(rows).reshape(-1, *around.shape[1:]) if rows else around[:0].copy()
        return copy.copy(rows) if isinstance(around, list) else tuple(rows)

    def swap(rows: list[Any], place: int, record: Any) -> Any:
        return dataset([*rows[:place], record, *rows[place + 1 :]])

    fresh = _new_records(records or [0.0], bounds, special)
    last = len(records) - 1
    totals = np.nan_to_num([sum(_numbers(record)) for record in records or [0.0]])
    places = list(dict.fromkeys((last, int(totals.argmin()), int(totals.argmax()), 0)))
    groups: list[list[Pair]] = [[], [], []]
    for words, record, opposite in fresh:
        if not replacing:
            groups[0].append(Pair(around, dataset([*records, record]), f"{words} is added"))
            if opposite is not None and records:
                crowd = [opposite] * len(records)
                label = f"{words} is added to records that all sit opposite it"
                groups[1].append(Pair(dataset(crowd), dataset([*crowd, record]), label))
            continue
        for place in places[: 3 if len(groups[0]) < 18 else 1]:
            label = f"record {place} becomes {words}"
            groups[0].append(Pair(around, swap(records, place, record), label))
        if opposite is not None:
            label = f"record {last} goes to {words} from its opposite"
            groups[1].append(
                Pair(swap(records, last, opposite), swap(records, last, record), label)
            )
            crowd = [opposite] * len(records)
            label = f"one of a set of tied records goes to {words}"
            groups[2].append(Pair(dataset(crowd), swap(crowd, last, record), label))
    for place in places if records and not replacing else ():
        rest = dataset(records[:place] + records[place + 1 :])
        groups[2].append(Pair(around, rest, f"record {place} is removed"))
    yield from (
        pair for row in zip_longest(groups[1], groups[0], groups[2]) for pair in row if pair
    )


def _new_records(
    records: list[Any], bounds: tuple[float, float] | None, special: bool
) -> list[tuple[str, Any, Any]]:
    """Words for a record, the record, and the record opposite it if it is a corner."""
    model = records[-1]
    width = len(_numbers(model))
    table = np.array([row for row in map(_numbers, records) if len(row) == width])
    table = np.nan_to_num(table, posinf=0, neginf=0)
    low, high = np.full((width, 2), bounds).T if bounds else (table.min(axis=0), table.max(axis=0))
    only_flags = len(_numbers(_only_flags(model))) == width
    if only_flags and not bounds:
        low, high = np.zeros(width), np.ones(width)

    def record(values: Any) -> Any:
        return _refill(model, iter(np.broadcast_to(values, width)))

    index = np.arange(width)
    corners = [("the top corner", index >= 0), ("the bottom corner", index < 0)]
    if width > 1:
        mixed = [index == 0, index == width - 1, index % 2 == 0]
        corners += [("a mixed corner", mask) for each in mixed for mask in (each, ~each)]
    found = [
        (words, record(np.where(mask, high, low)), record(np.where(mask, low, high)))
        for words, mask in corners
    ]
    extra: list[tuple[str, Any]] = []
    for value in SPECIAL if special else ():
        extra.append((f"a record of {value}", record(value)))
        for column in sorted({0, width - 1}) if width > 1 else ():
            values = np.where(index == column, value, _numbers(model))
            extra.append((f"a record with {value} as number {column}", record(values)))
    if not bounds and not only_flags:
        for factor in (10, 1e6):
            reach = factor * np.maximum(high - low, 1)
            extra += [
                ("a high outlier", record(high + reach)),
                ("a low outlier", record(low - reach)),
            ]
    found[2:2] = [(words, each, None) for words, each in extra]
    middle = np.where(table[-1] % 1 == 0, np.ceil((low + high) / 2), (low + high) / 2)
    found.append(("a middling record", record(np.clip(middle, low, high)), None))
    found.append(("the record nearest zero", record(np.clip(0, low, high)), None))
    for other in {digest(each): each for each in records[:50]}.values():
        if len(found) < 24 and (_has_text(other) or other is records[0]):
            values = np.clip(_numbers(other), *(bounds or (-math.inf, math.inf)))
            found.append(("a copy of another record", _refill(other, iter(values)), None))
    if _has_text(model):
        found.insert(
            2, ("a record with new text", _rename(record(table[-1].clip(low, high))), None)
        )
    return found


def _has_text(record: Any) -> bool:
    return digest(_rename(record)) != digest(record)


def _rename(record: Any) -> Any:
    if isinstance(record, dict):
        return {key: _rename(item) for key, item in record.items()}
    if type(record) in (list, tuple):
        return type(record)(map(_rename, record))
    return f"{record}-new" if isinstance(record, str) else record
