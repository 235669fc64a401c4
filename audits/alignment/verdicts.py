"""Judge an alignment against a claim, and diagnose the worst pair."""

import bisect
import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import optimize

from dpverify.audits.alignment.accounting import Bill
from dpverify.audits.alignment.excuses import find_excuse
from dpverify.audits.alignment.search import Alignment
from dpverify.audits.alignment.subject import NoVerdict
from dpverify.audits.arrays import Floats, Ints
from dpverify.audits.claims import ApproxDP, Claim, PureDP, claimed
from dpverify.audits.findings import AlignmentFinding

TOLERANCE = 1e-4  # noise this much too thin passes, as when a scale is typed to five digits
_UNSURE = 0.02  # a cost that may lie this far above the claim is not called covered


@dataclass(frozen=True)
class Verdict:
    """The price of one alignment."""

    status: Literal["covered", "exceeded", "information"]
    price: float
    alignment: Alignment
    charges: Floats
    caveat: str | None = None


def judge(alignment: Alignment, claim: Claim) -> Verdict:
    attempt, solution = alignment.attempt, alignment.solution
    subject, noise = attempt.subject, attempt.subject.noise
    allowed = claimed(claim)[1] + 1e-12
    shifts = [solution.shift, *alignment.adaptive]
    options = [_without_dust(noise.charges(shift)) for shift in shifts]
    power = 2 if noise.gaussian.any() else 1
    options_by_size = sorted(options, key=lambda option: float((option**power).sum()))
    charges = options_by_size[-1]
    bill = Bill.of(noise, charges)
    if not charges.any() and attempt.in_noise_scales(attempt.errors).max() > TOLERANCE:
        raise NoVerdict("the outputs are rounded too coarsely to show what the pair costs")
    price = _quick_price(bill, claim)

    def inform(caveat: str) -> Verdict:
        return Verdict("information", price, alignment, charges, caveat)

    if caveat := subject.other_randomness(thorough=False):
        return inform(caveat)
    if alignment.adaptive and not subject.built_in:
        return inform("the shift varies with the noise, and this is the largest of a few tapes")
    if price <= allowed or _quick_price(bill.over(1 + TOLERANCE), claim) <= allowed:
        if solution.doubt @ charges > _UNSURE * charges.sum():
            high = Bill.of(noise, charges * (1 + solution.doubt))
            if high.price(claim) > allowed:
                return inform("the outputs are rounded too coarsely for a verdict")
        return Verdict("covered", price, alignment, charges)
    pure = isinstance(claim, PureDP)
    if not pure and len(bill.distances) and not (bill.laplace and solution.determined):
        return inform("the outputs do not determine the draws, so the cost overstates the loss")
    if not pure and not solution.least:
        return inform("Laplace and Gaussian draws share an output, so the cost overstates the loss")
    # Where the shift varies, a pure claim fails if it fails at the zero tape, or at any tape that
    # shifts a single draw. Other claims average over tapes, so they must fail at every one tried.
    at_worst = charges if np.count_nonzero(charges) == 1 else options[0]
    sure = (at_worst if pure else options_by_size[0]) * (1 - solution.doubt)
    low = Bill.of(noise, sure).over(1 + TOLERANCE + 4 * attempt.slopes.gauge.precision)
    if low.price(claim, upper=False) <= allowed:
        if price <= allowed * (1 + _UNSURE) and not alignment.adaptive:
            return Verdict("covered", price, alignment, charges, "to within rounding")
        return inform("the least cost is not known finely enough for a verdict")
    if caveat := find_excuse(alignment, allowed if price == math.inf and low.mu else None):
        return inform(caveat)
    return Verdict("exceeded", price, alignment, charges)


def _without_dust(charges: Floats) -> Floats:
    return np.where(charges > 1e-9 * charges.max(), charges, 0)


def _quick_price(bill: Bill, claim: Claim) -> float:
    """The price; or the pure cost, if that already meets a claim with delta."""
    total = float(bill.distances.sum())
    if isinstance(claim, ApproxDP) and bill.mu == 0 and total <= claim.epsilon * (1 + TOLERANCE):
        return total
    return bill.price(claim)


