"""Every built-in. An entry here is all that commands, conformance tests and benchmarks need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from dpverify.learning import bandits, dartboard, leaders, rivals
from dpverify.learning.recipe import Recipe, Spec


@dataclass(frozen=True)
class Entry:
    summary: str
    build: Callable[[Spec], Recipe]
    options: tuple[str, ...] = ()  # beyond `fault`, which all take


_SUMS = ("aggregator", "noise")
_FULL = (*_SUMS, "restarts", "eta")
_BANDIT = ("noise", "batch", "restarts", "eta", "gamma")
_OURS = "our version for linear losses"

LEARNERS = {
    "hedge": Entry(
        "expert advice: losses in [0, 1]", partial(leaders.regularised, "simplex"), _FULL
    ),
    "sphere": Entry(
        "the unit ball: losses in the unit ball", partial(leaders.regularised, "ball"), _FULL
    ),
    "cube": Entry(
        "the cube [-1, 1]^N: losses in the unit l1 ball",
        partial(leaders.regularised, "cube"),
        _FULL,
    ),
    "ftrl": Entry(
        "any decision set and regulariser; by default the l1.5 ball",
        partial(leaders.regularised, "p-ball"),
        (*_FULL, "geometry"),
    ),
    "exp3": Entry("multi-armed bandits: losses in [0, 1]", bandits.arms, _BANDIT),
    "bandit-linear": Entry(
        "linear bandits: EXP2 on a set of actions, SCRiBLe on the ball or cube",
        bandits.linear,
        (*_BANDIT, "geometry", "actions"),
    ),
    # These two owe their privacy to their learning rate, so the user cannot set it.
    "dartboard": Entry("the shrinking dartboard, for many experts", dartboard.dartboard),
    "dr14": Entry(f"Dwork and Roth 2014 on experts, {_OURS}", rivals.dr14, ("restarts",)),
    "st13": Entry(
        f"Smith and Thakurta 2013 on the ball or cube, {_OURS}", rivals.st13, (*_FULL, "geometry")
    ),
    "jkt12": Entry(
        f"Jain, Kothari and Thakurta 2012 on the ball, {_OURS}", rivals.jkt12, ("restarts", "eta")
    ),
    "st13-arms": Entry(
        f"Smith and Thakurta 2013 on bandit arms, {_OURS}", rivals.st13_arms, ("restarts", "eta")
    ),
    "st13-bandit": Entry(
        f"Smith and Thakurta 2013 on the ball with bandit feedback, {_OURS}",
        rivals.st13_bandit,
        _FULL,
    ),
}
RUNNING_SUM = "running-sum"
BUILT_INS = {
    **LEARNERS,
    RUNNING_SUM: Entry("private running sums of values in [0, 1]", leaders.running_sum, _SUMS),
}
