"""Private running sums: the aggregators on their own."""

from typing import Any

import numpy as np

from dpverify import checks
from dpverify.audits.arrays import Floats
from dpverify.audits.errors import InputError
from dpverify.learning.assembly import make_spec
from dpverify.learning.catalogue import RUNNING_SUM
from dpverify.learning.losssets import as_interval, as_numbers
from dpverify.streaming import Learner


class RunningSum:
    """Call `add` once a round. A refused call changes nothing."""

    def __init__(
        self, sums: Learner, rounds: int, dim: int | None, low: float, high: float
    ) -> None:
        self._sums, self._rounds, self._low, self._high = sums, rounds, low, high
        self._shape = () if dim is None else (dim,)
        sums.predict()  # the empty sum, which is zero

    def add(self, value: Any) -> Floats | float:
        """Add this round's value, and return the noisy sum of all values so far."""
        done = self._sums.round
        if done == self._rounds:
            raise InputError(f"all {done:,} rounds are summed; ask for more rounds at the start")
        values = as_numbers("the value", value, len(self._shape))
        if values.shape != self._shape:
            raise InputError(f"the value must have shape {self._shape}; got {values.shape}")
        if not self._low <= values.min() <= values.max() <= self._high:
            raise InputError(
                f"round {done + 1}: the value {value} is outside [{self._low:g}, {self._high:g}]; "
                "clip it, or give wider bounds"
            )
        width = self._high - self._low
        self._sums.update(np.atleast_1d((values - self._low) / width))
        total = self._low * (done + 1) + width * self._sums.predict()
        return total if self._shape else float(total[0])


def running_sum(
    *,
    rounds: int,
    epsilon: float,
    delta: float = 0.0,
    dim: int | None = None,
    bounds: tuple[float, float] = (0.0, 1.0),
    aggregator: str | None = None,
    noise: str | None = None,
    seed: int | None = None,
    secure: bool = False,
) -> RunningSum:
    """Start a running sum of numbers, or of vectors of `dim` numbers, within public `bounds`.

    Neighbouring streams differ in one round's value. `seed` and `secure` are as for `learner`.
    """
    limits, count = as_interval("bounds", bounds), checks.whole("rounds", rounds)
    spec = make_spec(
        RUNNING_SUM, count + 1, 1 if dim is None else dim, epsilon, delta,
        aggregator=aggregator, noise=noise,
    )  # fmt: skip
    sums = Learner(spec, endless=False, seed=seed, secure=secure)
    return RunningSum(sums, count, None if dim is None else spec.dim, *limits)
