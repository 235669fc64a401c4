"""Judge an alignment against a claim, and diagnose the worst pair."""

import bisect
import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

from dpverify_audits.accounting.shifts import Shift
from dpverify_audits.alignment.aligner import Aligned
from dpverify_audits.alignment.caveats import why_overstated
from dpverify_audits.alignment.taped import NoVerdict
from dpverify_audits.arrays import Floats, Ints
from dpverify_audits.claims import Claim
from dpverify_audits.findings import AlignmentFinding

TOLERANCE = 1e-4  # noise this much too thin passes, as when a scale is typed to five digits
_UNSURE = 0.02  # a cost that may lie this far above the claim is not called covered


@dataclass(frozen=True)
class Judgement:
    """The price of one alignment."""

    status: Literal["covered", "exceeded", "information"]
    price: float
    alignment: Aligned
    distances: Floats
    caveat: str | None = None


def judge(alignment: Aligned, claim: Claim, thinning: float = 1.0) -> Judgement:
    """Price the alignment, as it would be if all noise were divided by `thinning`."""
    attempt, solution = alignment.attempt, alignment.solution
    taped, noise = attempt.taped, attempt.taped.noise
    allowed = claim.size + 1e-12
    shifts = [solution.shift, *alignment.adaptive]
    options = [_without_dust(noise.distances(thinning * shift)) for shift in shifts]
    power = 2 if noise.gaussian.any() else 1
    options_by_size = sorted(options, key=lambda option: float((option**power).sum()))
    distances = options_by_size[-1]
    shift = noise.shift(distances)
    if not distances.any() and attempt.in_noise_scales(attempt.errors).max() > TOLERANCE:
        raise NoVerdict("the outputs are rounded too coarsely to show what the pair costs")
    price = claim.quick_cost(shift, TOLERANCE)

    def inform(caveat: str) -> Judgement:
        return Judgement("information", price, alignment, distances, caveat)

    if caveat := taped.other_randomness(runs=0):
        return inform(caveat)
    if alignment.adaptive and not taped.affine:
        return inform("the shift varies with the noise, and this is the largest of a few tapes")
    if price <= allowed or claim.quick_cost(shift.over(1 + TOLERANCE), TOLERANCE) <= allowed:
        if solution.doubt @ distances > _UNSURE * distances.sum():
            high = noise.shift(distances * (1 + solution.doubt))
            if claim.cost(high) > allowed:
                return inform("the outputs are rounded too coarsely for a verdict")
        return Judgement("covered", price, alignment, distances)
    pure = claim.pointwise
    if not pure and len(shift.distances) and not (shift.laplace and solution.determined):
        return inform("the outputs do not determine the draws, so the cost overstates the loss")
    if not pure and not solution.least:
        return inform("Laplace and Gaussian draws share an output, so the cost overstates the loss")
    # Where the shift varies, a pure claim fails if it fails at the zero tape, or at any tape that
    # shifts a single draw. Other claims average over tapes, so they must fail at every one tried.
    at_worst = distances if np.count_nonzero(distances) == 1 else options[0]
    sure = (at_worst if pure else options_by_size[0]) * (1 - solution.doubt)
    low = noise.shift(sure).over(1 + TOLERANCE + 4 * attempt.slopes.gauge.precision)
    if claim.cost(low, upper=False) <= allowed:
        if price <= allowed * (1 + _UNSURE) and not alignment.adaptive:
            return Judgement("covered", price, alignment, distances, "to within rounding")
        return inform("the least cost is not known finely enough for a verdict")
    if caveat := why_overstated(alignment, claim, low, thinning):
        return inform(caveat)
    return Judgement("exceeded", price, alignment, distances)


def thinning_caught(verdict: Judgement, claim: Claim) -> float | None:
    """The least factor by which the noise must shrink for this pair to refute the claim."""
    attempt = verdict.alignment.attempt
    shift = attempt.taped.noise.shift(verdict.distances)
    if not (verdict.distances.any() and claim.size) or attempt.taped.unaccounted():
        return None
    slack = max(1.0, 1 / excess(shift, claim))
    for margin in (2 * TOLERANCE, 20 * TOLERANCE, 2 * _UNSURE):  # rounded outputs need more
        if judge(verdict.alignment, claim, slack * (1 + margin)).status == "exceeded":
            return slack * (1 + margin)
    return None


def _without_dust(distances: Floats) -> Floats:
    return np.where(distances > 1e-9 * distances.max(), distances, 0)


