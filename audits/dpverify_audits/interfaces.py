"""An audit gives a `Mechanism`, its `Neighbours` and a `Claim` to each `Method`.

A method gets at the mechanism's noise, if it needs to, through each `NoiseBackend`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, NoReturn, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np

from dpverify_audits.arrays import Floats, Ints
from dpverify_audits.claims import Claim
from dpverify_audits.findings import Event, Finding, Pair

Law: TypeAlias = Literal["laplace", "gaussian", "l2", "max"]
Sampled: TypeAlias = Literal[
    "laplace", "gaussian", "uniform", "exponential", "gamma", "gumbel", "logistic"
]


@dataclass(frozen=True)
class Settings:
    """How much an audit may spend, and where it runs."""

    seed: int
    confidence: float = 0.95
    trials: int | None = None  # on one input, those that choose the test included
    seconds: float | None = None
    jobs: int | None = None  # None: every core for kernels, this process for Python code
    scheduler: Any = None  # a Dask scheduler's address, or a client
    checkpoint: Path | None = None
    float_bits: bool = False
    stop_early: bool = True
    measure_power: bool = True  # whether sampling is to find how thin a noise it would refute
    must_catch: float | None = None
    spent: float = 0.0  # seconds, by the methods that ran before
    hidden_state: bool = False  # the claim counts on intermediate values staying secret
    in_doubt: bool = False  # an exact method has met a branch that it could not price
    identity: dict[str, str] = field(default_factory=dict)  # of what a checkpoint belongs to
    on_progress: Callable[[], None] = lambda: None  # called between sampling's tasks


class Scored(Protocol):
    """A compiled mechanism on one pair, with a fitted score. It pickles, and is thread-safe."""

    @property
    def bins(self) -> int:
        """How many bins the score has. Higher bins are meant to be likelier on input a."""

    def count(self, side: int, trials: int, seed: np.random.SeedSequence) -> Ints:
        """Histogram fresh runs on input a (side 0) or b (side 1); a function of its arguments."""

    def describe(self, low: int, high: int) -> str:
        """Put into words the event that the score falls in bins `low` to `high - 1`."""

    def to_json(self) -> dict[str, Any]:
        """The score as strict JSON, with a "kind"."""


class Scorer(Protocol):
    """A compiled mechanism on one pair, before any score is fitted."""

    @property
    def chunk(self) -> int:
        """Trials in one task, some tens of milliseconds of work. It never depends on timing."""

    @property
    def calibration(self) -> Any:
        """The numbers that fix its law. Counts made under other numbers cannot be added to."""

    def fit(self, trials: int, seed: np.random.SeedSequence) -> tuple[Scored, int]:
        """Fit a score on at most `trials` runs an input. Return it with the runs spent."""

    def restore(self, score: dict[str, Any]) -> Scored:
        """Undo `Scored.to_json`."""

    def thinned(self, factor: float) -> "Scorer | None":
        """The same mechanism with its noise divided by `factor`, if it has noise to divide."""


@dataclass(frozen=True)
class TapeLayout:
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
    affine: bool = False  # outputs are known to be neither clipped nor folded, so that is unchecked


class Program(Protocol):
    """A compiled mechanism as a plain function of its input and a tape."""

    @property
    def layout(self) -> TapeLayout: ...

    def run(self, data: Any, tapes: Floats) -> Floats:
        """Map tapes (cells, lanes) to outputs (outputs, lanes); a lane is one run."""

    def name_output(self, index: int) -> str:
        """Name one output for a person."""


@dataclass(frozen=True)
class Plays:
    """A compiled learner on one input, which plays one of a few `choices` by its uniform coins."""

    # From unit noise (cells, lanes), coins (steps, coins, lanes) and a number of rounds, to each
    # lane's choice in each of those rounds.
    run: Callable[[Floats, Floats, int], Ints]
    rounds: int
    choices: int
    coins: int  # in a step
    coin_rounds: Ints  # the round, from 0, of each step
    law: Law
    noise_cells: Ints  # those of its tape that can bear on a play


@dataclass(frozen=True, kw_only=True)
class Mechanism:
    """The thing audited, as what can be done with it. A method takes the best that it finds."""

    function: Callable[..., Any] | None = None  # Python code
    compiled: Any = None  # a `Function` that Numba compiled from that, to be sampled in its place
    scorer: Callable[[Pair], Scorer] | None = None  # compiled code that counts its own trials
    programs: Callable[[Pair], Iterable[Program]] | None = None  # compiled code that takes a tape
    plays: Callable[[Any], Plays] | None = None  # compiled code that publishes what it samples
    outputs: tuple[Any, Any] | None = None  # made elsewhere, on each input
    canaries: tuple[Floats, Floats] | None = None  # scores from one run: included, and left out
    hidden_noise: str | None = None  # why no method can see its draws
    by_round: bool = False  # the first axis of the function's output is the round
    default_trials: int = 2_000_000


@dataclass(frozen=True)
class Neighbours(ABC):
    """A neighbour relation, near `data`. A pair's label is for display alone."""

    data: Any

    @abstractmethod
    def propose(self, exact: bool = False) -> Iterable[Pair]:
        """Pairs that tend to show leaks, the most promising first. Exact methods afford more.

        Checkpoints find their pair among these, so a later release may add but never remove.
        """

    @abstractmethod
    def holds(self, pair: Pair) -> bool:
        """Whether the two inputs are neighbours."""