def diagnose(verdict: Verdict, claim: Claim) -> AlignmentFinding:
    """Say what the pair costs, who pays, from when it is too much, and what would mend it."""
    subject, charges = verdict.alignment.attempt.subject, verdict.charges
    bill = Bill.of(subject.noise, charges)
    unit, allowed = claimed(claim)
    payers = _payers(verdict, claim)
    by_round, first_round = _by_round(verdict, claim)
    growth = _growth(bill, claim) if verdict.status == "exceeded" else None
    costs = f"the pair costs {unit} = {verdict.price:.6g}"
    if verdict.status == "covered":
        reason = f"{costs}, which the claim covers {verdict.caveat or ''}".rstrip()
    elif verdict.status == "information":
        reason = f"{costs}, but that is no verdict: {verdict.caveat}"
    elif isinstance(claim, PureDP) and bill.mu > 0:
        reason = (
            f"only Gaussian noise (from {next(iter(payers))}) covers the pair, and that meets no "
            f"pure claim; it costs mu = {bill.mu:.6g}, so claim a delta"
        )
    else:
        reason = f"{costs}, above the claimed {allowed:g}"
        reason += f" from round {first_round}" if first_round else ""
        if growth is not None:
            reason += f"; the noise from {', '.join(list(payers)[:3])} must grow by a factor of "
            reason += f"{growth:.6g}"
    pure_cost = float(bill.distances.sum()) if bill.mu == 0 else None
    return AlignmentFinding(
        verdict.status,
        reason,
        epsilon=verdict.price if unit == "epsilon" else pure_cost,
        mu=bill.mu if subject.noise.gaussian.any() and not len(bill.distances) else None,
        growth=growth,
        first_round=first_round,
        cost_by_round=by_round,
        payers=payers,
    )


def _growth(bill: Bill, claim: Claim) -> float | None:
    allowed = claimed(claim)[1]
    if allowed == 0 or bill.price(claim) == math.inf:
        return None
    if isinstance(claim, PureDP):
        return bill.price(claim) / allowed
    high = 2.0
    while bill.over(high).price(claim) > allowed:
        high *= high

    def excess(log_factor: float) -> float:
        return bill.over(math.exp(log_factor)).price(claim) - allowed

    return math.exp(optimize.brentq(excess, 0, math.log(high), xtol=1e-6))


def _payers(verdict: Verdict, claim: Claim) -> dict[str, float]:
    subject, charges = verdict.alignment.attempt.subject, verdict.charges
    gaussian = subject.noise.gaussian
    if isinstance(claim, PureDP) and charges[gaussian].any():
        charges = charges * gaussian
    weights = charges**2 if charges[gaussian].any() else charges
    shares: Counter[str] = Counter()
    for cell, share in zip(
        np.flatnonzero(weights), weights[weights > 0] / weights.sum(), strict=True
    ):
        shares[subject.source(int(cell))] += share
    return {source: float(share) for source, share in shares.most_common() if share > 1e-6}


def _by_round(verdict: Verdict, claim: Claim) -> tuple[tuple[float, ...], int | None]:
    attempt, charges = verdict.alignment.attempt, verdict.charges
    subject = attempt.subject
    if subject.output_rounds is None:
        return (), None
    rounds: Ints = (
        subject.output_rounds[attempt.jacobian.first_outputs()]
        if subject.cell_rounds is None
        else subject.cell_rounds
    )

    def price_until(last: int) -> float:
        return _quick_price(Bill.of(subject.noise, charges * (rounds <= last)), claim)

    paying = np.unique(rounds[charges > 0])
    first_round = None
    if verdict.status == "exceeded":
        limit = claimed(claim)[1] * (1 + TOLERANCE)
        index = bisect.bisect(paying[:-1].tolist(), limit, key=price_until)
        first_round = int(paying[index]) + 1
    if len(paying) > 16 and Bill.of(subject.noise, charges).is_numerical(claim):
        return (), first_round
    prices = np.zeros(max(subject.output_rounds.max(), rounds.max()) + 1)
    prices[paying] = [price_until(last) for last in paying]
    return tuple(np.maximum.accumulate(prices).tolist()), first_round
