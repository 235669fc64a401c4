"""Every built-in. A line here is all that the commands and the conformance suite need."""

from typing import Any

from dpverify.inputs import code
from dpverify.learners import bandits, dartboard, experts, leaders, rivals
from dpverify.learners.algorithm import Algorithm, Spec
from dpverify.options import rules
from dpverify_audits.errors import InputError

LEARNERS: dict[str, Algorithm] = {
    each.name: each
    for each in (
        leaders.Hedge(),
        leaders.Sphere(),
        leaders.Cube(),
        leaders.RegularisedLeader(),
        bandits.Exp3(),
        bandits.LinearBandit(),
        dartboard.Dartboard(),
        experts.BestForExperts(),
        rivals.DR14(),
        rivals.ST13(),
        rivals.JKT12(),
        rivals.ST13Arms(),
        rivals.ST13Bandit(),
    )
}
RUNNING_SUM = leaders.NoisySums()
BUILT_INS = {**LEARNERS, RUNNING_SUM.name: RUNNING_SUM}

FAULTS = [(name, fault) for name, each in BUILT_INS.items() for fault in each.faults]


def find(learner: Any, among: dict[str, Algorithm] = BUILT_INS) -> Algorithm:
    """A learner by its name. A user's kernel is given as itself, or by a reference."""
    if isinstance(found := code.loaded(learner), Algorithm):
        return found
    if code.is_kernel(found):
        raise InputError(f"{found.name} is an aggregator; give it as the aggregator of a learner")
    return among[rules.one_of("learner", learner, among)]


def make_spec(
    learner: Any, rounds: Any, dim: Any, epsilon: Any, delta: Any = 0.0, **options: Any
) -> Spec:
    if "aggregator" in options:
        options["aggregator"] = code.loaded(options["aggregator"])
    return Spec(
        learner=find(learner), rounds=rounds, dim=dim, epsilon=epsilon, delta=delta, **options
    )
