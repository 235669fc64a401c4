"""What a learner is (`Algorithm`), what is asked of it (`Spec`), and its answer (`Calibration`)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from dpverify.learners.aggregators.base import NoisePlan
from dpverify.learners.domains import Domain
from dpverify.options import rules, shared
from dpverify.options.base import Option, number, switch
from dpverify_audits.arrays import Floats
from dpverify_audits.errors import InputError
from dpverify_kernels.block import Stage, idle
from dpverify_kernels.random.noise import Sampler, uniform


class Spec(shared.LearnerOptions):
    """A learner with its sizes and options. Workers are sent this, and rebuild the rest."""

    learner: Annotated["Algorithm", Option("the learner")]
    rounds: Annotated[int, shared.ROUNDS]
    dim: Annotated[int, shared.DIM]
    epsilon: Annotated[float, shared.EPSILON]
    delta: shared.Delta = 0.0
    secure: Annotated[bool, switch("calibrate for exact discrete noise")] = False
    # Internal: an audit finds what it could catch by running again with less noise.
    thinning: Annotated[float, number("divides the additive noise's scale", rules.positive)] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        taken = (*self.learner.options, "fault")
        rules.unused(self.name, **{k: v for k, v in self.options().items() if k not in taken})
        holds = 1e-9 <= self.epsilon <= 1e9 or self.epsilon == math.inf
        rules.require(holds, "epsilon", "lie from 1e-9 to 1e9, or be inf", self.epsilon)
        if self.secure and (not self.learner.secure or self.noise == "vector"):
            raise InputError(
                "secure noise works with the learners that add it to a sum, such as hedge, and "
                f"with exp3 and bandit-linear in scalar form; {self.name} cannot take it"
            )

    @property
    def name(self) -> str:
        return self.learner.name

    @property
    def own_code(self) -> list[Any]:
        """The functions of any kernels that a user wrote."""
        parts = self.learner, self.aggregator
        return [function for part in parts for function in getattr(part, "py_func", ())]

    def options(self) -> dict[str, Any]:
        return self.given(shared.LearnerOptions)


@dataclass(frozen=True)
class Calibration:
    """The kernels and numbers for one run from a fresh start. Sizes are rows of a `Block`."""

    domain: Domain
    noise: NoisePlan
    predict: Stage
    constants: tuple[float, ...]  # the learning rate first, then any exploration rate
    bound: float | None  # on the expected regret, for losses fixed in advance
    channel: int
    memory: int = 0
    work: int = 2
    coins: int = 0
    draw_coins: Sampler = uniform
    hold: int = 1
    table: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    forward: Stage = idle
    learn: Stage = idle  # a learner that has this stage sees only the loss it suffers

    @property
    def bandit(self) -> bool:
        return self.learn is not idle


Plant: TypeAlias = Callable[[Calibration, Spec], Calibration]


@dataclass(frozen=True)
class Fault:
    """`settings` are the options under which it shows; the user's own take precedence."""

    name: str
    summary: str
    plant: Plant
    settings: dict[str, Any] = field(default_factory=dict)
    harms: Literal["privacy", "regret"] = "privacy"


class Algorithm(ABC):
    """A learner. Its docstring gives the privacy argument and the source."""

    name: str
    summary: str
    options: tuple[str, ...] = ()  # those of `LearnerOptions` that it takes, beyond `fault`
    faults: tuple[Fault, ...] = ()
    secure = False  # its noise can be discrete, on sums that stay on a grid
    # Plays read the losses through the block's channel alone, and that is affine in the noise.
    # Alignment then works on the channel, and trusts this. Otherwise it works on the plays.
    private_channel = False

    @abstractmethod
    def calibrate(self, spec: Spec) -> Calibration: ...
