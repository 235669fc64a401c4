"""What the engine asks of anything it samples: a function, a compiled learner or stored outputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

from numpy.random import SeedSequence

from dpverify.audits.arrays import Ints
from dpverify.audits.findings import Pair

Score: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Draw:
    """Runs `start` to `stop - 1` of one sample, on both inputs.

    A sample is cut into blocks, each with a seed of its own, so its counts do not depend on how
    the blocks are shared among workers.
    """

    seed: int
    sample: int  # numbers the samples of one audit
    start: int
    stop: int
    block: int
    paired: bool  # the two inputs share their seeds; never so in the certifying sample
    spent: int = 0  # runs that earlier samples took

    @property
    def size(self) -> int:
        return self.stop - self.start

    def blocks(self) -> Iterator["Draw"]:
        for start in range(self.start, self.stop, self.block):
            yield replace(self, start=start, stop=min(self.stop, start + self.block))

    def seeds(self, side: int) -> SeedSequence:
        key = (self.sample, self.start // self.block, 0 if self.paired else side)
        return SeedSequence(self.seed, spawn_key=key)


class Source(Protocol):
    """A mechanism on one pair."""

    @property
    def pair(self) -> Pair: ...

    @property
    def chunk(self) -> int:
        """The most runs in one block. It never depends on timing."""

    @property
    def pace(self) -> float:
        """A first guess at the seconds one worker takes for a run on each input."""

    def fit(self, draw: Draw, seconds: float, final: bool) -> tuple[list[Score], int]:
        """Propose scores, simplest first, from at most `draw`. Return them with the runs spent.

        `final` says that this pair has won the search, so more effort is worth while.
        """

    def counter(self, scores: list[Score]) -> Callable[[Draw], tuple[list[Ints], Any]]:
        """A picklable task that gives each score's histograms, and a receipt for `review`."""

    def review(self, receipt: Any) -> None:
        """Raise if a task's receipt shows that its counts cannot be trusted."""

    def describe(self, score: Score, low: int, high: int) -> str: ...


def reads_low_bits(score: Score) -> bool:
    return bool(score.get("low_bits"))
