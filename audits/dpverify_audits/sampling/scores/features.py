"""Many outputs as one table of finite numbers: a row for each name, a column for each run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from dpverify_audits.arrays import Floats
from dpverify_audits.runtime.outputs import Entry, Outcome, Stacks, cell_names

RARE_NAMES = 256  # kept beyond those of the widest output, where outputs differ in kind
_EXACT = 2.0**49  # past this, a float blurs whole numbers that differ by 1
LARGEST = 1e150  # so that squares stay finite


@dataclass(frozen=True)
class Features:
    """A name that an output lacks counts as 0."""

    names: tuple[str, ...]
    values: Floats
    constants: dict[str, float] = field(default_factory=dict)  # the sizes that all runs share

    @property
    def runs(self) -> int:
        return int(self.values.shape[1])

    def part(self, start: int, stop: int) -> "Features":
        return Features(self.names, self.values[:, start:stop], self.constants)

    def select(self, names: tuple[str, ...]) -> Floats:
        if names == self.names:
            return self.values
        rows = {name: row for row, name in enumerate(self.names)}
        chosen = np.empty((len(names), self.runs))
        for row, name in zip(chosen, names, strict=True):
            row[:] = self.values[rows[name]] if name in rows else self.constants.get(name, 0.0)
        return chosen


def tabulate(outcomes: Any, wanted: frozenset[str] | None = None) -> Features:
    """Tabulate a numeric array of outputs, `Stacks`, or a list of plain numbers and `Outcome`s.

    Where outputs differ in kind, only the `wanted` names are kept, or else the commonest.
    """
    if isinstance(outcomes, np.ndarray):
        return _uniform((("output", outcomes.shape[1:]),), outcomes)
    if type(outcomes) is Stacks:
        parts = [(_uniform(each.layout, each.cells.T), each.runs) for each in outcomes.stacks]
        parts += _by_layout(outcomes.singles.items())
    elif Outcome in set(map(type, outcomes)):
        parts = _by_layout(enumerate(outcomes))
    else:
        return _uniform(("output",), outcomes)
    return parts[0][0] if len(parts) == 1 else _merge(parts, wanted)


def _by_layout(outcomes: Iterable[tuple[int, Any]]) -> list[tuple[Features, Any]]:
    groups: dict[tuple[Entry, ...], tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for run, outcome in outcomes:
        layout, cells = outcome if type(outcome) is Outcome else (("output",), [outcome])
        runs, rows = groups[layout]
        runs.append(run)
        rows.append(cells)
    return [(_uniform(layout, rows), runs) for layout, (runs, rows) in groups.items()]


def join(tables: Sequence[Features]) -> Features:
    """The runs of several tables, one after another."""
    ends = np.cumsum([table.runs for table in tables])
    return _merge([(t, slice(end - t.runs, end)) for t, end in zip(tables, ends, strict=True)])


def _merge(parts: Sequence[tuple[Features, Any]], wanted: frozenset[str] | None = None) -> Features:
    seen: Counter[str] = Counter()
    for table, _ in parts:
        seen.update(dict.fromkeys((*table.names, *table.constants), table.runs))
    if wanted is None:
        widest = max(len(table.names) + len(table.constants) for table, _ in parts)
        wanted = frozenset(name for name, _ in seen.most_common(widest + RARE_NAMES))
    rows = {name: row for row, name in enumerate(name for name in seen if name in wanted)}
    values = np.zeros((len(rows), sum(table.runs for table, _ in parts)))
    for table, runs in parts:
        for name, cells in (*zip(table.names, table.values, strict=True), *table.constants.items()):
            if name in rows:
                values[rows[name], runs] = cells
    return Features(tuple(rows), values)


def _uniform(layout: tuple[Entry, ...], rows: Any) -> Features:
    names, constants = cell_names(layout)
    try:
        cells = np.asarray(rows, dtype=float)
    except OverflowError:  # an integer beyond any float
        cells = np.clip(np.array(rows, dtype=object), -LARGEST, LARGEST).astype(float)
    values = np.ascontiguousarray(cells.reshape(len(rows), len(names)).T)
    if values.min(initial=0) > -_EXACT and values.max(initial=0) < _EXACT:
        return Features(names, values, constants)
    flags = {"NaN": np.isnan(values), "inf": values == np.inf, "-inf": values == -np.inf}
    odd = [
        (f"whether {names[row]} is {word}", found[row])
        for word, found in flags.items()
        for row in np.flatnonzero(found.any(axis=1))
    ]
    for row in np.flatnonzero((np.abs(values) >= _EXACT).any(axis=1)):
        column = np.array(rows, dtype=object).reshape(len(rows), -1)[:, row]
        digits = [
            int(each) % 10**6 if isinstance(each, Integral) and abs(int(each)) >= _EXACT else 0
            for each in column
        ]
        odd += [(f"the last six digits of {names[row]}", np.array(digits))] * any(digits)
    finite = np.clip(np.nan_to_num(values, posinf=0, neginf=0), -LARGEST, LARGEST)
    stacked = np.vstack([finite, *(found for _, found in odd)])
    return Features((*names, *(name for name, _ in odd)), stacked, constants)
