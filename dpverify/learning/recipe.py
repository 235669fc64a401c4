"""What the user asks for (`Spec`), and the parts and numbers that deliver it (`Recipe`)."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from dpverify.audits.arrays import Floats
from dpverify.kernels.block import Stage, idle
from dpverify.kernels.noise import Draw, uniform
from dpverify.learning.aggregation import Noise
from dpverify.learning.domains import Domain
from dpverify.learning.geometry import Geometry


@dataclass(frozen=True, eq=False)
class Spec:
    """A built-in learner by name and options. Workers are sent this, and rebuild the rest."""

    name: str
    rounds: int
    dim: int
    epsilon: float
    delta: float = 0.0
    aggregator: str | None = None
    noise: str | None = None
    geometry: str | Geometry | None = None
    actions: Any = None
    batch: int | str | None = None
    restarts: bool | None = None
    eta: float | None = None
    gamma: float | None = None
    fault: str | None = None

    def options(self) -> dict[str, Any]:
        """The optional keywords that were given."""
        given = {item.name: getattr(self, item.name) for item in fields(self)[5:]}
        return {
            key: value for key, value in given.items() if value is not None and value is not False
        }


@dataclass(frozen=True)
class Recipe:
    """One run of a learner from a fresh start. The sizes are rows of the block's arrays."""

    domain: Domain
    noise: Noise
    predict: Stage
    constants: tuple[float, ...]  # the learning rate first
    bound: float | None  # on the expected regret, for losses fixed in advance
    channel: int
    memory: int = 0
    work: int = 2
    coins: int = 0
    toss: Draw = uniform
    hold: int = 1
    table: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    forward: Stage = idle
    learn: Stage = idle  # a learner that has this stage sees only the loss it suffers

    @property
    def bandit(self) -> bool:
        return self.learn is not idle
