"""What the sampling audit needs from a mechanism that scores and counts its own trials."""

from typing import Any, Protocol

from numpy.random import SeedSequence

from dpverify.audits.arrays import Ints
from dpverify.audits.findings import Pair


class Probe(Protocol):
    """A mechanism on one pair with a fitted score. It pickles, and threads may share it."""

    @property
    def bins(self) -> int:
        """How many bins the score has. Higher bins are meant to be likelier on input a."""

    def count(self, side: int, trials: int, seed: SeedSequence) -> Ints:
        """Histogram fresh runs on input a (side 0) or b (side 1); a function of its arguments."""

    def describe(self, low: int, high: int) -> str:
        """Put into words the event that the score falls in bins `low` to `high - 1`."""

    def to_json(self) -> dict[str, Any]:
        """The score as strict JSON, with a "kind"."""


class Candidate(Protocol):
    """A mechanism on one pair, before any score is fitted."""

    @property
    def pair(self) -> Pair: ...

    @property
    def chunk(self) -> int:
        """Trials in one task, some tens of milliseconds of work. It never depends on timing."""

    def fit(self, trials: int, seed: SeedSequence) -> tuple[Probe, int]:
        """Fit a score on at most `trials` runs an input. Return it with the runs spent."""

    def restore(self, score: dict[str, Any]) -> Probe:
        """Rebuild the probe whose `to_json` gave `score`."""
