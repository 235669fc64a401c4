"""Families of scores. Each drafts an estimate of the likelihood ratio of one kind of leak."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpverify_audits.arrays import Floats, Ints
from dpverify_audits.sampling.scores import steps
from dpverify_audits.sampling.scores.steps import Step, step
from dpverify_audits.sampling.scores.stored import Draft
from dpverify_audits.sampling.scores.views import FEW_ATOMS, MOMENT_CELLS, View

MOST_PATTERNS = 600
MOST_JOINED = 32  # features in a pattern
MOST_CELLS = 200
MOST_CORRELATED = 512


def _on(view: View, rows: Any, *rest: Step) -> list[Step]:
    """The view's steps, narrowed to `rows`, then the rest."""
    everything = np.array_equal(rows, np.arange(view.width))
    return [*view.program, *([] if everything else [step(steps.take, rows=rows)]), *rest]


def singles(view: View, most: int) -> Iterator[Draft]:
    """Tails and intervals of one number."""
    for row in view.ranking[:most]:
        yield Draft(view.labels[row], _on(view, [row]))


def summaries(view: View) -> Iterator[Draft]:
    """Scores with nothing to fit, which need no more runs however long the output is."""
    centres = sum(view.medians) / 2
    total = step(steps.dot, weights=np.ones(view.width))
    tie = step(steps.ties, within=np.median(np.maximum(view.blur, 1e-9 * view.scale)))
    for words, rest in (
        ("the sum of", [total]),
        ("the largest of", [step(steps.largest)]),
        ("the smallest of", [step(steps.smallest)]),
        ("the summed spread of", [step(steps.distance, centres=centres), total]),
        ("the number of ties among", [tie]),
    ):
        yield Draft(f"{words} {view.subject}", [*view.program, *rest])


