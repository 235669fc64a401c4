"""A user's own decision set and regulariser, for the general learner `ftrl`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dpverify import checks
from dpverify.audits.arrays import Floats
from dpverify.audits.errors import InputError
from dpverify.learning.losssets import as_numbers

_FAR = 1e9  # beside a linear term this large, the regulariser no longer counts
_SLACK = 1e-5  # by which the solver's play may break a constraint


@dataclass(frozen=True, kw_only=True, eq=False)
class Geometry:
    """A convex decision set X, a regulariser R on it, and the set that losses lie in.

    Give `argmin(v)`, the x in X that minimises <x, v> + R(x). Or give `regulariser`, with X as
    `bounds` and `constraints` in the forms that `scipy.optimize.minimize` takes.

    Losses lie in the `loss_norm` ball of diameter `loss_diameter` around zero, and privacy rests
    on that alone. The regret bound also needs R to be 1-strongly convex in the dual norm and to
    vary by at most `spread` on X, and X to lie in the Euclidean ball of `radius`.
    """

    spread: float
    radius: float
    loss_diameter: float
    loss_norm: float = 2.0
    argmin: Callable[[Floats], Any] | None = None
    regulariser: Callable[[Floats], float] | None = None
    bounds: Any = None
    constraints: Any = ()

    def __post_init__(self) -> None:
        for name in ("spread", "radius", "loss_diameter"):
            checks.positive(name, getattr(self, name))
        if checks.positive("loss_norm", self.loss_norm, infinite=True) < 1:
            raise InputError(f"loss_norm must be 1 or more; got {self.loss_norm}")
        given = [each for each in (self.argmin, self.regulariser) if each is not None]
        if len(given) != 1 or not callable(given[0]):
            raise InputError("a Geometry takes one function: either argmin or regulariser")
        if not isinstance(self.constraints, list | tuple):  # SciPy takes a lone one too
            object.__setattr__(self, "constraints", (self.constraints,))
        if self.argmin is not None:
            checks.unused("argmin", bounds=self.bounds, constraints=self.constraints or None)


def _shortfall(constraint: Any, x: Floats) -> float:
    """By how much x breaks a constraint in any of SciPy's three forms."""
    if isinstance(constraint, dict):
        value = np.asarray(constraint["fun"](x, *constraint.get("args", ())))
        return float(np.max(np.abs(value) if constraint["type"].lower() == "eq" else -value))
    value = constraint.A @ x if hasattr(constraint, "A") else np.asarray(constraint.fun(x))
    return float(np.max(np.maximum(constraint.lb - value, value - constraint.ub)))


def leader(geometry: Geometry, v: Floats) -> Floats:
    """The x that minimises <x, v> + R(x)."""
    if geometry.argmin is not None:
        play = as_numbers("what argmin returns", geometry.argmin(v.copy()), 1)
        if play.shape != v.shape or not np.isfinite(play).all():
            raise InputError(f"argmin must return {v.size} finite numbers; it returned {play!r}")
        return play
    from scipy.optimize import minimize

    regulariser, size = geometry.regulariser, max(1.0, float(np.abs(v).max()))
    assert regulariser is not None
    advice = f"check the regulariser and the set in {v.size} dimensions, or give argmin"
    try:
        found = minimize(
            lambda x: (x @ v + regulariser(x)) / size,
            np.zeros(v.size),
            method="SLSQP",
            bounds=geometry.bounds,
            constraints=geometry.constraints,
            options={"ftol": 1e-11, "maxiter": 500},
        )
    except ValueError as error:
        raise InputError(f"no play was found ({error}); {advice}") from error
    # Status 8: no step improves on the point, at this precision.
    if found.status not in (0, 8) or not np.isfinite(found.fun):
        raise InputError(f"no play was found ({found.message}); {advice}")
    if any(_shortfall(constraint, found.x) > _SLACK for constraint in geometry.constraints):
        raise InputError(f"no play was found that meets the constraints; {advice}")
    return np.asarray(found.x)


def least_loss(geometry: Geometry, totals: Floats) -> Floats:
    """The best fixed decision's loss, for each row of totals."""
    return np.array([v @ leader(geometry, v * _FAR / (np.abs(v).max() or 1.0)) for v in totals])
