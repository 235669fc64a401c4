"""Time, peak memory, regret and audit power. Only the public interface is used, so that old
commits can be measured; seeds are fixed, so that unchanged code gives unchanged values.
"""

import time

import numpy as np
import statsmodels.stats.proportion  # noqa: F401  (once here, not in each audit's forked process)

from dpverify import audit, learner, regret, simulate

from .cases import CASES


class _EveryCase:
    params = (list(CASES),)
    param_names = ("case",)
    timeout = 300  # the first run of a commit compiles


class Time(_EveryCase):
    timer = time.process_time
    rounds, repeat, number, warmup_time = 2, 5, 1, 0

    def setup(self, case):
        self.name, self.options = CASES[case]
        self.losses = np.random.default_rng(0).random((256, 8)) / 8
        self.play(1)

    def play(self, trials):
        simulate(self.name, self.losses, epsilon=1, trials=trials, seed=0, jobs=1, **self.options)

    def time_simulate(self, case):
        self.play(2048)


class Streaming(_EveryCase):
    timer = time.process_time
    rounds, repeat, number, warmup_time = 2, 5, 1, 0

    def setup(self, case):
        self.name, self.options = CASES[case]
        bandit = self.name in ("exp3", "bandit-linear", "st13-arms", "st13-bandit")
        self.loss = 0.25 if bandit else np.linspace(0, 1 / 16, 16)
        self.play(1)

    def play(self, rounds):
        stream = learner(self.name, dim=16, rounds=5000, epsilon=1, seed=0, **self.options)
        for _ in range(rounds):
            stream.predict()
            stream.update(self.loss)

    def time_5000_rounds(self, case):
        self.play(5000)


def _regret(case, **sizes):
    name, options = CASES[case]
    return regret(name, "gap", dim=4, seed=0, jobs=1, **sizes, **options)


class Memory(_EveryCase):
    def setup_cache(self):
        """Compile in a process apart, or the compiler's memory would be the peak."""
        for case in CASES:
            _regret(case, epsilon=1, rounds=2, trials=2)

    setup_cache.timeout = 900

    def peakmem_regret(self, case):
        _regret(case, epsilon=1, rounds=1 << 15, trials=64)


class Regret(_EveryCase):
    """The standard error is under 1%, so a change of random stream passes a 5% tolerance."""

    unit = "regret"

    def track_gap(self, case):
        trials = 16_384 if case == "dartboard" else 4096  # it holds one expert for long
        return _regret(case, epsilon=10, rounds=2048, trials=trials).regret


class AuditPower(_EveryCase):
    """The epsilon that sampling certifies for a correct learner."""

    unit = "epsilon, higher is better"

    def track_certified(self, case):
        name, options = CASES[case]
        # These two have so much slack that at 2 the bound would be mostly sampling error.
        claim = 10 if name in ("st13-arms", "st13-bandit") else 2
        return audit(
            name, epsilon=claim, rounds=4, dim=2, method="sampling", trials=500_000, seed=0,
            jobs=1, stop_early=False, **options,
        ).epsilon_lower  # fmt: skip