def _gaps(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Each feature's change of mean, and the same with changes within their noise set to 0."""
    change = a - b
    gap = change.mean(axis=1)
    noise = np.maximum(np.einsum("ij,ij->i", change, change) / a.shape[1] - gap**2, 0) / a.shape[1]
    kept = np.maximum(0, 1 - 2 * np.log(len(a) + 1) * noise / np.maximum(gap**2, 1e-300))
    # Where most features move, each a little, it is better to keep them all.
    if np.median(gap**2 / np.maximum(noise, 1e-300)) > 1.5 or not kept.any():
        return gap, gap * np.maximum(0.2, 1 - noise / np.maximum(gap**2, 1e-300))
    return gap, gap * kept


def _discriminant(a: Any, b: Any, gap: Floats, blur: Any, ridge: float) -> Floats:
    """Fisher's weights for this change of mean: generalised least squares."""
    centred = [side - side.mean(axis=1, keepdims=True) for side in (a, b)]
    covariance = sum(side @ side.T for side in centred) / (2 * a.shape[1])
    spread = np.maximum(np.sqrt(np.diag(covariance)), np.maximum(1e-6 * np.abs(gap), 1e3 * blur))
    correlation = covariance / spread / spread[:, None]
    np.fill_diagonal(correlation, 1 + ridge)
    return np.asarray(np.linalg.solve(correlation, gap / spread) / spread)


def linear(view: View) -> Iterator[Draft]:
    """The best score for Gaussian noise, and for any combination that the noise misses."""
    if view.width > min(MOST_CORRELATED, 2 * view.runs - 4):
        return
    a, b = view.head(MOMENT_CELLS, 8 * view.width)
    # Correlations estimated from few runs do more harm than good, unless they are near perfect.
    ridge = 1e-9 if view.runs > 2 * view.width else 1e-3
    gap, _ = _gaps(view.a, view.b)
    weights = step(steps.dot, weights=_discriminant(a, b, gap, view.blur, ridge))
    yield Draft(f"a least-squares combination of {view.subject}", [*view.program, weights])


def weighted_sums(view: View) -> Iterator[Draft]:
    """Sums over features taken as independent. Clipping tightly is exact for Laplace noise."""
    first, second = view.medians
    middle = (first + second) / 2
    shapes: list[tuple[str, Any, dict[str, Floats]]]
    shapes = [("distances from the middle of ", steps.distance, {"centres": middle})]
    for reach in (0.03, 0.7, 4):
        half = np.maximum(np.abs(first - second) / 2, reach * view.scale)
        shapes.append(("", steps.clip, {"low": middle - half, "high": middle + half}))
    for words, shape, keywords in shapes:
        a, b = (shape(side, **keywords) for side in view.head(2 * MOMENT_CELLS, 2000))
        _, gap = _gaps(a, b)
        variance = (a[:, :4000].var(axis=1) + b[:, :4000].var(axis=1)) / 2 + gap**2 / 4
        rows = np.flatnonzero((gap != 0) & (variance > view.blur**2))
        if len(rows):
            shaped = step(shape, **{name: values[rows] for name, values in keywords.items()})
            weights = step(steps.dot, weights=gap[rows] / variance[rows])
            subject = f"a weighted sum of {words}{view.subject}"
            yield Draft(subject + ", clipped," * (not words), _on(view, rows, shaped, weights))


def additive(view: View) -> Iterator[Draft]:
    """A table for each feature, all fitted together: shapes of any kind, and dependent features."""
    sizes = np.array([view.tallies[row].shape[1] for row in view.ranking])
    rows = np.sort(view.ranking[sizes.cumsum() <= min(MOST_CELLS, view.runs / 10)])
    if len(rows) < 2:
        return
    tallies = [view.tallies[row] for row in rows]
    runs = min(view.runs, 8000)
    a, b = (
        np.vstack([
            side[row, :runs] == np.arange(tally.shape[1])[:, None]
            for row, tally in zip(rows, tallies, strict=True)
        ]).astype(np.float32)
        for side in view.cells
    )  # fmt: skip
    gap = np.concatenate([first - second for first, second in tallies]) / view.runs
    weights = _discriminant(a, b, gap, 3e-3 / np.sqrt(runs), ridge=0.05).round(6)
    values = np.split(weights, np.cumsum([tally.shape[1] for tally in tallies])[:-1])
    cells = step(steps.cells, edges=[view.cuts[row][1] for row in rows])
    program = _on(view, rows, cells, step(steps.tables, values=values))
    yield Draft(f"a learned likelihood ratio, additive in {view.subject},", program)


def ratios(keys_a: Any, keys_b: Any) -> tuple[Step, Ints, float]:
    """A lookup of each common key's log ratio, a run that has each key, and the share covered."""
    runs = len(keys_a)
    keys, first, index = np.unique(
        np.append(keys_a, keys_b), return_index=True, return_inverse=True
    )
    on_a, on_b = (np.bincount(side, minlength=len(keys)) for side in (index[:runs], index[runs:]))
    on_both = np.bincount(index[:runs][index[:runs] == index[runs:]], minlength=len(keys))
    ratio = np.log((on_a + 0.5) / (on_b + 0.5))
    error = np.sqrt((on_a + on_b - 2 * on_both + 1) / ((on_a + 1) * (on_b + 1)))
    value = np.sign(ratio) * np.maximum(np.abs(ratio) - error, 0.01 * np.abs(ratio))
    kept = np.sort(np.argsort(-(on_a + on_b), kind="stable")[:MOST_PATTERNS])
    repeated = (on_a + on_b)[kept]
    covered = float(repeated[repeated > 1].sum() / (2 * runs))
    return step(steps.lookup, keys=keys[kept], values=value[kept].round(4)), first[kept], covered


def patterns(view: View) -> Iterator[Draft]:
    """Categories: which cell each of several features falls in, taken jointly."""
    tried = []
    for most, fine in ((MOST_JOINED, False), (MOST_JOINED, True), (3, True), (1, True)):
        rows = np.sort([row for row in view.ranking if len(view.cuts[row][fine])][:most])
        edges = [view.cuts[row][fine] for row in rows]
        if most == 1:
            edges = [_every_value(view, rows[0], edges[0])]
        cells = step(steps.cells, edges=edges)
        if not len(rows) or cells in tried:
            continue
        tried.append(cells)
        shared = fine and most > 1
        codes = [
            known[rows] if shared else steps.cells(side[rows], edges)
            for side, known in zip((view.a, view.b), view.cells, strict=True)
        ]
        keys_a, keys_b = (steps.pattern(side)[0] for side in codes)
        if view.runs > 8000 and len(np.unique(keys_a[:4000])) > 3000:
            continue
        lookup, first, covered = ratios(keys_a, keys_b)
        if covered > 0.3:
            ends = [np.argmax(lookup["values"]), np.argmin(lookup["values"])]
            examples = [[lookup["values"][i], _example(view, rows, first[i])] for i in ends]
            subject = view.subject if len(rows) > 1 else f"the values of {view.labels[rows[0]]}"
            program = _on(view, rows, cells, step(steps.pattern), lookup)
            yield Draft(subject, program, {"examples": examples})


def is_tabled(view: View) -> bool:
    """Whether `patterns` has an entry for all but a thousandth of the outputs, and so is best."""
    both = np.hstack([view.a[:, :4000], view.b[:, :4000]])
    if view.width > MOST_JOINED or any(len(np.unique(row)) > FEW_ATOMS for row in both):
        return False
    counts = np.unique(both, axis=1, return_counts=True)[1]
    return len(counts) <= MOST_PATTERNS and bool(1000 * np.sum(counts == 1) <= counts.sum())


def _every_value(view: View, row: int, otherwise: Floats) -> Floats:
    values = np.unique([side[row] for side in view.ordered])
    ends = np.flatnonzero(np.diff(values) > 2 * max(view.blur[row], 1e-7 * view.scale[row]))
    few = 0 < len(ends) <= min(250, view.runs / 4)
    return (values[ends] + values[ends + 1]) / 2 if few else otherwise


def _example(view: View, rows: Ints, run: int) -> str:
    values = (view.a if run < view.runs else view.b)[rows, run % view.runs]
    if len(rows) == view.width and all(label.startswith("output") for label in view.labels):
        return f"({', '.join(f'{value:.4g}' for value in values)})"
    named = [f"{view.labels[row]} = {value:.4g}" for row, value in zip(rows, values, strict=True)]
    return ", ".join(named[:6]) + ", ..." * (len(named) > 6)


def grids(view: View) -> Iterator[Draft]:
    """Noise on a grid, added to an answer off it, leaves the answer's remainder in plain sight."""
    for row in np.union1d(view.ranking[:8], np.arange(min(view.width, 32))):
        for own, other in (view.ordered, view.ordered[::-1]):
            gaps = np.diff(own[row])
            gaps = gaps[gaps > 2 * view.blur[row]]
            if len(gaps) < 3 or gaps.min() < 100 * view.blur[row]:
                continue
            span, origin = own[row, -1] - own[row, 0], own[row, own.shape[1] // 2]
            period = span / np.rint(span / gaps.min())
            off = [steps.phase(side[row], origin, period) > 1e-3 for side in (own, other)]
            if off[0].mean() < 0.01 < off[1].mean():
                words = (
                    f"the distance from {view.labels[row]} to the grid {origin:g} + {period:g} k"
                )
                phase = step(steps.phase, origin=origin, period=period)
                yield Draft(f"{words}, in steps,", _on(view, [row], phase))
                return


def neural(view: View) -> Iterator[Draft]:
    """A small network, for leaks that lie in how features go together."""
    from sklearn.neural_network import MLPClassifier

    rows = np.sort(view.ranking[:64])
    middle, scale = (sum(view.medians) / 2)[rows], view.scale[rows]  # type: ignore[index]
    scale = np.maximum(scale, 1e3 * view.blur[rows])
    clip = step(steps.clip, low=middle - 6 * scale, high=middle + 6 * scale)
    runs = min(view.runs, 40_000)
    both = steps.run([clip], np.hstack([view.a[rows, :runs], view.b[rows, :runs]]))
    epochs = int(np.clip(120_000 // runs, 3, 40))
    model = MLPClassifier((32, 16), batch_size=256, learning_rate_init=0.006, max_iter=epochs)
    with warnings.catch_warnings():
        # It warns that it stops before converging, and when it swallows Ctrl-C.
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "Training interrupted")
        try:
            model.set_params(random_state=0).fit(
                (both.T - middle) / scale, np.arange(2 * runs) < runs
            )
        except UserWarning:
            raise KeyboardInterrupt from None
    weights = [matrix.T.round(4) for matrix in model.coefs_]
    biases = [bias.round(4) for bias in model.intercepts_]
    weights[0] = weights[0] / scale
    biases[0] = biases[0] - weights[0] @ middle
    program = _on(view, rows, clip, step(steps.network, weights=weights, biases=biases))
    yield Draft(f"a neural network's likelihood ratio of {view.subject}", program)