Candidate = TypeVar("Candidate")
# Whether a candidate still shows the leak: at any cost above the claim if the flag is true, and
# otherwise at the same cost as before.
Keeps: TypeAlias = Callable[[Candidate, bool], bool]


@dataclass(frozen=True)
class Searchable(Neighbours, Generic[Candidate]):
    """A relation whose pairs a search can vary. A candidate is a pair that is not yet built."""

    examples: tuple[Any, ...] = field(default=(), kw_only=True)  # a strategy's, with `data` first

    @property
    def inputs(self) -> Sequence[Any]:
        return self.examples or [self.data]

    @abstractmethod
    def starts(self) -> Iterator[Candidate]:
        """Where a search begins, the most promising first."""

    @abstractmethod
    def build(self, candidate: Candidate) -> Pair: ...

    @abstractmethod
    def mutate(self, candidate: Candidate, rng: np.random.Generator) -> Candidate:
        """Another pair of neighbours, near this one."""

    def shrink(self, candidate: Candidate, keeps: Keeps[Candidate]) -> Candidate:
        """The simplest candidate, on the way from this one, that `keeps` accepts."""
        return candidate

    def whole(self, candidate: Candidate, trimmed: bool = False) -> Candidate:
        """A candidate may leave out much of a large input. Put that back, or else drop it."""
        return candidate

    def resized(self) -> Iterator[Iterator[Candidate]]:
        """The starts for ever smaller inputs, if the inputs of a pair differ in size."""
        return iter(())

    def caveats(self) -> list[str]:
        """How a refuting pair might differ from the neighbours that the user had in mind."""
        return []

    def may_be_invalid(self, candidate: Candidate) -> bool:
        """Whether an exception on it means that it is no input, and not that the code leaks."""
        return False


class Method(Protocol):
    """A way to refute a claim."""

    name: str
    exact: bool  # it prices a pair in a few runs, with no error rate

    def obstacle(self, mechanism: Mechanism) -> Finding | None:
        """None if the method applies; else a finding that says why not."""

    def run(
        self, mechanism: Mechanism, neighbours: Neighbours, claim: Claim, settings: Settings,
        event: Event | None = None,
    ) -> Finding:  # fmt: skip
        """Test the worst pair. A replay passes its one pair, and its event if it has one."""


Price: TypeAlias = Callable[[Pair], float | None]
Result = TypeVar("Result")


@runtime_checkable
class Pricer(Protocol):
    """An exact method that can guide a search."""

    def priced(
        self, mechanism: Mechanism, claim: Claim, settings: Settings,
        work: Callable[[Price], Result],
    ) -> Result:  # fmt: skip
        """Do `work`, which is given a quick estimate of any pair's cost, or None if it has none."""


@dataclass(frozen=True)
class Operation:
    """One call of an array library, on operands of which some are tagged as noisy.

    `add`: the operands' sum with these `weights`. `move`: it only copies entries to new places.
    `sum`: it is linear. `map`: it may be linear in the tagged operand. `other`: it is not.
    """

    kind: Literal["add", "multiply", "divide", "move", "sum", "map", "other"]
    tags: list[Any]  # of each operand, or None
    operands: list[Any]  # as NumPy arrays or numbers
    run: Callable[..., Any]  # makes the same call on other such operands, and changes none of them
    weights: tuple[float, ...] = ()
    constants: Any = None  # its other arguments, such as an index


