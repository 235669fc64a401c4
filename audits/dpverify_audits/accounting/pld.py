"""Upper and lower bounds on composed noise, from its privacy-loss distribution.

Each release's loss is cut into bins of one width, and the bins are convolved. For the upper
bound a bin's mass is split between its edges so that both inputs keep their chances (Doroshenko
et al., "Connect the Dots", 2022). For the lower bound the bins are kept as they are, under both
inputs: that is post-processing. Either way the error is of second order in the width. Masses are
tilted by exp(tilt * loss) first, so that a tail far below the FFT's rounding keeps its digits.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Literal

import numpy as np
import scipy
from scipy import special

from dpverify_audits.arrays import Floats

_MOST_BINS = 200_000  # for one release
_NEGLIGIBLE = 1e-15  # tilted mass that is cut from either end
_SLACK = 1e-4  # the share of delta that is set aside for all that was cut or rounded


@dataclass(frozen=True)
class Release:
    """`count` unit draws, each moved by `shift` if the record is sampled, with chance `rate`.

    On the other input the sampled record moves it back by `other`. Discrete noise takes only
    multiples of `step`.
    """

    law: Literal["laplace", "gaussian"]
    shift: float
    count: int = 1
    rate: float = 1.0
    other: float = 0.0
    step: float = 0.0

    def times(self, count: int) -> "Release":
        return replace(self, count=count)

    def over(self, factor: float) -> "Release":
        """As it is if the noise is wider by this factor."""
        sizes = {name: getattr(self, name) / factor for name in ("shift", "other", "step")}
        return replace(self, **sizes)

    def loss_at(self, draws: Floats) -> Floats:
        def mixed(shift: float, at: Floats) -> Floats:
            loss = shift * (at - shift / 2)
            if self.law == "laplace":
                loss = np.clip(2 * at - shift, -shift, shift)
            return np.logaddexp(np.log1p(-self.rate), math.log(self.rate) + loss)

        with np.errstate(divide="ignore"):
            return mixed(self.shift, draws) - mixed(self.other, -draws)

    def limits(self, reach: float) -> Floats:
        """The least and the greatest loss, for Gaussian draws within `reach` deviations."""
        return self.loss_at(np.array([-self.other - reach, self.shift + reach]))

    def chances(self, edges: Floats) -> tuple[Floats, Floats]:
        """The chance of a loss between each two edges, with the record and without."""
        d, unsampled = self.shift, (np.exp(edges) - (1 - self.rate)) / self.rate
        loss = np.log(np.maximum(unsampled, 0))
        if self.law == "gaussian":
            cuts = loss / d + d / 2
        else:
            cuts = np.select([loss < -d, loss < d], [-np.inf, (loss + d) / 2], np.inf)
        if self.other:  # the loss has no inverse in closed form
            grid = np.linspace(-self.other - 50, d + 50, 2**16)
            above = np.maximum.accumulate(self.loss_at(grid)).searchsorted(edges, "right")
            low, high = grid[np.clip([above - 1, above], 0, len(grid) - 1)]
            for _ in range(24):
                cuts = (low + high) / 2
                low, high = np.where(self.loss_at(cuts) <= edges, [cuts, high], [low, cuts])
        without = (1 - self.rate) * self._masses(cuts)
        first, second = (self.rate * self._masses(cuts - each) for each in (d, -self.other))
        return without + first, without + second

    def _masses(self, cuts: Floats) -> Floats:
        if self.step:  # to half a step past the last value at or below each cut
            cuts = (np.floor(cuts / self.step + 1e-9) + 0.5) * self.step
        size = np.abs(cuts)
        tails = special.ndtr(-size) if self.law == "gaussian" else np.exp(-size) / 2
        if self.step and self.law == "laplace":
            tails /= math.cosh(self.step / 2)
        elif self.step > 1e-4:
            weights = np.exp(-((self.step * np.arange(40 / self.step + 2)) ** 2) / 2)
            beyond = np.cumsum(weights[::-1])[::-1] / (2 * weights.sum() - 1)
            tails = beyond[np.minimum(size / self.step + 1, len(beyond) - 1).astype(int)]
        straddles = (cuts[:-1] < 0) & (cuts[1:] >= 0)
        return np.where(straddles, 1 - tails[:-1] - tails[1:], np.abs(np.diff(tails)))


@dataclass(frozen=True)
class _Bins:
    """Row 0: the chance on one input. Row 1: that on the other, times exp(loss).

    Both are stored times exp(tilt * loss - scale), and are off by at most `error` in all.
    """

    losses: Floats
    masses: Floats
    scale: float = 0.0
    error: float = 0.0

    def tilted(self, tilt: float) -> "_Bins":
        logs = np.log(self.masses) + tilt * self.losses
        scale = _log_total(logs[0])
        return _Bins(self.losses, np.exp(logs - scale), scale, _NEGLIGIBLE)

    def compose(self, other: "_Bins", width: float) -> "_Bins":
        size = len(self.losses) + len(other.losses) - 1
        padded = scipy.fft.next_fast_len(size, real=True)
        spectrum = scipy.fft.rfft(self.masses, padded) * scipy.fft.rfft(other.masses, padded)
        masses = scipy.fft.irfft(spectrum, padded)[:, :size]
        first = int((masses[0].cumsum() > _NEGLIGIBLE).argmax())
        last = size - int((masses[0, ::-1].cumsum() > _NEGLIGIBLE).argmax())
        losses = self.losses[0] + other.losses[0] + width * np.arange(first, last)
        error = self.error + other.error + 10 * _NEGLIGIBLE
        return _Bins(losses, masses[:, first:last].clip(0), self.scale + other.scale, error)

    def power(self, count: int, width: float) -> "_Bins":
        if count == 1:
            return self
        even = self.compose(self, width).power(count // 2, width)
        return even.compose(self, width) if count % 2 else even

    def tails(self, tilt: float, upper: bool) -> Floats:
        """The logarithm of each input's chance of a loss in this bin or above."""
        exponents = self.scale - np.outer([tilt, tilt + 1], self.losses)
        tails = np.logaddexp.accumulate((np.log(self.masses) + exponents)[:, ::-1], axis=1)[:, ::-1]
        if not upper:
            tails[1] = np.logaddexp(tails[1], exponents[1] + math.log(self.error))
        return tails


