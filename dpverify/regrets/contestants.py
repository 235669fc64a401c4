"""Who plays: a built-in with its options, or a user's class or factory."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from dpverify.inputs import code
from dpverify.learners import catalogue
from dpverify.learners.algorithm import Algorithm
from dpverify.learners.domains import Domain
from dpverify.learners.schedule import domain_of
from dpverify.options import rules
from dpverify.subjects import declared
from dpverify.subjects.resolve import is_built_in
from dpverify_audits.errors import InputError
from dpverify_audits.jitted import learner_plays
from dpverify_audits.mechanisms import unwrapped


@dataclass(frozen=True)
class Contestant:
    """A built-in; or a user's learner, with the built-in that stands for non-private play."""

    label: str
    built_in: Algorithm
    options: dict[str, Any]
    cls: Any = None

    def domain(self, dim: int) -> Domain:
        return domain_of(self.built_in, dim, self.options)


def _label(learner: Any) -> str:
    if isinstance(learner, partial):
        settings = ", ".join(f"{key}={value!r:.20}" for key, value in learner.keywords.items())
        return f"{_label(learner.func)}({settings})"
    return str(getattr(learner, "__name__", type(learner).__name__))


def contestant(
    learner: Any, options: dict[str, Any], bandit: bool, size: tuple[int, int, float, float],
    alone: bool = True,
) -> Contestant:  # fmt: skip
    """In a table of several learners, each takes the options that apply to it.

    `size` is the rounds, dim, epsilon and delta at which a factory is asked for its decision set.
    """
    cls = code.load(learner) if code.is_reference(learner) else learner
    if is_built_in(unwrapped(cls)):
        found = catalogue.find(unwrapped(cls), catalogue.LEARNERS)
        rules.unused(f"the built-in {found.name}", bandit=bandit and alone)
        known = (*found.options, "fault", "secure")
        return Contestant(
            found.name, found, {k: v for k, v in options.items() if alone or k in known}
        )
    if not callable(cls):
        raise InputError(
            f"{learner!r:.60} is not a learner; give a built-in's name, a class, or a function "
            "that builds one"
        )
    if alone:
        rules.unused("a learner class", **{k: v for k, v in options.items() if k != "geometry"})
    label, given = learner if isinstance(learner, str) else _label(cls), options.get("geometry")
    own = declared.decision_set(learner_plays(cls, *size[2:]), *size[:2])
    geometry = (given or own) if alone else (own or given)
    if geometry in (None, "simplex"):
        return Contestant(label, catalogue.find("exp3" if bandit else "hedge"), {}, cls)
    reference = catalogue.find("bandit-linear" if bandit else "ftrl")
    return Contestant(label, reference, {"geometry": geometry}, cls)
