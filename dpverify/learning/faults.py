"""Planted faults. Each is the real learner with one number or one part swapped."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from dpverify import checks
from dpverify.audits.errors import InputError
from dpverify.kernels import aggregators, faults
from dpverify.kernels.learners import leaders
from dpverify.learning import rivals
from dpverify.learning.aggregation import silence
from dpverify.learning.recipe import Recipe, Spec

Plant: TypeAlias = Callable[[Recipe, Spec], Recipe]
_ANY_FACTOR = "noise/"


@dataclass(frozen=True)
class Fault:
    """`settings` are the options under which it shows; the user's own take precedence."""

    name: str
    learner: str
    summary: str
    plant: Plant
    settings: dict[str, Any] = field(default_factory=dict)
    harms: Literal["privacy", "regret"] = "privacy"


def _parts(**changes: Any) -> Plant:
    return lambda recipe, spec: replace(recipe, **changes)


def _noise(**changes: Any) -> Plant:
    return lambda recipe, spec: replace(recipe, noise=replace(recipe.noise, **changes))


def _constant(index: int, change: Callable[[float], float]) -> Plant:
    def plant(recipe: Recipe, spec: Spec) -> Recipe:
        values = [change(x) if i == index else x for i, x in enumerate(recipe.constants)]
        return replace(recipe, constants=tuple(values))

    return plant


def _divided(factor: float | Callable[[Recipe, Spec], float]) -> Plant:
    """Divide the noise's scale. A learner that only samples has its rate multiplied."""

    def plant(recipe: Recipe, spec: Spec) -> Recipe:
        by = factor(recipe, spec) if callable(factor) else factor
        if not recipe.noise.width:
            return _constant(0, lambda eta: eta * by)(recipe, spec)
        return _noise(scale=recipe.noise.scale / by)(recipe, spec)

    return plant


def _chances(recipe: Recipe, spec: Spec) -> Recipe:
    return replace(
        recipe, predict=leaders.hedge, noise=silence(spec.dim), channel=spec.dim, coins=0
    )


def _greedy(recipe: Recipe, spec: Spec) -> Recipe:
    return replace(recipe, predict=faults.greedy_sphere, memory=2 * spec.dim, work=2 + spec.dim)


def _regret(learner: str, name: str, summary: str, plant: Plant, **settings: Any) -> Fault:
    return Fault(name, learner, summary, plant, {"dim": 2, "trials": 64, **settings}, "regret")


_HALF = ("the noise's scale is halved", _divided(2))
_THIN = ("the noise's scale is divided by 1.01", _divided(1.01))
_TIGHT = (
    "hedge",
    "sphere",
    "cube",
    "ftrl",
    "exp3",
    "bandit-linear",
    "st13",
    "jkt12",
    "running-sum",
)
_TREES = ("hedge", "sphere", "cube", "ftrl", "st13", "running-sum")
_PAIRED: list[tuple[tuple[str, ...], str, str, Plant, dict[str, Any]]] = [
    ((*_TIGHT, "st13-arms"), "half-noise", *_HALF, {}),
    (_TIGHT, "thin-noise", *_THIN, {}),
    (("sphere", "cube", "ftrl", "bandit-linear"), "radius-for-diameter",
     "the loss set's radius is taken as its sensitivity", _divided(2), {}),
    (("hedge",), "no-dim-factor", "the scale lacks the factor N",
     _divided(lambda recipe, spec: spec.dim), {}),
    (("sphere",), "no-dim-factor", "the scale lacks the factor sqrt(N)",
     _divided(lambda recipe, spec: math.sqrt(spec.dim)), {}),
    (_TREES, "no-levels", "the scale lacks the tree's height",
     _divided(lambda recipe, spec: recipe.noise.levels), {}),
    (("hedge",), "natural-log", "the height is taken as ln T",
     _divided(lambda recipe, spec: recipe.noise.levels / math.log(max(2, spec.rounds))), {}),
    (_TREES, "short-tree", "the height is rounded down, so one node goes unpaid",
     _divided(lambda recipe, spec: recipe.noise.levels / max(1, spec.rounds.bit_length() - 1)),
     {}),
    (_TREES, "redrawn-nodes", "a node's noise is drawn anew at each use",
     _noise(kernel=aggregators.fresh), {}),
    (_TREES, "reused-noise", "one draw serves all rounds", _noise(kernel=faults.reused), {}),
    (("hedge", "sphere", "cube", "ftrl"), "shared-draw", "one draw serves all coordinates",
     _noise(kernel=faults.shared), {}),
    (("hedge",), "peeking", "the play sees the current loss",
     _parts(predict=faults.peeking_hedge), {}),
    (("hedge", "exp3"), "deviation-for-scale", "the Laplace scale is used as a standard deviation",
     _divided(math.sqrt(2)), {}),
    (("hedge",), "adaptive-rate", "the learning rate is tuned on the true losses",
     _parts(predict=faults.adaptive_hedge), {}),
    (("sphere",), "gamma-shape", "l2-norm noise has a Gamma(1) radius, not Gamma(N)",
     _noise(draw=faults.short_radius), {"noise": "l2", "dim": 16, "rounds": 2}),
    (("hedge",), "gaussian-no-levels", "the Gaussian scale lacks the root of the height",
     _divided(lambda recipe, spec: math.sqrt(recipe.noise.levels)), {"delta": 1e-6}),
    (("hedge",), "kary-redrawn", "subtracting a block draws new noise",
     _noise(kernel=faults.kary_redrawn), {"aggregator": "kary"}),
    (("bandit-linear",), "unit-vector-noise", "the poster's Lap(1/epsilon) on the ball",
     _divided(lambda recipe, spec: recipe.noise.diameter), {"geometry": "ball", "noise": "vector"}),
    (("exp3",), "late-noise", "noise is added after importance weighting",
     _parts(forward=faults.noise_after_weighting), {}),
    (("exp3",), "batch-sum", "a batch's sum is forwarded with the noise meant for its mean",
     _divided(lambda recipe, spec: recipe.hold), {"batch": 4}),
    (("dr14", "dartboard"), "publishes-weights", "the weights are published, not a sample",
     _chances, {}),
    (("dr14",), "labelled-pure", "a rate that needs delta = 0.3 is claimed pure",
     lambda recipe, spec: rivals.dr14(replace(spec, delta=0.3)), {"rounds": 64}),
    (("dartboard",), "never-forced", "no resample is ever forced", _constant(1, lambda p: 0.0),
     {"rounds": 64}),
]  # fmt: skip

