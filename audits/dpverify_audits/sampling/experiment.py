"""What the engine asks of anything it samples: a function, a compiled learner or stored outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

from numpy.random import SeedSequence

from dpverify_audits.arrays import Ints
from dpverify_audits.findings import Pair

Score: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Sample:
    """Runs `start` to `stop - 1` of one sample, on both inputs.

    A sample is cut into blocks, each with a seed of its own, so its counts do not depend on how
    the blocks are shared among workers.
    """

    seed: int
    number: int  # of the sample, within its audit
    start: int
    stop: int
    block: int
    paired: bool  # the two inputs share their seeds; never so in the certifying sample
    spent: int = 0  # runs that earlier samples took

    @property
    def size(self) -> int:
        return self.stop - self.start

    def blocks(self) -> Iterator["Sample"]:
        for start in range(self.start, self.stop, self.block):
            yield replace(self, start=start, stop=min(self.stop, start + self.block))

    def seeds(self, side: int) -> SeedSequence:
        key = (self.number, self.start // self.block, 0 if self.paired else side)
        return SeedSequence(self.seed, spawn_key=key)


class Experiment(Protocol):
    """A mechanism on one pair."""

    @property
    def pair(self) -> Pair: ...

    @property
    def calibration(self) -> str:
        """A digest of what fixes the mechanism's law, beyond the audit's own identity."""

    @property
    def chunk(self) -> int:
        """The most runs in one block. It never depends on timing."""

    @property
    def sizes(self) -> Sequence[int]:
        """The sizes that a block may have, if each new one is costly; else none."""

    @property
    def pace(self) -> float:
        """A first guess at the seconds one worker takes for a run on each input."""

    def fit(self, sample: Sample, seconds: float, final: bool) -> tuple[list[Score], int]:
        """Propose scores, simplest first, from at most `sample`. Return them with the runs spent.

        `final` says that this pair has won the search, so more effort is worth while.
        """

    def counter(self, scores: list[Score]) -> Callable[[Sample], tuple[list[Ints], Any]]:
        """A picklable task that gives each score's histograms, and a log for `review`."""

    def review(self, log: Any) -> Mapping[str, int]:
        """How many runs raised each exception. Raise if the counts cannot be trusted."""

    def is_scalable(self) -> tuple[bool, int]:
        """Whether its noise can be thinned, and the runs spent on finding out."""

    @property
    def slowdown(self) -> float:
        """About how many times longer a thinned run takes. It never depends on timing."""

    def thinned(self, factor: float) -> "Experiment": ...

    def describe(self, score: Score, low: int, high: int) -> str: ...


def resized(sample: Sample, source: Experiment, trials: int, parts: int) -> Sample:
    """With `trials` runs in `parts` blocks or more; with fewer, if blocks must have set sizes."""
    block = max(1, min(source.chunk, -(-trials // parts)))
    if source.sizes:
        block = max(size for size in source.sizes if size <= max(block, min(source.sizes)))
        trials = max(block, trials - trials % block)
    return replace(sample, stop=trials, block=block)


def reads_low_bits(score: Score) -> bool:
    return bool(score.get("low_bits"))
