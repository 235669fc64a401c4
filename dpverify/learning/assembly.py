"""From a validated `Spec` to the recipes of its epochs, with any fault planted."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from dpverify import checks
from dpverify.audits.errors import InputError
from dpverify.kernels.driver import Epochs
from dpverify.learning import faults
from dpverify.learning.catalogue import BUILT_INS
from dpverify.learning.recipe import Recipe, Spec

MOST_ROUNDS, MOST_DIM = 1 << 40, 1 << 20
EPSILONS = (1e-9, 1e9)
OPTIONS = tuple(item.name for item in fields(Spec)[5:])


def make_spec(
    name: Any, rounds: Any, dim: Any, epsilon: Any, delta: Any = 0.0, **options: Any
) -> Spec:
    """Check what the user gave."""
    entry = BUILT_INS[checks.one_of("learner", name, BUILT_INS)]
    for key in options:
        checks.one_of("option", key, OPTIONS)
    taken = (*entry.options, "fault")
    checks.unused(name, **{key: value for key, value in options.items() if key not in taken})
    if options.get("restarts") not in (None, True, False):
        raise InputError(f"restarts must be True or False; got {options['restarts']!r}")
    epsilon = checks.positive("epsilon", epsilon, infinite=True)
    if not EPSILONS[0] <= epsilon <= EPSILONS[1] and epsilon != math.inf:
        raise InputError(f"epsilon must lie from 1e-9 to 1e9, or be inf; got {epsilon:g}")
    if options.get("eta") is not None:
        checks.positive("eta", options["eta"])
    if options.get("gamma") is not None:
        checks.fraction("gamma", options["gamma"], 0.05)
    if options.get("geometry") is not None and name == "bandit-linear":
        checks.unused("SCRiBLe", gamma=options.get("gamma"))
    return Spec(
        name,
        checks.whole("rounds", rounds, 1, MOST_ROUNDS),
        checks.whole("dim", dim, 1, MOST_DIM),
        epsilon,
        checks.fraction("delta", delta, 1e-6, zero=True),
        **options,
    )


def build_recipe(spec: Spec) -> Recipe:
    """One run without restarts. The theorem's bound needs the theorem's rates."""
    recipe = BUILT_INS[spec.name].build(spec)
    for index, value in enumerate((spec.eta, spec.gamma)):
        if value is not None:
            constants = (*recipe.constants[:index], value, *recipe.constants[index + 1 :])
            recipe = replace(recipe, constants=constants, bound=None)
    return faults.find(spec.name, spec.fault).plant(recipe, spec) if spec.fault else recipe


def epoch_spec(spec: Spec, length: int) -> Spec:
    """Each loss belongs to one epoch, so every epoch spends the whole budget."""
    if spec.aggregator in ("auto", "toeplitz", "blt") or spec.batch is not None:
        raise InputError(
            "restarts work with tree, kary or honaker, without batches; or give rounds"
        )
    return replace(spec, rounds=length, restarts=None)


@dataclass(frozen=True)
class Assembly:
    """A learner ready to run. `recipe` is the last epoch's, with room for any of the others."""

    spec: Spec
    recipe: Recipe
    epochs: Epochs
    bound: float | None


def assemble(spec: Spec) -> Assembly:
    if spec.restarts:
        lengths = [1 << k for k in range(spec.rounds.bit_length())]
        recipes = [build_recipe(epoch_spec(spec, length)) for length in lengths]
    else:
        lengths, recipes = [spec.rounds], [build_recipe(spec)]
    last = recipes[-1]
    noise = replace(
        last.noise,
        registers=max(recipe.noise.registers for recipe in recipes),
        most_terms=max(recipe.noise.most_terms for recipe in recipes),
    )
    epochs = Epochs(
        last.bandit,
        np.cumsum([0, *lengths], dtype=np.int64),
        np.array([recipe.constants for recipe in recipes], dtype=np.float64),
        np.array([recipe.noise.shape for recipe in recipes], dtype=np.float64),
    )
    bound = None if last.bound is None else sum(recipe.bound or 0.0 for recipe in recipes)
    return Assembly(spec, replace(last, noise=noise), epochs, bound)
