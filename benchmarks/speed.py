"""Hedge beside the NumPy baseline, and the sampling audit beside Hedge. Wall-clock: run it alone.

    python -m benchmarks.speed [--cells 3.2e7] [--audit-cells 2e9] [--sizes 16x2 256x8 1024x32]

An audit's rate counts the runs on both inputs, and its time includes the fit and the search.
Past 256 rounds an audit stops each run early, and such a run counts as the share that it played.
It exits 1 if a target is missed.
"""

import argparse
import time
from functools import partial

import numpy as np

import dpverify
from benchmarks import baseline
from benchmarks.timing import fastest, random_losses, size
from dpverify.subjects.scorers import MOST_SCORED

TARGETS = {1: 9.0, 2: 15.0}  # times the baseline, by threads
AUDIT_SHARE = 0.85


def audit_rate(rounds: int, dim: int, trials: int, jobs: int, device: str = "cpu") -> float:
    """Runs a second, on one given pair, so that every run has the stated size."""
    a, b = np.zeros((2, rounds, dim))
    a[0, ::2] = b[0, 1::2] = 1
    audit = partial(
        dpverify.audit, "hedge", a, b, epsilon=1, method="sampling", seed=0, jobs=jobs,
        stop_early=False, device=device,
    )  # fmt: skip
    audit(trials=2000)
    began = time.perf_counter()
    played = min(rounds, MOST_SCORED) / rounds
    return 2 * played * audit(trials=trials).trials / (time.perf_counter() - began)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=size, nargs="+", default=[(16, 2), (256, 8), (1024, 32)])
    parser.add_argument("--cells", type=float, default=3.2e7, help="trials x rounds x dim")
    parser.add_argument("--audit-cells", type=float, default=2e9, help="the same, on each input")
    parser.add_argument("--repeats", type=int, default=7)
    args, met = parser.parse_args(), True
    print(
        "size      threads     NumPy/s   simulate/s   ratio (target)      audit/s   share (target)"
    )
    for rounds, dim in args.sizes:
        losses, trials = random_losses("hedge", rounds, dim), max(1, int(args.cells / rounds / dim))
        ours = partial(dpverify.simulate, "hedge", losses, epsilon=1, trials=trials, seed=0)
        calls = [
            partial(baseline.simulate, losses, 1, trials),
            *(partial(ours, jobs=j) for j in TARGETS),
        ]
        plain, *rates = (trials / each for each in fastest(calls, args.repeats, time.perf_counter))
        for (jobs, target), rate in zip(TARGETS.items(), rates, strict=True):
            audited = audit_rate(rounds, dim, max(2000, int(args.audit_cells / rounds / dim)), jobs)
            met &= rate >= target * plain and audited >= AUDIT_SHARE * rate
            print(
                f"{f'{rounds}x{dim}':10}{jobs:7}{plain:12,.0f}{rate:13,.0f}{rate / plain:8.1f}"
                f"{f'({target:g})':>9}{audited:13,.0f}{audited / rate:8.0%}"
                f"{f'({AUDIT_SHARE:.0%})':>9}",
                flush=True,
            )
    return int(not met)


if __name__ == "__main__":
    raise SystemExit(main())
