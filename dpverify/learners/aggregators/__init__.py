"""Every aggregator: the ways to add noise to a running sum."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, cast

from dpverify.learners.aggregators import blt, kary, phases, toeplitz, trees
from dpverify.learners.aggregators.base import (
    LAWS,
    SECURE_LAWS,
    Aggregator,
    NoisePlan,
    independent,
    silence,
)
from dpverify.options import rules
from dpverify_audits.errors import InputError
from dpverify_audits.interfaces import Law
from dpverify_audits.neighbours.losssets import LossSet

# Of aggregators that tie, `auto` takes the first.
AGGREGATORS: dict[str, Aggregator] = {
    each.name: each
    for each in (
        trees.Tree(),
        trees.MaxNorm(),
        trees.Honaker(),
        kary.Kary(),
        phases.PhaseKary(),
        phases.Phase(),
        blt.BufferedToeplitz(),
        toeplitz.Toeplitz(),
    )
}
AUTO = "the aggregator and noise with the least regret bound, from public values only"
FIRST_AUTO = "auto-1"  # `auto` as release 0.1 chose it, which that release's files mean
_FIRST_CHOICES = ("tree", "honaker", "kary", "blt", "toeplitz")


def find(aggregator: Any) -> Aggregator | None:
    """An aggregator by its name, or a user's as itself. None stands for a choice to be made."""
    if isinstance(aggregator, Aggregator):
        return aggregator
    if aggregator == FIRST_AUTO:
        return None
    name = getattr(aggregator, "name", aggregator or "tree")
    return AGGREGATORS.get(rules.one_of("aggregator", name, [*AGGREGATORS, "auto"]))


def calibrate(
    kind: str | Aggregator, law: Law, rounds: int, width: int, diameter: float, epsilon: float,
    delta: float, secure: bool = False,
    cost: Callable[[NoisePlan], float] = attrgetter("deviation"),
) -> NoisePlan:  # fmt: skip
    """Noise for the sums of the first 0 to rounds - 1 losses; the last loss is never used."""
    if epsilon == math.inf:
        return silence(width)
    paying = partial(
        independent, law, width, diameter, epsilon=epsilon, delta=delta, discrete=secure
    )
    aggregator = AGGREGATORS[kind] if isinstance(kind, str) else kind
    plan = min(aggregator.plans(max(1, rounds - 1), law, paying), key=cost)
    return replace(plan, aggregator=aggregator)


def choices(rounds: int, dim: int, delta: float, secure: bool = False) -> list[tuple[str, Law]]:
    """Every aggregator and law that can keep a claim with this delta."""
    return [
        (each.name, law)
        for each in AGGREGATORS.values()
        for law in each.laws
        if not each.alias and rounds * dim <= each.most_cells and (law != "gaussian" or delta > 0)
        if not secure or (each.whole_weights and law in SECURE_LAWS)
    ]


def _centred_diameter(dim: int, norm: float) -> float:
    """That of [0, 1]^dim, once the best common shift is taken from each difference of losses.

    The widest difference is 1 on half of the experts and -1 on the rest. Only an odd one out
    leaves anything to take: its median for the l1 norm, and its mean for l2.
    """
    return {1: dim - dim % 2, 2: math.sqrt(dim - dim % 2 / dim), math.inf: 1.0}[norm]


def aggregate(
    name: Any, law: str | None, rounds: int, losses: LossSet, epsilon: float, delta: float,
    cost: Callable[[NoisePlan], float], default: Law = "laplace", *, secure: bool = False,
    centred: bool = False,
) -> NoisePlan:  # fmt: skip
    """Calibrate the aggregator that the user named. `auto` takes the one of least `cost`.

    `centred` says that the plays ignore a shift common to all the sums.
    """
    named = find(name)
    default = "gaussian" if delta > 0 else "laplace" if secure else default
    usual = cast(Law, rules.one_of("noise", law or default, LAWS))
    if named:
        name, laws, most = named.name, named.laws, named.most_cells
        if law not in (None, *laws):
            raise InputError(f"{name} works with {laws[0]} noise only; leave the noise out")
        if rounds * losses.dim > most:
            raise InputError(f"{name} holds at most {most:,} rounds x dim; use blt")
        options = [(named, usual if usual in laws else laws[0])]
    else:
        options = [
            (AGGREGATORS[kind], each)
            for kind, each in choices(rounds, losses.dim, delta, secure)
            if law in (None, each) and (name == "auto" or kind in _FIRST_CHOICES)
        ] or [(AGGREGATORS["tree"], usual)]

    def plan(kind: Aggregator, law: Law) -> NoisePlan:
        norm, centres = LAWS[law][1], centred and kind.centres
        diameter = _centred_diameter(losses.dim, norm) if centres else losses.diameter(norm)
        return calibrate(kind, law, rounds, losses.dim, diameter, epsilon, delta, secure, cost)

    return min((plan(*each) for each in options), key=cost)
