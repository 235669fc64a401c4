"""Decorators that turn a user's function into a compiled learner or aggregator."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, cast

from dpverify.learners import domains
from dpverify.learners.aggregators.base import LAWS
from dpverify.learners.own import OwnAggregator, OwnLearner, Size
from dpverify.options import rules
from dpverify_audits.interfaces import Law

Decorator: TypeAlias = Callable[[Callable[..., None]], Any]


def _geometry(name: Any) -> str:
    if callable(name):
        rules.require(False, "the decorator", "be called, as in @dpverify.learner_kernel()", name)
    rules.one_of("geometry", rules.text("geometry", name).partition(":")[0], domains.NAMES)
    return str(name)


def learner_kernel(
    geometry: str = "simplex", *, rate: Size | None = None, memory: Size = 0
) -> Decorator:
    """Make `predict(t, sums, rate, memory, play)` a learner, to pass in place of a built-in's name.

    It writes round t's `play` from the noisy `sums` of the earlier losses. Both are shaped
    (dim, trials). `memory` asks for rows that start at zero and last from round to round. It and
    `rate` may be functions of (rounds, dim).

    >>> @dpverify.learner_kernel("cube")
    ... def signs(t, sums, rate, memory, play):
    ...     for i in range(len(sums)):
    ...         for trial in range(sums.shape[1]):
    ...             play[i, trial] = 1.0 if sums[i, trial] < 0 else -1.0
    >>> dpverify.simulate(signs, [[1, 0], [0, 1]], epsilon=1, trials=5).shape
    (5, 2, 2)
    """
    named = _geometry(geometry)
    return lambda predict: OwnLearner([predict], named, rate, memory)


def bandit_kernel(
    geometry: str = "simplex", *, update: Callable[..., None], rate: Size | None = None,
    memory: Size = 0, coins: Size = 1,
) -> Decorator:  # fmt: skip
    """Make `predict(t, coins, rate, memory, play)` a bandit, as `learner_kernel` does.

    `coins` asks for rows of uniform draws. After each play, `update(t, feedback, rate, memory,
    play)` is given each trial's loss, with Laplace noise.

    >>> @dpverify.bandit_kernel(update=lambda t, feedback, rate, memory, play: None)
    ... def toss(t, coins, rate, memory, play):
    ...     for trial in range(play.shape[1]):
    ...         play[0, trial] = coins[0, trial] < 0.5
    ...         play[1, trial] = 1 - play[0, trial]
    >>> dpverify.simulate(toss, [[1, 0], [0, 1]], epsilon=1).sum().item()
    2.0
    """
    named = _geometry(geometry)
    return lambda predict: OwnLearner([predict, update], named, rate, memory, coins)


def aggregator_kernel(
    *, uses: Size, draws: Size = 1, memory: Size = 0,
    noise: Literal["laplace", "l2", "max", "gaussian"] | None = None,
) -> Decorator:  # fmt: skip
    """Make `mix(t, draws, memory, out)` an aggregator, to pass in place of a built-in's name.

    It writes in `out`, shaped (dim, trials), the noise on the sum of the first t losses. `draws`
    and `memory` ask for so many arrays of that shape. The draws are fresh in each round, and are
    scaled for a loss that moves `uses` of them. All three may be functions of (rounds, dim).
    `noise` fixes the law.

    >>> @dpverify.aggregator_kernel(uses=lambda rounds, dim: rounds - 1)
    ... def afresh(t, draws, memory, out):
    ...     for i in range(len(out)):
    ...         for trial in range(out.shape[1]):
    ...             out[i, trial] = draws[0, i, trial]
    >>> dpverify.audit("hedge", aggregator=afresh, epsilon=1, rounds=4, dim=2,
    ...                method="alignment").refuted
    False
    """
    law = cast(Law, rules.one_of("noise", noise, LAWS)) if noise is not None else None
    return lambda mix: OwnAggregator(mix, uses, draws, memory, law)
