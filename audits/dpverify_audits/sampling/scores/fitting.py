"""Propose scores for any output, from a sample of runs on each input."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from dpverify_audits.arrays import Floats
from dpverify_audits.claims import Claim
from dpverify_audits.sampling.bounds import Level
from dpverify_audits.sampling.events import best_cut, histograms
from dpverify_audits.sampling.experiment import Score
from dpverify_audits.sampling.scores import families, steps, views
from dpverify_audits.sampling.scores.features import Features
from dpverify_audits.sampling.scores.lowbits import low_bits
from dpverify_audits.sampling.scores.stored import Draft, bin_edges, finish

MOST_CELLS = 2_000_000  # on each input, which bounds the memory that an audit needs
MOST_RUNS = 200_000
MOST_FEATURES = 4096
SECONDS_A_CELL = 1e-6  # a cautious figure for the time that fitting takes
SHORTLIST = 4
FEW_EDGES = 6

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


def fitting_runs(offered: int, width: int, seconds: float, final: bool) -> int:
    """How many of the offered runs to fit on."""
    most = min(MOST_RUNS, MOST_CELLS / width) / (1 if final else 6)
    if width == 1:  # little to learn, so leave the runs for choosing the threshold
        most = min(most, 30 + offered / 3)
    return int(min(offered, max(8, min(most, seconds / (SECONDS_A_CELL * width)))))


def propose(
    a: Features, b: Features, claim: Claim, level: Level, patient: bool,
    on_low_bits: Collection[bool] = (False, True), spread: Map = map,
) -> list[Score]:  # fmt: skip
    """Scores worth trying, the simplest first. `patient` allows those that are slow to fit.

    `spread` does what `map` does, and may use threads.
    """

    def each(work: Callable[[Any], Any], tasks: Iterable[Any]) -> list[Any]:
        return list(spread(np.errstate(all="ignore")(work), tasks))

    with np.errstate(all="ignore"):
        names, first, second = _varying(a, b)
        runs = first.shape[1]
        # Given enough runs, hold some back to drop weak drafts before they slow the counting.
        split = runs - runs // 4 if runs * len(names) >= 6000 and runs >= 400 else runs
        view = views.plain_view(names, first[:, :split], second[:, :split])
        drafts = _drafts(view, patient, each) if False in on_low_bits else []
        is_single = views.rounding(first, second).max() > 2.0**-30
        wobble = 1 + views.rounding(first, second)[:, None] * _signs(len(names))

        def binned(draft: Draft, start: int) -> tuple[Floats, Floats, Floats, list[float]]:
            on_a, on_b = (_values(draft, side[:, start:]) for side in (first, second))
            glance = first[:, start:][:, : wobble.shape[1]]
            moved = _values(draft, glance * wobble[:, : glance.shape[1]]) - on_a[: glance.shape[1]]
            blur = 0.0 if draft.extra else 4 * np.sort(np.abs(moved))[len(moved) * 9 // 10]
            blur = float(np.nan_to_num(blur))
            is_output = all(each["op"] == "take" for each in draft.program) and not is_single
            rounding = [blur, 0.0 if is_output else blur]
            return on_a, on_b, bin_edges(on_a, on_b, *rounding), rounding

        def promise(draft: Draft) -> float:
            counts = histograms(*binned(draft, split)[:3], paired=True)
            return best_cut(counts, claim, 100 * runs, level).promise

        if split < runs and len(drafts) > SHORTLIST:
            order = np.argsort(np.negative(each(promise, drafts)), kind="stable")
            drafts = [drafts[index] for index in sorted(order[:SHORTLIST])]
        drafts += low_bits(view) if True in on_low_bits else ()
        scores = []
        for draft, found in zip(drafts, each(partial(binned, start=0), drafts), strict=True):
            on_a, on_b, edges, rounding = found
            scores.append(finish(draft, names, edges) | {"rounding": rounding})
            if (
                len(edges) <= FEW_EDGES
            ):  # these runs count too, unless the score was learned on them
                seen = histograms(on_a, on_b, edges, paired=False)
                scores[-1]["seen"] = (seen * (not scores[-1]["steps"])).tolist()
        return scores


def _values(draft: Draft, features: Floats) -> Floats:
    return np.asarray(steps.run(draft.program, features)[0], dtype=float)


def _signs(width: int) -> Floats:
    return np.random.default_rng(0).choice([-1.0, 1.0], (width, 64))


def _varying(a: Features, b: Features) -> tuple[list[str], Floats, Floats]:
    """The numbers that are not the same in every run, and their values on each input."""
    names = tuple(dict.fromkeys((*a.names, *b.names, *a.constants, *b.constants))) or ("output",)
    first, second = a.select(names), b.select(names)
    varies = (first != first[:, :1]).any(axis=1) | (second != first[:, :1]).any(axis=1)
    rows = np.flatnonzero(varies) if varies.any() else np.array([0])
    if len(rows) > MOST_FEATURES:
        change = first[rows] - second[rows]
        evidence = np.abs(change.mean(axis=1)) / (change.std(axis=1) + 1e-300)
        rows = np.sort(rows[np.argsort(-evidence, kind="stable")[:MOST_FEATURES]])
    # Of features that tell the inputs apart equally well, "is NaN" makes the clearest event.
    rows = np.array(sorted(rows, key=lambda row: not names[row].startswith("whether ")))
    if np.array_equal(rows, np.arange(len(names))):
        return list(names), first, second
    return [names[row] for row in rows], first[rows], second[rows]


def _drafts(plain: views.View, patient: bool, each: Map) -> list[Draft]:
    view = views.log_odds_view(plain) or plain
    drafts = [draft for family in each(list, _families(plain, view)) for draft in family]
    if patient and plain.width > 1 and view.runs >= 1000 and not families.is_tabled(plain):
        drafts += families.neural(view)  # on this thread, since it sets the filters of warnings
    return drafts


def _families(plain: views.View, view: views.View) -> Iterator[Iterator[Draft]]:
    """Each does its work only when it is read."""
    yield families.singles(plain, 3)
    yield families.grids(plain)
    yield families.patterns(plain)
    if plain.width == 1:
        return
    if pairs := views.pairs_view(plain):
        yield families.singles(pairs, 1)
    yield families.summaries(plain)
    if view is not plain:
        yield families.singles(view, 1)
    yield families.linear(view)
    yield families.weighted_sums(view)
    yield families.additive(view)
    if residuals := views.residual_view(view):
        yield families.singles(residuals, 2)
        yield families.grids(residuals)
        yield families.weighted_sums(residuals)
        yield families.additive(residuals)