FAULTS = [
    *(Fault(name, each, *rest) for learners, name, *rest in _PAIRED for each in learners),  # type: ignore[arg-type]
    _regret("hedge", "no-padding", "rounds have noise of different laws", _noise(padded=False),
            losses="trap", rounds=1 << 22, epsilon=0.1),
    _regret("hedge", "follow-the-leader", "the learning rate is 1000 times too high",
            _constant(0, lambda eta: 1000 * eta), losses="alternating", rounds=4096, epsilon=1e3),
    _regret("hedge", "unshifted-softmax", "exponentials overflow",
            _parts(predict=faults.unshifted_hedge), losses="gap", rounds=256, epsilon=0.001),
    _regret("sphere", "greedy-steps", "steps are projected one by one, not their sum", _greedy,
            losses="gap", rounds=1 << 16, epsilon=1.0),
    _regret("exp3", "clipped-feedback", "the noisy loss is clipped to [0, 1]",
            _parts(forward=faults.clipped_feedback), losses="uneven", rounds=1 << 21, epsilon=1.0),
    _regret("exp3", "unweighted", "feedback is not divided by the arm's chance",
            _parts(learn=faults.unweighted_estimate), losses="arms", rounds=1 << 16, epsilon=1.0),
    _regret("bandit-linear", "swapped-roots", "SCRiBLe's estimate uses H^(-1/2) for H^(1/2)",
            _parts(learn=faults.swapped_scrible), losses="gap", rounds=1 << 20, epsilon=10.0,
            geometry="cube"),
]  # fmt: skip


def find(learner: str, name: str) -> Fault:
    """A listed fault; or, for any learner, `half-noise`, `thin-noise` or `noise/FACTOR`."""
    known = {
        "half-noise": Fault("half-noise", learner, *_HALF),
        "thin-noise": Fault("thin-noise", learner, *_THIN),
        **{fault.name: fault for fault in FAULTS if fault.learner == learner},
    }
    if not str(name).startswith(_ANY_FACTOR):
        return known[checks.one_of(f"fault of {learner}", name, known)]
    try:
        factor = checks.positive("the factor", float(name.removeprefix(_ANY_FACTOR)))
    except ValueError:
        raise InputError(f"cannot read the fault {name!r}; write it like noise/1.25") from None
    return Fault(name, learner, f"the noise's scale is divided by {factor:g}", _divided(factor))


def with_settings(learner: str, options: dict[str, Any]) -> dict[str, Any]:
    """Fill those of `options` that are unset from the settings of the fault they name."""
    if options.get("fault") is None:
        return options
    settings = find(learner, options["fault"]).settings
    unset = [
        key for key, value in options.items() if value is None or (key == "delta" and not value)
    ]
    return options | {key: settings[key] for key in settings if key in unset or key not in options}
