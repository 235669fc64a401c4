"""How time and memory grow with the rounds, the experts and the trials.

    python -m benchmarks.scaling [--scale 1] [--only regret-rounds audit-trials]

Each row runs in a process of its own, on one thread, timed in CPU seconds. "Beyond" is the rise
in peak resident memory once the kernels are loaded and the input is made. It exits 1 if time
grows 1.5 times faster than the size, if "beyond" rises by over 50 MB, or if an audit passes 400 MB.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import dpverify
from benchmarks.streaming import peak_megabytes

# The work, the size that grows, its values, and the sizes that stay.
SERIES = [
    ("regret", "rounds", (10**4, 10**5, 10**6), {"dim": 8, "trials": 256}),
    ("regret", "dim", (10, 100, 1000), {"rounds": 10**4, "trials": 256}),
    ("regret", "trials", (10**3, 10**4, 10**5), {"rounds": 1000, "dim": 8}),
    ("audit", "trials", (10**6, 10**7, 10**8), {"rounds": 16, "dim": 2}),
    ("audit", "rounds", (16, 160, 1600), {"dim": 2, "trials": 10**6}),
    ("audit", "dim", (2, 20, 200), {"rounds": 16, "trials": 10**6}),
]


def measure(work: str, rounds: int, dim: int, trials: int) -> tuple[float, float, float, float]:
    """Seconds, then megabytes: the input, the peak, and the peak's rise."""

    def run(losses: np.ndarray, count: int) -> None:
        common = {"epsilon": 1, "trials": count, "seed": 0, "jobs": 1}
        if work == "regret":
            dpverify.regret("hedge", losses, **common)
            return
        other = losses.copy()
        other[0] = 1 - other[0]
        dpverify.audit("hedge", losses, other, method="sampling", stop_early=False, **common)

    run(np.eye(2), 2000)
    losses = np.random.default_rng(0).random((rounds, dim))
    losses[0] = np.arange(dim) % 2
    before, began = peak_megabytes(), time.process_time()
    run(losses, trials)
    seconds = time.process_time() - began
    return seconds, losses.nbytes / 2**20, peak_megabytes(), peak_megabytes() - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the trials")
    names = [f"{work}-{grown}" for work, grown, *_ in SERIES]
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="SERIES")
    args, met = parser.parse_args(), True
    print("work      rounds   dim       trials  seconds  times  input MB  peak MB  beyond MB")
    for work, grown, values, fixed in SERIES:
        if f"{work}-{grown}" not in args.only:
            continue
        last = None
        for value in values:
            sizes = {"rounds": 0, "dim": 0} | fixed | {grown: value}
            sizes["trials"] = max(
                2 if work == "regret" else 2000, int(sizes["trials"] * args.scale)
            )
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, given, peak, beyond = process.submit(measure, work, **sizes).result()
            times = f"{seconds / last[0]:.1f}" if last else ""
            met &= not last or (seconds < 15 * last[0] and beyond < last[1] + 50)
            met &= work == "regret" or peak < 400
            last = seconds, beyond
            print(
                f"{work:7}{sizes['rounds']:9,}{sizes['dim']:6,}{sizes['trials']:13,}{seconds:9.2f}"
                f"{times:>7}{given:10.1f}{peak:9.0f}{beyond:11.1f}",
                flush=True,
            )
        print()
    return int(not met)


if __name__ == "__main__":
    raise SystemExit(main())
