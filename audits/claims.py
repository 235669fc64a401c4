"""Privacy claims as small values, and the exact conversions between them."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, TypeAlias

from scipy import optimize, special

from dpverify.audits.errors import InputError


def _require_size(name: str, value: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= value < math.inf:
        raise InputError(f"{name} must be a finite number of 0 or more, such as 1; got {value!r}")


@dataclass(frozen=True)
class PureDP:
    """P[M(A) in S] <= exp(epsilon) P[M(B) in S], for all neighbours and events."""

    epsilon: float

    def __post_init__(self) -> None:
        _require_size("epsilon", self.epsilon)

    @property
    def delta(self) -> float:
        return 0.0

    def __str__(self) -> str:
        return f"epsilon = {self.epsilon:g}"


@dataclass(frozen=True)
class ApproxDP:
    """P[M(A) in S] <= exp(epsilon) P[M(B) in S] + delta."""

    epsilon: float
    delta: float

    def __post_init__(self) -> None:
        _require_size("epsilon", self.epsilon)
        if not isinstance(self.delta, Real) or not 0 < self.delta < 1:
            raise InputError(f"delta must lie between 0 and 1, such as 1e-6; got {self.delta!r}")

    def __str__(self) -> str:
        return f"epsilon = {self.epsilon:g}, delta = {self.delta:g}"


@dataclass(frozen=True)
class GaussianDP:
    """Neighbours are no easier to tell apart than N(0, 1) from N(mu, 1)."""

    mu: float

    def __post_init__(self) -> None:
        _require_size("mu", self.mu)

    def __str__(self) -> str:
        return f"Gaussian DP, mu = {self.mu:g}"


@dataclass(frozen=True)
class ZCDP:
    """The Renyi divergence of every order alpha > 1 is at most rho * alpha."""

    rho: float

    def __post_init__(self) -> None:
        _require_size("rho", self.rho)

    def __str__(self) -> str:
        return f"zCDP, rho = {self.rho:g}"


Claim: TypeAlias = PureDP | ApproxDP | GaussianDP | ZCDP


def make_claim(
    epsilon: float | None = None,
    delta: float = 0.0,
    mu: float | None = None,
    rho: float | None = None,
) -> Claim:
    """Build the claim that these keywords state. It also reads back `claim_to_json`."""
    if sum(value is not None for value in (epsilon, mu, rho)) != 1:
        raise InputError("state one claim: epsilon (with delta, if it has one), mu or rho")
    if epsilon is not None:
        return ApproxDP(epsilon, delta) if delta != 0 else PureDP(epsilon)
    if delta != 0:
        raise InputError("delta goes with epsilon; leave it out of a claim in mu or rho")
    if mu is not None:
        return GaussianDP(mu)
    assert rho is not None
    return ZCDP(rho)


def claimed(claim: Claim) -> tuple[str, float]:
    """The claim's own unit, and its size in that unit."""
    if isinstance(claim, GaussianDP):
        return "mu", claim.mu
    if isinstance(claim, ZCDP):
        return "rho", claim.rho
    return "epsilon", claim.epsilon


def claim_to_json(claim: Claim) -> dict[str, Any]:
    """Return the keywords of `make_claim` that rebuild this claim."""
    return asdict(claim)


def gaussian_delta(mu: float, epsilon: float) -> float:
    """The least delta for which mu-Gaussian DP gives (epsilon, delta) (Balle and Wang, 2018)."""
    if mu == 0:
        return 0.0
    first = special.log_ndtr(mu / 2 - epsilon / mu)
    second = epsilon + special.log_ndtr(-mu / 2 - epsilon / mu)
    return float(-math.exp(first) * math.expm1(min(0.0, second - first)))


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The least epsilon for which mu-Gaussian DP gives (epsilon, delta)."""
    if mu == math.inf or (delta == 0 and mu > 0):
        return math.inf
    if gaussian_delta(mu, 0.0) <= delta:
        return 0.0
    high = mu * (mu / 2 - special.ndtri(delta)) + 1
    return float(optimize.brentq(lambda e: gaussian_delta(mu, e) - delta, 0, high, xtol=1e-14))


def gaussian_mu(epsilon: float, delta: float) -> float:
    """The largest mu for which mu-Gaussian DP gives (epsilon, delta)."""
    if delta == 0:
        return 0.0
    high = 1.0
    while gaussian_delta(high, epsilon) < delta:
        high *= 2
    return float(optimize.brentq(lambda m: gaussian_delta(m, epsilon) - delta, 0, high, xtol=1e-15))
