"""One audit's budget: draw samples within it, and keep account of them."""

import math
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from dpverify_audits.arrays import Ints
from dpverify_audits.claims import Claim, PureDP
from dpverify_audits.errors import BudgetError, InputError, OutOfTimeError
from dpverify_audits.findings import Pair
from dpverify_audits.interfaces import Settings
from dpverify_audits.runtime.pools import Pool
from dpverify_audits.runtime.progress import progress
from dpverify_audits.sampling import bounds
from dpverify_audits.sampling.bounds import Level
from dpverify_audits.sampling.checkpoints import Checkpoint
from dpverify_audits.sampling.experiment import Experiment, Sample, Score, resized

EARLY_SHARE = 0.04  # of the error rate, for all the looks before the last
LEAST_SEARCH = 12  # runs an input, below which no test can be chosen

Result = TypeVar("Result")


class Paced(Protocol):
    @property
    def pace(self) -> float: ...


def final_level(settings: Settings, independent: bool = True) -> Level:
    """The error rate of the last look at the certifying sample, if no bets are made."""
    may_stop = settings.stop_early or settings.seconds is not None
    return Level((1 - settings.confidence) * (1 - EARLY_SHARE * may_stop), independent)


def require_budget(
    claim: Claim, settings: Settings, searching: bool = True, independent: bool = True,
    by_betting: float = math.inf,
) -> None:  # fmt: skip
    """Refuse a number of trials that could not refute the claim whatever the outputs."""
    needed = final_level(settings, independent).trials_to_refute(claim)
    if needed == bounds.MOST_TRIALS:
        raise BudgetError(
            f"sampling cannot refute {claim}: it would take over {needed:.0e} trials an input; "
            "audit the mechanism at a smaller privacy loss, or use alignment"
        )
    needed = int(min(needed + LEAST_SEARCH * searching, by_betting))
    if settings.trials is not None and settings.trials < needed:
        # So few trials that they could refute no claim at all are a mistake, whatever else ran.
        fewest = final_level(settings, independent).trials_to_refute(PureDP(0)) + LEAST_SEARCH
        raise (InputError if settings.trials < fewest else BudgetError)(
            f"{settings.trials:,} trials an input could not refute {claim} whatever the outputs: "
            f"at confidence {settings.confidence:.12g} that takes at least {needed:,} trials"
        )