def diagnose(verdict: Judgement, claim: Claim) -> AlignmentFinding:
    """Say what the pair costs, who pays, from when it is too much, and what would mend it."""
    taped, distances = verdict.alignment.attempt.taped, verdict.distances
    shift = taped.noise.shift(distances)
    unit, allowed = claim.unit, claim.size
    payers = _shares_by_line(verdict, claim)
    by_round, first_round = _by_round(verdict, claim)
    can_grow = verdict.status == "exceeded" and allowed and claim.cost(shift) < math.inf
    growth = excess(shift, claim) if can_grow else None
    price = f"{unit} = {verdict.price:.6g}"
    costs, is_priced = (
        f"the pair costs {price}",
        verdict.status != "information" or verdict.price > 0,
    )
    if verdict.status == "covered":
        reason = f"{costs}, which the claim covers {verdict.caveat or ''}".rstrip()
    elif verdict.status == "information":
        reason = f"{verdict.caveat}" + f"; the draws that were aligned cost {price}" * is_priced
    elif claim.pointwise and shift.mu > 0:
        reason = (
            f"only Gaussian noise (from {next(iter(payers))}) covers the pair, and that meets no "
            f"pure claim; it costs mu = {shift.mu:.6g}, so claim a delta"
        )
    else:
        reason = f"{costs}, above the claimed {allowed:g}"
        reason += f" from round {first_round}" if first_round else ""
        if growth is not None:
            reason += f"; the noise from {', '.join(list(payers)[:3])} must grow by a factor of "
            reason += f"{growth:.6g}"
    pure_cost = shift.total if shift.mu == 0 else None
    return AlignmentFinding(
        verdict.status,
        reason,
        epsilon=(verdict.price if unit == "epsilon" else pure_cost) if is_priced else None,
        mu=shift.mu if taped.noise.gaussian.any() and not len(shift.distances) else None,
        growth=growth,
        first_round=first_round,
        cost_by_round=by_round,
        payers=payers,
        cost=None if verdict.status == "information" else min(verdict.price, claim.cost(shift)),
    )


def excess(shift: Shift, claim: Claim, upper: bool = True) -> float:
    """The factor by which the noise must grow to cost just what is claimed; it may be below 1."""
    if claim.pointwise and not shift.parts:
        return claim.cost(shift) / claim.size

    def gap(log_factor: float) -> float:
        return claim.cost(shift.over(math.exp(log_factor)), upper) - claim.size

    far = step = 0.5 if gap(0) > 0 else -0.5
    while (gap(far) > 0) == (step > 0):
        far *= 2
    return math.exp(scipy.optimize.brentq(gap, 0, far, xtol=1e-5))


def _shares_by_line(verdict: Judgement, claim: Claim) -> dict[str, float]:
    taped, distances = verdict.alignment.attempt.taped, verdict.distances
    gaussian = taped.noise.gaussian
    if claim.pointwise and distances[gaussian].any():
        distances = distances * gaussian
    weights = distances**2 if distances[gaussian].any() else distances
    shares: Counter[str] = Counter()
    for cell, share in zip(
        np.flatnonzero(weights), weights[weights > 0] / weights.sum(), strict=True
    ):
        shares[taped.source(int(cell))] += share
    return {source: float(share) for source, share in shares.most_common() if share > 1e-6}


def _by_round(verdict: Judgement, claim: Claim) -> tuple[tuple[float, ...], int | None]:
    attempt, distances = verdict.alignment.attempt, verdict.distances
    taped = attempt.taped
    if taped.output_rounds is None:
        return (), None
    rounds: Ints = (
        taped.output_rounds[attempt.jacobian.first_outputs()]
        if taped.cell_rounds is None
        else taped.cell_rounds
    )

    def price_until(last: int) -> float:
        return claim.quick_cost(taped.noise.shift(distances * (rounds <= last)), TOLERANCE)

    paying = np.unique(rounds[distances > 0])
    first_round = None
    if verdict.status == "exceeded":
        limit = claim.size * (1 + TOLERANCE)
        index = bisect.bisect(paying[:-1].tolist(), limit, key=price_until)
        first_round = int(paying[index]) + 1
    if len(paying) > 16 and taped.noise.shift(distances).is_composition and claim.numerical:
        return (), first_round
    prices = np.zeros(max(taped.output_rounds.max(), rounds.max()) + 1)
    prices[paying] = [price_until(last) for last in paying]
    return tuple(np.maximum.accumulate(prices).tolist()), first_round
