"""Choose the run of bins whose bound is expected to be best at the final sample size."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from dpverify_audits.arrays import Floats, Ints, Search
from dpverify_audits.claims import Claim
from dpverify_audits.sampling.bounds import Level

# How many standard errors to distrust the choosing sample by. There are far more inner runs of
# bins than tails, so the best of them owes more to luck.
TAIL_CAUTION = 1.4
INNER_CAUTION = 3.0
RARE_CAUTION = 7.0  # more for small counts, where a lucky ratio is furthest from the truth
INNER_EDGES = 40
FEWEST_EXCLUSIVE = 5


@dataclass(frozen=True)
class Cut:
    """Bins `low` to `high - 1`, the side on which they are likelier, and the bound expected."""

    low: int
    high: int
    side: int
    promise: float = 0.0

    def hits(self, counts: Ints) -> tuple[int, int]:
        """The event's count on its likelier side, then on the other."""
        inside = counts[:, self.low : self.high].sum(axis=1)
        return int(inside[self.side]), int(inside[1 - self.side])


def histograms(
    a: Floats, b: Floats, edges: Floats | list[float], paired: bool, search: Search | None = None
) -> Ints:
    """Count both sides' scores. For runs that share their seeds, add the larger score of each."""
    if search:
        bins = [search(edges, a), search(edges, b)]
        bins += [np.maximum(*bins)] if paired else []
        return np.array([np.bincount(each, minlength=len(edges) + 1) for each in bins])
    rows = [a, b, np.maximum(a, b)] if paired else [a, b]
    below = np.zeros((len(rows), len(edges) + 2), np.int64)
    below[:, -1] = len(a)
    # NumPy sorts with vector instructions, several times faster than it can search for each score.
    below[:, 1:-1] = [np.sort(row).searchsorted(edges, "right") for row in rows]
    return np.diff(below)


def best_cut(counts: Ints, claim: Claim, final: float, level: Level, boldness: float = 1) -> Cut:
    """The most promising event in `histograms`, for `final` certifying trials."""
    below = np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0))).astype(float)
    trials = max(1.0, below[0, -1])
    low, high, caution = _runs(counts)
    hits = below[:2, high] - below[:2, low]
    caution = (caution + RARE_CAUTION / np.sqrt(hits.sum(axis=0) + 10)) / boldness
    if len(counts) == 3:
        # Runs on common random numbers mostly agree, and only those that differ add noise.
        split = below[0] + below[1] - 2 * below[2]
        apart = hits.sum(axis=0) - 2 * hits.prod(axis=0) / trials
        caution = caution * np.sqrt(np.minimum(1, (split[low] + split[high] + 3) / (apart + 3)))
    floor, cap = special.ndtri(level.splits()[0])
    often = _wilson(_wilson(hits / trials, trials, -caution), final, floor)
    rarely = _wilson(_wilson(hits / trials, trials, caution), final, -cap)
    promise = claim.loss(often, rarely[::-1])
    side, best = np.unravel_index(np.argmax(promise), promise.shape)
    return Cut(int(low[best]), int(high[best]), int(side), float(promise[side, best]))


def decisive_cut(counts: Ints, claim: Claim, final: float, level: Level) -> Cut:
    """For an audit that stops once it refutes: prefer a safer event, if that looks enough."""
    bold, safe = (best_cut(counts, claim, final, level, boldness) for boldness in (1, 0.5))
    chances = np.array(safe.hits(counts)) / max(1, counts[0].sum())
    expected = claim.loss(*_wilson(chances, final, np.array([-0.5, 0.5])))
    return replace(safe, promise=bold.promise) if expected > claim.size else bold


def exclusive_cut(counts: Ints, claim: Claim, final: float, level: Level) -> Cut | None:
    """For a score with a few values: an outcome that only one input has given, several times.

    It is not the luckiest of many candidates, so it needs little of `best_cut`'s caution.
    """
    lone = counts * (counts[::-1] == 0)
    side, place = map(int, np.unravel_index(lone.argmax(), lone.shape))
    if lone[side, place] < FEWEST_EXCLUSIVE:
        return None
    trials, (floor, cap) = counts[0].sum(), special.ndtri(level.splits()[0])
    chances = _wilson(np.array([lone[side, place] / trials, 0]), trials, np.array([-0.7, 0.7]))
    promise = claim.loss(*_wilson(chances, final, np.array([floor, -cap])))
    return Cut(place, place + 1, side, float(promise))


def _runs(counts: Ints) -> tuple[Ints, Ints, Floats]:
    """Every tail, every bin, and the runs between a few edges, with the caution each calls for."""
    bins = counts.shape[1]
    used = np.flatnonzero(counts[:2].any(axis=0))
    # An edge halfway across a stretch of empty bins keeps clear of both inputs' stragglers.
    edges = (used[:-1] + used[1:] + 1) // 2
    if not len(edges):
        return np.array([0]), np.array([bins]), np.array([INNER_CAUTION])
    coarse = edges[:: -(-len(edges) // INNER_EDGES)]
    first, second = np.triu_indices(len(coarse), 1)
    low = np.concatenate([edges, np.zeros_like(edges), edges[:-1], coarse[first]])
    high = np.concatenate([np.full_like(edges, bins), edges, edges[1:], coarse[second]])
    inner = INNER_CAUTION if len(edges) > 12 else TAIL_CAUTION
    return low, high, np.where(np.arange(len(low)) < 2 * len(edges), TAIL_CAUTION, inner)


def _wilson(chance: Floats, trials: float, errors: Floats | float) -> Floats:
    """Move a chance by so many standard errors. Quick and rough: it chooses, never certifies."""
    share = errors / trials
    reach = share * np.sqrt(np.maximum(0, trials * chance * (1 - chance)) + errors**2 / 4)
    return np.asarray((chance + errors * share / 2 + reach) / (1 + errors * share))
