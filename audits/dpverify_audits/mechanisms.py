"""Call a user's function or learner class, passing only what its signature takes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from dpverify_audits.arrays import Floats, Search
from dpverify_audits.errors import InputError
from dpverify_audits.runtime import runner
from dpverify_audits.runtime.guards import WATCHDOG
from dpverify_audits.runtime.outputs import NUMBERS, flatten

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_STARRED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)

Result = TypeVar("Result")


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter] | None:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # some built-ins publish no signature
        return None


def _name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _jax_key(rng: Any) -> Any:
    try:
        from jax import random
    except ImportError:
        raise InputError("a `key` parameter gets a JAX key: install JAX, or rename it") from None
    words = rng.integers(1 << 32, size=2, dtype=np.uint32)
    return random.wrap_key_data(words, impl="threefry2x32")


def unwrapped(code: Any) -> Any:
    """The user's own function, object or class, without dpverify's wrapper."""
    return (
        getattr(code, "__wrapped__", code)
        if type(code).__module__.startswith("dpverify.")
        else code
    )


class Function:
    """A user's callable: `function(data)`, which may also take `rng`, a JAX `key` and `size`."""

    is_compiled = False  # by Numba, so that `many` is one compiled loop
    is_reentrant = False  # several threads may run it at once
    search: Search | None = None  # a quicker one than NumPy's, to score its outputs

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise InputError(
                f"a mechanism must be callable, as in `def mechanism(data, rng)`; "
                f"got a {type(function).__name__}"
            )
        self.function = function
        parameters = _parameters(function)
        # The first parameter receives the data, whatever it is called.
        rest = {p.name: p for p in list((parameters or {}).values())[1:] if p.kind in _BY_NAME}
        self.takes_rng = "rng" in rest
        self.takes_size = "size" in rest
        self._needs_key = "key" in rest and rest["key"].default is inspect.Parameter.empty
        self._needs_size = self.takes_size and rest["size"].default is inspect.Parameter.empty
        try:
            if parameters is not None:
                keywords = dict.fromkeys(rest.keys() & {"rng", "size", "key"})
                inspect.signature(function).bind(None, **keywords)
        except TypeError as error:
            raise InputError(
                f"cannot call {_name(function)} ({error}): a mechanism takes the data first, and "
                "may take `rng`, `key` and `size` by name; give any other parameter a default"
            ) from None

    def keywords(self, rng: Any, size: int | None) -> dict[str, Any]:
        keywords = {"rng": rng} if self.takes_rng else {}
        if self._needs_key:
            keywords["key"] = _jax_key(rng)
        if self.takes_size and (size is not None or self._needs_size):
            keywords["size"] = size
        return keywords

    def call(self, data: Any, rng: Any, size: int | None = None) -> Any:
        """Run once, or `size` times if the function takes `size`. The data is not copied."""
        return self.function(data, **self.keywords(rng, size))

    def many(self, data: Any, rng: Any, runs: int, failed: Callable[[BaseException], Any]) -> Any:
        """What it returns in each run, for `tabulate`, or what `failed` makes of its exception."""
        fresh = self.copier(data)

        def single() -> Any:
            output = self.call(fresh(), rng)
            # Flatten at once, in case the next call writes to the same object.
            return output if type(output) in NUMBERS else flatten(output)

        return runner.repeat(single, runs, failed)

    def copier(self, data: Any) -> Callable[[], Any]:
        """What gives `call` an input that it may write to."""
        return runner.copier(data)

    def guarded(self, work: Callable[[], Result], limit: float, *inputs: Any) -> Result:
        """Do `work`, which runs it on these inputs. No call may take over `limit` seconds."""
        return runner.run_code(work, limit)

    def seeded(self, seeds: np.random.SeedSequence) -> np.random.Generator:
        """Inside `guarded`: its `rng`, with any global generators that it can reach seeded too."""
        return runner.seed_generators(seeds)

    @property
    def source(self) -> Callable[..., Any]:
        """The same mechanism in Python, whose draws can be intercepted."""
        return self.function

    @property
    def code(self) -> Any:
        """The user's own function, object or class, without dpverify's wrappers."""
        code = self.function
        return unwrapped(code.cls if isinstance(code, LearnerPlays) else code)


