"""From a validated `Spec` to the calibrations of its epochs, with any fault planted."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpverify.learners import aggregators, faults
from dpverify.learners.aggregators import AGGREGATORS
from dpverify.learners.algorithm import Algorithm, Calibration, Spec
from dpverify.learners.domains import Domain
from dpverify_audits.errors import InputError
from dpverify_kernels.driver import Epochs


def calibrate_learner(spec: Spec) -> Calibration:
    """One run without restarts. The theorem's bound needs the theorem's rates."""
    calibration = spec.learner.calibrate(spec)
    if spec.secure and not calibration.noise.can_be_exact:
        raise InputError(
            "secure noise works with the phase-kary, tree or kary aggregator, and with Laplace "
            "or Gaussian noise"
        )
    for index, value in enumerate((spec.eta, spec.gamma)):
        if value is not None:
            constants = (*calibration.constants[:index], value, *calibration.constants[index + 1 :])
            calibration = replace(calibration, constants=constants, bound=None)
    plan = calibration.noise
    if plan.is_own:  # the theorem needs one law of noise in every round
        calibration = replace(calibration, bound=None)
    if spec.fault:
        calibration = faults.find(spec.learner, spec.fault).plant(calibration, spec)
        if plan.is_own and calibration.noise.kernel is not plan.kernel:
            raise InputError(f"{spec.fault} replaces the aggregator; try the fault thin-noise")
    return faults.noise(scale=calibration.noise.scale / spec.thinning)(calibration, spec)


def domain_of(learner: Algorithm, dim: int, options: dict[str, Any]) -> Domain:
    shape = {key: options[key] for key in ("geometry", "actions") if key in options}
    spec = Spec(learner=learner, rounds=2, dim=dim, epsilon=math.inf, **shape)
    return learner.calibrate(spec).domain


def epoch_spec(spec: Spec, length: int) -> Spec:
    """Each loss belongs to one epoch, so every epoch spends the whole budget."""
    able = [name for name, each in AGGREGATORS.items() if each.restarts]
    # `auto` may choose another kernel for each epoch, which the secure mode's streams allow.
    named = aggregators.find(spec.aggregator)
    if not (named.restarts if named else spec.secure) or spec.batch is not None:
        raise InputError(f"restarts work with {', '.join(able)}, without batches; or give rounds")
    return replace(spec, rounds=length, restarts=False)


@dataclass(frozen=True)
class Schedule:
    """A learner ready to run. `calibration` is the last epoch's, with room for the others."""

    spec: Spec
    calibration: Calibration
    epochs: Epochs
    bound: float | None


def make_schedule(spec: Spec) -> Schedule:
    if spec.restarts:
        lengths = [1 << k for k in range(spec.rounds.bit_length())]
        calibrations = [calibrate_learner(epoch_spec(spec, length)) for length in lengths]
    else:
        lengths, calibrations = [spec.rounds], [calibrate_learner(spec)]
    last = calibrations[-1]
    if len({(each.noise.kernel, each.noise.law) for each in calibrations}) > 1:
        raise InputError("only a stream can change its aggregator at a restart; name one")
    noise = replace(
        last.noise,
        registers=max(calibration.noise.registers for calibration in calibrations),
        most_terms=max(calibration.noise.most_terms for calibration in calibrations),
    )
    epochs = Epochs(
        last.bandit,
        np.cumsum([0, *lengths], dtype=np.int64),
        np.array([calibration.constants for calibration in calibrations], dtype=np.float64),
        np.array([calibration.noise.shape for calibration in calibrations], dtype=np.float64),
    )
    bound = None if last.bound is None else sum(each.bound or 0.0 for each in calibrations)
    return Schedule(spec, replace(last, noise=noise), epochs, bound)
