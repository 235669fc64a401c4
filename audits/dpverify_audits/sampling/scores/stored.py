"""A stored score for any output: named numbers, a few steps, and the edges of its bins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from dpverify_audits.arrays import Floats, Ints, Search
from dpverify_audits.errors import InputError
from dpverify_audits.sampling.events import histograms
from dpverify_audits.sampling.experiment import Score
from dpverify_audits.sampling.scores import steps
from dpverify_audits.sampling.scores.features import Features

KIND = "outputs"
VERSION = 1
LEVELS = 75  # of quantiles, spaced evenly, and as many again that crowd into the tails
FEW_VALUES = 200
PLAIN = 0.02  # a larger difference is no rounding error, unless it is in the last two bits


@dataclass(frozen=True)
class Draft:
    """A score that has no bins yet."""

    subject: str
    program: list[steps.Step]
    extra: dict[str, Any] = field(default_factory=dict)


def finish(draft: Draft, names: Sequence[str], edges: Floats) -> Score:
    program = draft.program
    if program and program[0]["op"] == "take":
        names, program = [names[row] for row in program[0]["rows"]], program[1:]
    stored = {"subject": draft.subject, "columns": list(names), "steps": program}
    return {
        "kind": KIND,
        "version": VERSION,
        **stored,
        "edges": np.nan_to_num(edges).tolist(),
        **draft.extra,
    }


def capped(blur: Any, values: Any) -> Any:
    """A generous allowance for rounding, cut back where it would hide a plain difference."""
    return np.minimum(blur, np.maximum(PLAIN, 2 * np.spacing(np.abs(values))))


def blurs_at(ordered: Floats, places: Any, most: float, computed: float) -> Floats:
    """How far rounding could move a score at these `places`, given a sorted sample of it."""
    count = len(ordered)
    spread = ordered[count - 1 - count // 20] - ordered[count // 20]
    most = max(most, 1e-7 * spread, 1e-13 * abs(ordered[count // 2]), 1e-300)
    return np.asarray(np.maximum(computed, capped(most, places)))


def bin_edges(a: Floats, b: Floats, most: float, computed: float) -> Floats:
    """Edges for a score with these values: dense in the tails, and never close to an atom.

    Values that differ only by rounding therefore share a bin, and low bits cannot pass for a leak.
    Rounding in the outputs may move the score by `most`, and in its own steps by `computed`.
    """
    values = np.sort(np.nan_to_num(np.concatenate([a, b]), posinf=1e300, neginf=-1e300))
    count = len(values)
    blurs = blurs_at(values, values, most, computed)
    ends = np.flatnonzero(np.diff(values) > blurs[1:] + blurs[:-1])
    middles = values[ends] / 2 + values[ends + 1] / 2
    outer = [values[0] - blurs[0], values[-1] + blurs[-1]]
    if len(ends) <= min(FEW_VALUES, count / 4):
        return np.unique([*middles, *outer])
    last = np.append(ends, count - 1)
    heavy = last[heaviest(np.diff(last, prepend=-1), 20)]
    reach = math.log(count)
    levels = np.append(special.expit(np.linspace(-reach, reach, LEVELS)), np.linspace(0, 1, LEVELS))
    # Where one input's outputs end may be where a bounded noise gives the other away.
    limits = np.searchsorted(values, [a.max(), b.max()], side="right") - 1
    places = [*(levels * count), *limits, *(np.searchsorted(values, [a.min(), b.min()]) - 1)]
    chosen = middles[np.minimum(np.searchsorted(ends, places), len(ends) - 1)]
    edges = [*chosen, *(values - blurs)[heavy], *(values + blurs)[heavy]]
    if count > 2000:  # a larger sample will reach further into the tails than this one
        further = np.arange(1, 13) / 4
        edges += [*(values[3] - (values[40] - values[3]) * further)]
        edges += [*(values[-4] + (values[-4] - values[-41]) * further)]
        room = blurs_at(values, edges, most, computed) / 2
        near = np.searchsorted(values, edges + np.outer([-1, 1], room))
        edges = list(np.compress(near[0] == near[1], edges))
    return np.unique([*edges, *outer])


def heaviest(sizes: Ints, most: int) -> Ints:
    """Of values that came up this many times each, the ones that stand out as atoms."""
    heavy = np.flatnonzero(sizes >= 3 * np.median(sizes))
    return heavy[np.argsort(-sizes[heavy], kind="stable")[:most]]


def count_scores(
    scores: Sequence[Score], a: Features, b: Features, paired: bool, search: Search | None = None
) -> list[Ints]:
    return [
        histograms(
            values_of(score, a, search), values_of(score, b, search), score["edges"], paired, search
        )
        for score in scores
    ]


def values_of(score: Score, table: Features, search: Search | None = None) -> Floats:
    values = steps.run(score["steps"], table.select(tuple(score["columns"])), search)[0]
    return np.asarray(values, dtype=float)


def check(score: Score) -> None:
    """Refuse a stored score that this code cannot run."""
    if score.get("kind") != KIND or score.get("version") != VERSION:
        raise InputError(
            f"the stored event has a score of kind {score.get('kind')!r}, version "
            f"{score.get('version')!r}, which cannot be run on a function's outputs; audit again"
        )
    try:
        blank = Features((), np.zeros((0, 2)))
        count_scores([score], blank, blank, paired=False)
        describe(score, 0, 1)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"the stored event's score is damaged ({error!r}); audit again") from None


def describe(score: Score, low: int, high: int) -> str:
    """The event that the score falls in bins `low` to `high - 1`, in words."""
    subject: str = score["subject"]
    edges = [-math.inf, *score["edges"], math.inf]
    low, high = min(low, len(edges) - 2), min(high, len(edges) - 1)
    bottom, top = edges[low], edges[high]
    if low == 0 and top == math.inf:
        return "any output (no score told the inputs apart)"
    if subject.startswith("whether ") and (bottom < 1 <= top) != (bottom < 0 <= top):
        fact = subject.removeprefix("whether ")
        return fact if bottom < 1 <= top else f"it is false that {fact}"
    for value, example in score.get("examples", ()):
        if bottom < value <= top:
            return f"{subject} fall in a learned set of patterns, such as {example}"
    if "examples" in score or score.get("low_bits"):
        return f"{subject} fall in a learned set of patterns"
    if low == 0:
        return f"{subject} is at most {_short(edges, high)}"
    if top == math.inf:
        return f"{subject} is above {_short(edges, low)}"
    return f"{subject} is between {_short(edges, low)} and {_short(edges, high)}"


def _short(edges: list[float], index: int) -> str:
    """An edge, in just enough digits to tell it from its neighbours."""
    edge = edges[index]
    room = min(edge - edges[index - 1], edges[index + 1] - edge) / 8
    texts = (f"{edge:.{digits}g}" for digits in range(4, 18))
    return next(text for text in texts if abs(float(text) - edge) <= room)