class Budget:
    """Every choice that depends on the clock goes through `checkpoint`, so a resume repeats it."""

    def __init__(
        self,
        claim: Claim,
        settings: Settings,
        pool: Pool,
        checkpoint: Checkpoint,
        bar: Any,
        level: Level,
    ) -> None:
        self.claim = claim
        self.settings = settings
        self.pool = pool
        self.checkpoint = checkpoint
        self.alpha = 1 - settings.confidence  # for all the looks at the certifying sample
        self.level = level
        self.needed = level.trials_to_refute(claim)
        self.spent = 0
        self.outcomes: Counter[str] = Counter()  # of counted runs: by exception, and "" for all
        self.notes = list(checkpoint.notes)
        self._bar = bar
        self._samples = 0
        self._paces: dict[int, tuple[Paced, float]] = {}  # holding each keeps its id apart

    @property
    def trials_left(self) -> float:
        return math.inf if self.settings.trials is None else self.settings.trials - self.spent

    @property
    def seconds_left(self) -> float:
        seconds = self.settings.seconds
        return math.inf if seconds is None else seconds - self.checkpoint.seconds

    @property
    def raised(self) -> dict[str, float]:
        """The share of the counted runs that raised each exception."""
        return {name: n / self.outcomes[""] for name, n in self.outcomes.most_common() if name}

    def give_up(self, share: float) -> None:
        """Leave this share of the error rate to bets."""
        if share < 1:
            self.alpha *= 1 - share
            self.level = self.level.part(1 - share)
            self.needed = self.level.trials_to_refute(self.claim)

    def pace(self, source: Paced) -> float:
        """Seconds on the clock for one run on each input, as last measured."""
        return self._paces.get(id(source), (source, source.pace / self.pool.workers))[1]

    def afford(self, source: Experiment, trials: float, seconds: float, least: int = 1) -> int:
        """The runs that fit both allowances. The clock alone never cuts them below `least`."""
        return self.checkpoint.step(
            lambda: int(min(trials, max(least, seconds / self.pace(source))))
        )

    def too_slow(self, source: Paced, by_betting: float = math.inf) -> OutOfTimeError:
        needed = min(self.needed + LEAST_SEARCH, by_betting)
        return OutOfTimeError(
            f"{self.settings.seconds:g} s is too short to refute {self.claim} whatever the "
            f"outputs: that takes at least {needed:,} trials an input, and this mechanism makes "
            f"about {1 / self.pace(source):,.1f} a second; allow more time"
        )

    def sample(
        self, source: Experiment, trials: int, parts: int, paired: bool, number: int | None = None
    ) -> Sample:
        """Name a fresh sample, in at least `parts` blocks where it has that many runs."""
        self._samples += number is None
        whole = Sample(self.settings.seed, number or self._samples, 0, 0, 1, paired, self.spent)
        return resized(whole, source, trials, parts)

    def fit(
        self, source: Experiment, trials: int, seconds: float, final: bool
    ) -> tuple[list[Score], int]:
        sample = self.sample(source, trials, 4, paired=True)
        scores, spent = self.checkpoint.step(lambda: source.fit(sample, seconds, final))
        self.spent += spent
        return scores, spent

    def new_counts(self) -> dict[str, Any]:
        """The state of a count, which is saved as it changes."""
        blank = {"trials": 0, "counts": [], "look": None, "done": False, "pace": None}
        return self.checkpoint.step(lambda: blank)

    def count(
        self,
        source: Experiment,
        scores: list[Score],
        sample: Sample,
        seconds: float,
        looks: Sequence[int] = (),
        enough: Callable[[list[Ints], int], bool] = lambda counts, trials: False,
        state: dict[str, Any] | None = None,
    ) -> tuple[list[Ints], int]:
        """Histogram each score on `sample`, and return the counts with the runs behind them.

        It ends after `seconds`, or at one of the `looks` if that is `enough`. Given looks, it
        returns the counts at the last one passed, never those at the moment the clock ran out.
        """
        deadline = time.monotonic() + seconds
        state = state or self.new_counts()
        if not state["done"]:
            counts = [np.array(rows) for rows in state["counts"]]
            rest = replace(sample, start=state["trials"])
            with closing(self.stream(source, source.counter(scores), rest, looks)) as results:
                for trials, (more, log) in results:
                    raised = Counter(state.get("raised")) + Counter(source.review(log))
                    counts = [a + b for a, b in zip(counts, more, strict=True)] if counts else more
                    listed = [rows.tolist() for rows in counts]
                    change = {"trials": trials, "counts": listed, "pace": self.pace(source)}
                    change["raised"] = dict(raised)
                    done = trials == sample.stop or time.monotonic() > deadline
                    if trials in looks:
                        change["look"] = [listed, trials]
                        done = done or enough(counts, trials)
                    # One update, so that Ctrl-C cannot save counts without their size.
                    state.update(change, done=done)
                    self.checkpoint.save_if_due()
                    if done:
                        break
        self._paces[id(source)] = source, state["pace"]
        self.outcomes.update({"": 2 * state["trials"], **state.get("raised", {})})
        self.spent += state["trials"]
        listed, trials = (state["look"] or ([], 0)) if looks else (state["counts"], state["trials"])
        return [np.array(rows) for rows in listed], trials

    def stream(
        self,
        source: Paced,
        work: Callable[[Sample], Result],
        sample: Sample,
        looks: Sequence[int] = (),
    ) -> Generator[tuple[int, Result], None, None]:
        """Run `work` on `sample` in tasks that end at each look. Yield where each ended."""
        pool = self.pool
        # Long tasks hide the cost of sending them; short ones answer Ctrl-C and the clock.
        length = min(0.5 if pool.remote else 0.1, (self.settings.seconds or math.inf) / 40)
        pace = self.pace(source) * pool.workers

        def tasks() -> Iterator[Sample]:
            start, most = sample.start, max(8 * sample.block, 64 * sample.paired)
            while start < sample.stop:
                size = min(most, length / pace, (sample.stop - start) / pool.workers)
                stop = start + sample.block * max(1, int(size / sample.block))
                stop = min(stop, sample.stop, *(look for look in looks if look > start))
                yield replace(sample, start=start, stop=stop)
                start, most = stop, min(2 * most, sample.stop)

        began, busy = time.monotonic(), 0.0
        with closing(pool.map(partial(_timed, work), tasks())) as results:
            for stop, seconds, result in results:
                busy += seconds
                done = stop - sample.start
                pace = max(busy / done, 1e-12)
                # The clock includes workers' start-up; their own time leaves out the messages.
                clock = (time.monotonic() - began) / done
                self._paces[id(source)] = source, max(1e-12, min(clock, 1.5 * pace))
                self._show(sample.spent + stop)
                yield stop, result

    def _show(self, trials: int) -> None:
        self.settings.on_progress()
        shares = [trials / (self.settings.trials or math.inf)]
        shares.append(self.checkpoint.seconds / (self.settings.seconds or math.inf))
        self._bar.set_postfix_str(f"{trials:,} trials", refresh=False)
        self._bar.update(max(0, min(100, 100 * max(shares)) - self._bar.n))


def _timed(work: Callable[[Sample], Result], sample: Sample) -> tuple[int, float, Result]:
    began = time.monotonic()
    result = work(sample)
    return sample.stop, time.monotonic() - began, result


@contextmanager
def open_budget(
    claim: Claim,
    settings: Settings,
    pool: Pool,
    pairs: Sequence[Pair],
    independent: bool = True,
) -> Iterator[Budget]:
    """Start or resume an audit of these pairs."""
    options = ("seed", "confidence", "trials", "float_bits", "stop_early")
    audit = {"claim": claim.keywords()} | {name: getattr(settings, name) for name in options}
    audit["timed"] = settings.seconds is not None  # a resume may be given more time, or less
    checkpoint = Checkpoint(settings.checkpoint, audit | settings.identity, pairs)
    with progress("sampling", 100, "%") as bar:
        try:
            yield Budget(claim, settings, pool, checkpoint, bar, final_level(settings, independent))
        finally:
            checkpoint.save()
