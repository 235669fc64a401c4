"""The paper's bandit reduction, around any bandit learner."""

import copy
from numbers import Integral
from typing import Any, NoReturn

import numpy as np

from dpverify import checks
from dpverify.audits.errors import InputError
from dpverify.learning.bandits import FORMS, batch_size
from dpverify.learning.losssets import ROUNDING, as_interval, as_numbers


class PrivateBandit:
    """Plays what the inner learner plays, and tells it only a noisy loss."""

    def __init__(
        self, inner: Any, scale: float, limits: tuple[float, float], diameter: float | None,
        hold: int, rng: Any,
    ) -> None:  # fmt: skip
        self._inner, self._scale, self._limits, self._diameter = inner, scale, limits, diameter
        self._hold, self._rng = hold, rng
        self._play: Any = None
        self._asked, self._held, self._total = False, 0, 0.0

    def predict(self) -> Any:
        if self._play is None:
            self._play = copy.copy(self._inner.predict())
        self._asked = True
        return copy.copy(self._play)

    def update(self, loss: Any) -> None:
        """Finish the round with the loss suffered. A refused call changes nothing."""
        if not self._asked:
            raise InputError("this round has no play yet; call predict before update")
        value, (low, high) = float(as_numbers("the loss suffered", loss, 0)), self._limits
        direction = np.ones(1)
        if self._diameter is not None:
            if not isinstance(self._play, Integral):  # an arm's number stands for a one-hot play
                direction = as_numbers("with vector noise, the play", self._play, 1)
            if not np.isfinite(direction).all():
                raise InputError(f"the inner learner played {direction}; plays must be finite")
            reach = self._diameter * float(np.abs(direction).max())
            if high - low > reach:  # a small play gets little noise, and can suffer only little
                low, high = max(low, -reach / 2), min(high, reach / 2)
        if not low - ROUNDING <= value <= high + ROUNDING:
            raise InputError(
                f"the loss suffered, {value:g}, is outside [{low:g}, {high:g}]; "
                "clip it, or state a wider range"
            )
        value = min(max(value, low), high)  # the noise covers the range, not the allowance
        self._asked, self._held, self._total = False, self._held + 1, self._total + value
        if self._held == self._hold:
            noise = self._rng.laplace(0.0, self._scale, direction.size) @ direction
            mean = float(self._total + noise) / self._hold
            self._play, self._held, self._total = None, 0, 0.0
            self._inner.update(mean)

    def __reduce__(self) -> NoReturn:
        raise InputError("a learner cannot be copied or stored: two copies would share their noise")


def private_bandit(
    inner: Any,
    *,
    epsilon: float,
    loss_range: tuple[float, float] = (0.0, 1.0),
    noise: str = "scalar",
    loss_diameter: float | None = None,
    batch: int | str | None = None,
    rng: Any = None,
) -> PrivateBandit:
    """Wrap an object with `predict` and `update(loss)`. It must cope with unbounded losses.

    `loss_range` bounds the loss suffered. Scalar noise adds one Laplace draw. Vector noise adds
    <Z, play>, and needs `loss_diameter`, the l1 diameter of the loss vectors. `batch` holds each
    play for that many rounds and forwards their mean. `rng` defaults to the system's entropy.
    """
    if not all(callable(getattr(inner, name, None)) for name in ("predict", "update")):
        raise InputError("the inner learner needs the methods predict and update")
    epsilon = checks.positive("epsilon", epsilon, infinite=True)
    limits = as_interval("loss_range", loss_range)
    if checks.one_of("bandit noise", noise, FORMS) == "vector":
        loss_diameter = checks.positive("loss_diameter, which vector noise needs,", loss_diameter)
    else:
        checks.unused("scalar noise", loss_diameter=loss_diameter)
    scale = (loss_diameter or limits[1] - limits[0]) / epsilon
    try:
        generator = rng if hasattr(rng, "laplace") else np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(f"rng must be a NumPy Generator or a seed; got {rng!r}") from None
    return PrivateBandit(inner, scale, limits, loss_diameter, batch_size(batch, epsilon), generator)
