"""Calibration: how much noise of which law each aggregator needs for a claim.

The argument is the same for every tree. A loss lies under at most `levels` nodes, and changing
it moves each by at most one diameter. With density exp(-norm / scale) that costs
levels * diameter / scale; with normal noise it is Gaussian DP with sqrt(levels) * diameter / scale.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

from dpverify import checks
from dpverify.audits.alignment.program import Law
from dpverify.audits.claims import gaussian_mu
from dpverify.audits.errors import InputError
from dpverify.kernels import aggregators, noise
from dpverify.kernels.aggregators import Aggregate
from dpverify.kernels.noise import Draw
from dpverify.learning.correlated import fit_buffers, root_norm
from dpverify.learning.losssets import LossSet

AGGREGATORS = {
    "tree": "the paper's binary tree",
    "kary": "the k-ary tree with subtraction",
    "max-norm": "the binary tree with max-norm noise; short for tree with noise max",
    "honaker": "the binary tree with Honaker's estimator",
    "toeplitz": "the Toeplitz square root; needs delta, and memory linear in the rounds",
    "blt": "buffered Toeplitz noise, in constant memory; needs delta",
    "auto": "the aggregator and noise with the least regret bound, from public values only",
}
LAWS: dict[Law, tuple[Draw, float]] = {  # the sampler, and the norm that it pays in
    "laplace": (noise.laplace, 1),
    "l2": (noise.l2_norm, 2),
    "max": (noise.max_norm, math.inf),
    "gaussian": (noise.gaussian, 2),
}
TOEPLITZ_CELLS = 1 << 25  # rounds x dim


@dataclass(frozen=True)
class Noise:
    """An aggregator with its law and scale."""

    name: str
    kernel: Aggregate
    law: Law
    draw: Draw
    width: int
    scale: float = 0.0
    diameter: float = 0.0  # the sensitivity that the scale pays for
    levels: int = 1
    variance: float = 1.0  # of a round's padded noise, in draws
    most_terms: int = 1  # in any one sum of draws
    registers: int = 1
    extra: tuple[float, ...] = ()
    padded: bool = True

    @property
    def shape(self) -> tuple[float, ...]:
        """The numbers that the kernel reads."""
        return (self.scale, self.levels, self.padded, *self.extra)

    @property
    def deviation(self) -> float:
        """The standard deviation of one coordinate of a round's padded noise."""
        n = self.width
        unit = {"laplace": 2, "l2": n + 1, "max": (n + 1) * (n + 2) / 3, "gaussian": 1}[self.law]
        return self.scale * math.sqrt(self.variance * unit)


def silence(width: int) -> Noise:
    return Noise("none", aggregators.silent, "laplace", noise.laplace, width)


def independent(
    law: Law, width: int, diameter: float, uses: float, epsilon: float, delta: float
) -> Noise:
    """A fresh draw each round, for a value that one loss moves `uses` times by `diameter`."""
    if epsilon == math.inf:
        return silence(width)
    if law == "gaussian" and delta == 0:
        raise InputError("Gaussian noise, which toeplitz and blt use, needs a delta, such as 1e-6")
    per_diameter = (
        math.sqrt(uses) / gaussian_mu(epsilon, delta) if law == "gaussian" else uses / epsilon
    )
    return Noise(
        "fresh", aggregators.fresh, law, LAWS[law][0], width, per_diameter * diameter, diameter
    )


def _kary_size(sums: int, power: int) -> tuple[int, int]:
    """The odd arity and the height that reach `sums` with the least variance."""
    sizes = []
    for height in range(1, 40):
        arity = max(3, int((2 * sums + 1) ** (1 / height)) - 1) | 1
        while (arity**height - 1) // 2 < sums:
            arity += 2
        sizes.append((height**power * (arity - 1), arity, height))
    return min(sizes)[1:]


def calibrate(
    name: str, law: Law, rounds: int, width: int, diameter: float, epsilon: float, delta: float
) -> Noise:
    """Noise for the sums of the first 0 to rounds - 1 losses; the last loss is never used."""
    if epsilon == math.inf:
        return silence(width)
    sums = max(1, rounds - 1)

    def paying(uses: float) -> Noise:
        return replace(independent(law, width, diameter, uses, epsilon, delta), name=name)

    if name == "toeplitz":
        norm = root_norm(sums)
        return replace(paying(norm), variance=norm)
    if name == "blt":
        fit = fit_buffers(sums)
        count, extra = len(fit.gains), (fit.variance, *fit.gains, *fit.decays)
        return replace(
            paying(fit.norm), kernel=aggregators.blt, levels=count, variance=fit.variance,
            registers=2 * count + 4, extra=extra,
        )  # fmt: skip
    if name == "kary":
        arity, levels = _kary_size(sums, 2 if law == "gaussian" else 3)
        draws = levels * (arity // 2)
        return replace(
            paying(levels), kernel=aggregators.kary, levels=levels, variance=draws,
            most_terms=draws, registers=1 + levels + draws, extra=(arity,),
        )  # fmt: skip
    levels = sums.bit_length()
    tree = replace(
        paying(levels), kernel=aggregators.tree, levels=levels, variance=levels,
        most_terms=levels, registers=levels + 1,
    )  # fmt: skip
    if name == "tree":
        return tree
    variance = sum(2**j / (2 ** (j + 1) - 1) for j in range(levels))
    return replace(
        tree, kernel=aggregators.honaker, variance=variance, most_terms=2 ** (levels - 1),
        registers=3 * levels + 2,
    )  # fmt: skip


def choices(rounds: int, dim: int, delta: float) -> list[tuple[str, Law]]:
    """Every aggregator and law that can keep a claim with this delta."""
    laws = [law for law in LAWS if law != "gaussian" or delta > 0]
    found: list[tuple[str, Law]] = [
        (name, law) for name in ("tree", "honaker", "kary") for law in laws
    ]
    if delta > 0:
        found.append(("blt", "gaussian"))
        if rounds * dim <= TOEPLITZ_CELLS:
            found.append(("toeplitz", "gaussian"))
    return found


def aggregate(
    name: str, law: str | None, rounds: int, losses: LossSet, epsilon: float, delta: float,
    cost: Callable[[Noise], float], default: Law = "laplace",
) -> Noise:  # fmt: skip
    """Calibrate the aggregator that the user named. `auto` takes the one of least `cost`."""
    checks.one_of("aggregator", name, AGGREGATORS)
    if law is not None:
        checks.one_of("noise", law, LAWS)
    needed = {"max-norm": "max", "toeplitz": "gaussian", "blt": "gaussian"}.get(name)
    if needed and law not in (None, needed):
        raise InputError(f"{name} works with {needed} noise only; leave the noise out")
    if name == "toeplitz" and rounds * losses.dim > TOEPLITZ_CELLS:
        raise InputError(f"toeplitz holds at most {TOEPLITZ_CELLS:,} rounds x dim; use blt")
    chosen = cast(Law, needed or law or ("gaussian" if delta > 0 else default))
    options = [("tree" if name == "max-norm" else name, chosen)]
    if name == "auto":
        fitting = [
            option for option in choices(rounds, losses.dim, delta) if law in (None, option[1])
        ]
        options = fitting or [("tree", chosen)]
    calibrated = [
        calibrate(kind, each, rounds, losses.dim, losses.diameter(LAWS[each][1]), epsilon, delta)
        for kind, each in options
    ]
    return min(calibrated, key=cost)
