"""Full information: regularised leaders over an aggregator, and running sums alone."""

from dataclasses import replace

import numpy as np

from dpverify.kernels.learners import leaders
from dpverify.learning import domains
from dpverify.learning.aggregation import aggregate
from dpverify.learning.losssets import LossSet
from dpverify.learning.recipe import Recipe, Spec


def regularised(default_geometry: str, spec: Spec) -> Recipe:
    """The paper's template.

    Expected loss depends only on each round's noise law, and padding makes those laws one. So
    the regret is that of the plain leader with <Z, x> added to its regulariser at the start,
    which costs E max <Z, x>.
    """
    domain = domains.find(spec.geometry or default_geometry, spec.dim)
    noise = aggregate(
        spec.aggregator or "tree", spec.noise, spec.rounds, domain.losses, spec.epsilon,
        spec.delta, domain.noise_bound,
    )  # fmt: skip
    bound = domain.plain_bound(spec.rounds) + domain.noise_bound(noise)
    constants = (domain.rate(spec.rounds), domain.parameter)
    return Recipe(domain, noise, domain.predict, constants, bound, spec.dim, work=3 + spec.dim)


def running_sum(spec: Spec) -> Recipe:
    """Publish the noisy sums of values in [0, 1]. Padding would only add error."""
    losses = LossSet(spec.dim)
    noise = aggregate(
        spec.aggregator or "tree", spec.noise, spec.rounds, losses, spec.epsilon, spec.delta,
        lambda noise: noise.deviation,
    )  # fmt: skip
    domain = replace(domains.cube(spec.dim), name="sums", losses=losses, centre=np.zeros(spec.dim))
    return Recipe(domain, replace(noise, padded=False), leaders.sums, (1.0,), None, spec.dim)