def _log_total(logs: Floats) -> float:
    most = float(logs.max())
    return most + math.log(np.exp(logs - most).sum())


def _discretise(release: Release, width: float, reach: float, upper: bool, swap: bool) -> _Bins:
    low, high = release.limits(reach) / width
    edges = width * np.arange(math.floor(low) - 1, math.ceil(high) + 2)
    first, second = release.chances(edges)
    if swap:
        edges, first, second = -edges[::-1], second[::-1], first[::-1]
    if not upper:
        middles = edges[:-1] + width / 2
        return _Bins(middles, np.array([first, second * np.exp(middles)]))
    above = np.clip((first - second * np.exp(edges[:-1])) / -math.expm1(-width), 0, first)
    masses = np.append(first - above, 0) + np.append(0, above)
    return _Bins(edges, np.array([masses, masses]))


def _compositions(
    releases: Sequence[Release], delta: float, upper: bool, tilting: bool
) -> Iterator[tuple[_Bins, float]]:
    """The composed bins and their tilt: for a record added, and if it differs for one removed."""
    counts = [each.count for each in releases]
    reach = 4 + math.sqrt(2 * (math.log(sum(counts)) - math.log(delta)))
    spread = math.sqrt(
        sum(each.count * (each.rate * (each.shift + each.other)) ** 2 for each in releases)
    )
    # Sampling gives a loss a tail far longer than its spread, and so many more bins.
    is_sampled = all(each.rate < 1 and each.law == "gaussian" for each in releases)
    width = spread / max(
        400 if is_sampled else 2000, 100 * math.sqrt(sum(counts)) / (1 + is_sampled)
    )
    width = max(width, *(float(np.ptp(each.limits(reach))) / _MOST_BINS for each in releases))
    # The greatest Laplace loss has a mass of its own, which an edge at that loss keeps whole.
    atom = max((each.shift for each in releases if each.law == "laplace"), default=0.0)
    width = atom / math.ceil(atom / width) if atom > width else width
    for swap in (False, True)[: 1 + any(each.rate < 1 for each in releases)]:
        parts = [_discretise(each, width, reach, upper, swap) for each in releases]
        tilt = _best_tilt(parts, counts, delta) if tilting else 0.0
        powers = (part.tilted(tilt).power(n, width) for part, n in zip(parts, counts, strict=True))
        yield reduce(lambda first, second: first.compose(second, width), powers), tilt


def _best_tilt(parts: list[_Bins], counts: list[int], delta: float) -> float:
    """The tilt with the least Chernoff bound on epsilon, which centres the mass near epsilon."""
    terms = [
        (np.log(part.masses[0]), part.losses, n) for part, n in zip(parts, counts, strict=True)
    ]

    def bound(logarithm: float) -> float:
        tilt = math.exp(logarithm)
        moment = sum(n * _log_total(logs + tilt * losses) for logs, losses, n in terms)
        return (moment - math.log(delta) - math.log1p(tilt)) / tilt - math.log1p(1 / tilt)

    limits = (-7, -math.log(parts[0].losses[1] - parts[0].losses[0]))
    return math.exp(scipy.optimize.minimize_scalar(bound, bounds=limits, options={"xatol": 0.1}).x)


def epsilon_bound(releases: Sequence[Release], delta: float, upper: bool) -> float:
    """A bound on the least epsilon that these releases meet together at this delta."""
    return _epsilon_bound(tuple(releases), delta, upper)


@lru_cache(maxsize=256)
@np.errstate(all="ignore")
def _epsilon_bound(releases: tuple[Release, ...], delta: float, upper: bool) -> float:
    found = 0.0
    for bins, tilt in _compositions(releases, delta, upper, tilting=True):
        first, second = bins.tails(tilt, upper)
        allowed = math.log(delta) + math.log1p(-_SLACK if upper else _SLACK)
        epsilons = first + np.log(-np.expm1(np.minimum(0, allowed - first))) - second
        # Below this loss, undoing the tilt would magnify the error past the slack.
        floor = (bins.scale + math.log(2 * bins.error / _SLACK) - math.log(delta)) / tilt
        if upper:
            found = max(found, floor, np.nanmax(np.minimum(epsilons, bins.losses)))
        else:
            found = max(found, np.nanmax(epsilons[bins.losses >= floor], initial=0.0))
    return float(found)


@np.errstate(all="ignore")
def delta_bounds(releases: Sequence[Release], epsilons: Floats, upper: bool) -> Floats:
    """A bound on delta at each epsilon, good to about 1e-12."""
    found = np.zeros(len(epsilons))
    for bins, _ in _compositions(releases, _NEGLIGIBLE, upper, tilting=False):
        first, second = bins.tails(0.0, upper)
        deltas = [(np.exp(first) - np.exp(each + second)).max(initial=0.0) for each in epsilons]
        found = np.maximum(found, np.array(deltas) + (bins.error if upper else -bins.error))
    return found
