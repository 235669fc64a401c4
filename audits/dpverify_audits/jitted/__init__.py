"""Users' code that Numba has compiled. Numba is loaded only once some such code is found."""

from typing import Any

from dpverify_audits.arrays import Floats
from dpverify_audits.jitted.inputs import forms
from dpverify_audits.jitted.kinds import is_jitted
from dpverify_audits.mechanisms import Function, LearnerPlays


class _FactoryPlays(LearnerPlays):
    """A factory in Python may build a `jitclass`, whose rounds need not come back to Python."""

    def play(self, learner: Any, losses: Floats) -> Floats:
        if not hasattr(type(learner), "_numba_type_"):
            return super().play(learner, losses)
        from dpverify_audits.jitted.learners import play_built

        return play_built(learner, losses, self.bandit)


def learner_plays(cls: Any, epsilon: float, delta: float, bandit: bool = False) -> LearnerPlays:
    if not is_jitted(cls):
        return _FactoryPlays(cls, epsilon, delta, bandit)
    from dpverify_audits.jitted.learners import JittedPlays

    return JittedPlays(cls, epsilon, delta, bandit)


def compiled_function(code: Any, *inputs: Any) -> Function:
    """A jitted mechanism in its loop, which is compiled now for the first of its inputs."""
    from dpverify_audits.jitted.functions import JittedFunction
    from dpverify_audits.jitted.learners import JittedLearner

    kind = JittedLearner if isinstance(code, LearnerPlays) else JittedFunction
    return kind(code, inputs[0], forms(inputs))
