"""What alignment needs from a mechanism that can be run on many tapes at once."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from dpverify.audits.arrays import Floats, Ints

Law: TypeAlias = Literal["laplace", "gaussian", "l2", "max"]


@dataclass(frozen=True)
class Layout:
    """What a tape holds and what the outputs mean.

    The tape is unit noise: vectors of `width` cells, end to end. Under `laplace` and `gaussian`
    the cells are independent. Under `l2` and `max` a vector has density exp(-norm). A vector may
    be the sum of several such draws; shifting it costs what shifting one of them does.
    """

    law: Law
    width: int
    vector_rounds: Ints  # the round, from 0, in which each vector is drawn
    output_rounds: Ints  # the round, from 0, in which each output is released
    source: str  # who draws the noise, for the diagnosis


class Program(Protocol):
    """A mechanism as a plain function of its input and a tape, for inputs of one shape."""

    @property
    def layout(self) -> Layout: ...

    def run(self, data: Any, tapes: Floats) -> Floats:
        """Map tapes (cells, lanes) to outputs (outputs, lanes); a lane is one run."""

    def name_output(self, index: int) -> str:
        """Name one output for a person."""