class Chooser(Protocol):
    """Hands out draws that have a law and no value yet. They act as numbers and arrays do."""

    def draw(self, law: Sampled, shape: tuple[int, ...]) -> Any:
        """Unit noise."""

    def count(self, law: str, parameters: Sequence[Any], shape: tuple[int, ...]) -> Any:
        """Draws of NumPy's `integers`, `binomial`, `geometric` or `poisson`."""

    def choose(self, chances: Any, shape: tuple[int, ...], values: Any = None) -> Any:
        """Indices, or these numbers at them. A number of `chances` stands for so many even ones."""

    def sample(self, chances: Any, size: int) -> list[int]:
        """Indices, one after another and without replacement."""

    def greatest(self, law: Sampled, scores: Any) -> Any:
        """The index of the greatest score, once each has unit noise added."""

    def noise(self, primitive: "Primitive", shape: tuple[int, ...], bound: float = ...) -> Any:
        """A DP library's noise, given that its size is within `bound`."""

    def plain(self, value: Any) -> Any:
        """The value with numbers in place of any such draws."""

    def decoy(self, array: Any) -> bool:
        """Give up an array that cannot hold such draws. False if they must be read into it."""

    def note_stream(self, token: Any) -> None:
        """A real draw from the generator that is asked. One that recurs shows a copied state."""

    def refuse(self, reason: str) -> NoReturn:
        """End the run, as the law of some draw is not known."""


class NoiseProvider(Protocol):
    """What a method puts between a library's samplers and the code that calls them."""

    @property
    def chooser(self) -> Chooser | None:
        """If there is one, back ends draw from it wherever they know the law."""

    @property
    def active(self) -> bool:
        """Whether a run is under way. At other times the library must draw as usual."""

    @property
    def is_own_thread(self) -> bool:
        """Whether this is the thread of the run. Other threads keep their usual generators."""

    def draw(self, law: Sampled, real: Any, scale: Any = 1.0) -> tuple[Any, Any]:
        """The unit noise to use in place of the array `real`, and a tag for it or None.

        The caller multiplies it by `scale`. For a gamma draw, that is the law's shape instead.
        """

    def apply(self, operation: Operation, execute: Callable[[], Any]) -> tuple[Any, Any]:
        """Call `execute`, which makes the call and gives its result if that is an array.

        Return the result's tag, and the values that it must take instead; either may be None.
        """

    def release(self, tag: Any, values: Any, trains: bool = False) -> None:
        """A tagged value is read in another way: by an optimiser, if it `trains` a model."""

    def add_noise(self, primitive: "Primitive", value: Any, sample: Callable[[], Any]) -> Any:
        """The result of a DP library's mechanism on `value`. `sample` calls the real one."""

    def is_constant(self, key: bytes) -> bool:
        """Whether a generator with this seed is the same in every run, and so is not random."""

    def note_seed_drawn(self) -> None:
        """The code drew a whole number that is accounted for only if it seeds a generator."""

    def note_seeding(self) -> None:
        """The code seeded or copied a generator, so its draws may repeat."""

    def note_draws(self, kind: Literal["choice", "setup"], state: Any = None) -> None:
        """The code made draws that were not passed on: a shuffle, say, or a model's first weights.

        `state` is the generator's afterwards, by which two runs are known to be in step.
        """

    def note_obstacle(self, reason: str) -> None:
        """The code draws from a library in a way that this back end cannot follow."""


@dataclass(frozen=True)
class Primitive:
    """A DP library's mechanism that adds noise."""

    law: Law
    scale: float = 1.0
    discrete: bool = False  # the noise is a whole number
    key: bytes | None = None  # the state of its generator, unless that is the system's


class Interception(Protocol):
    """One library while its noise goes through a provider."""

    def running(self, seed: int) -> AbstractContextManager[Any]:
        """One run, with `seed` behind the global generator. NumPy's yields the run's `rng`."""

    def substitute(self, value: Any) -> Any:
        """What stands in for a generator or a sampler that the user's code holds; else None."""


@dataclass(frozen=True)
class NoiseBackend:
    """A library that draws random numbers. It is used only if the user's code has loaded it."""

    library: str  # the name of its module
    seed: Callable[[Any], object] = lambda words: None  # its global generator, from 8 32-bit words
    get_state: Callable[[], Any] = lambda: None
    set_state: Callable[[Any], object] = lambda state: None
    intercept: Callable[[NoiseProvider], AbstractContextManager[Interception]] | None = None
    state_of: Callable[[Any], Any] = lambda value: None  # if it is a generator of this library
    keeps_state: bool = False  # `intercept` leaves the global generator to other threads