class LearnerPlays:
    """A learner class as a function from (losses, rng) to its plays, one row a round."""

    is_compiled = is_reentrant = False  # as for a `Function`

    def __init__(
        self, cls: Callable[..., Any], epsilon: float, delta: float = 0.0, bandit: bool = False
    ) -> None:
        self.cls, self.epsilon, self.delta, self.bandit = cls, epsilon, delta, bandit
        for method in ("predict", "update"):
            if inspect.isclass(cls) and not callable(getattr(cls, method, None)):
                raise InputError(
                    f"{_name(cls)} has no {method} method: a learner has predict() and update(loss)"
                )
        parameters = _parameters(cls) or {}
        takes_any = any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters.values())
        offered = ("dim", "rounds", "epsilon", "rng")
        self._taken = [name for name in offered if takes_any or name in parameters]
        self._taken += ["delta"] * bool("delta" in parameters or (takes_any and delta))
        for name, each in parameters.items():
            required = each.default is inspect.Parameter.empty and each.kind not in _STARRED
            if required and name not in self._taken:
                raise InputError(
                    f"{_name(cls)} needs `{name}`, but a learner is built from dim, rounds, "
                    "epsilon, delta and rng alone; give it a default"
                )

    def __call__(self, losses: Any, rng: Any) -> Floats:
        # A private copy: the learner may write to the rows it is given.
        losses = np.array(losses, dtype=float)
        return self.play(self.start(len(losses), losses.shape[1], rng), losses)

    def settings(self, rounds: int, dim: int, rng: Any) -> dict[str, Any]:
        offered = {"rounds": rounds, "dim": dim, "rng": rng}
        offered |= {"epsilon": self.epsilon, "delta": self.delta}
        return {name: offered[name] for name in self._taken}

    def start(self, rounds: int, dim: int, rng: Any) -> Any:
        learner = self.cls(**self.settings(rounds, dim, rng))
        if not all(callable(getattr(learner, name, None)) for name in ("predict", "update")):
            raise InputError(
                f"the factory returned {learner!r:.60}; it must return a learner, which has "
                "predict() and update(loss)"
            )
        return learner

    def runs(
        self, losses: Floats, seed: np.random.SeedSequence, plays: Floats,
        failed: Callable[[BaseException], Any],
    ) -> Any:  # fmt: skip
        """Write a run's plays in each row of `plays`, and return the last learner."""

        def work(rng: np.random.Generator) -> Any:
            for row in plays:
                learner = self.start(len(losses), losses.shape[1], rng)
                row[:] = self.play(learner, np.array(losses))
            return learner

        return runner.once(work, seed, failed)

    def play(self, learner: Any, losses: Floats) -> Floats:
        plays = np.zeros(losses.shape)
        for play, loss in zip(plays, losses, strict=True):
            self.store(learner.predict(), play)
            learner.update(float(play @ loss) if self.bandit else loss)
            WATCHDOG.calls += 1  # a long run is not a hung one
        return plays

    def store(self, prediction: Any, play: Floats) -> None:
        value, dim = np.asarray(prediction), len(play)
        is_arm = value.ndim == 0 and value.dtype.kind in "iu" and (self.bandit or dim > 1)
        if is_arm and 0 <= value < dim:
            play[value] = 1.0
        elif not is_arm and value.size == dim and value.dtype.kind in "biuf":
            play[:] = value.ravel()
        else:
            raise InputError(
                f"{_name(self.cls)}.predict() must return {dim} numbers, or an arm from 0 to "
                f"{dim - 1}; it returned {prediction!r:.60}"
            )
