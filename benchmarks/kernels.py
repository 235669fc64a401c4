"""Every kernel beside a NumPy version vectorised across trials, on one thread, in CPU time.

    python -m benchmarks.kernels [--size 256x8] [--cells 8e6] [--only hedge exp3]

Both sides store every play. It exits 1 if a kernel is under 3 times as fast, or under 5 times where
`auto` picks it, as it does Toeplitz noise if there is a delta.
"""

import argparse
from functools import partial

from threadpoolctl import threadpool_limits

import dpverify
from benchmarks import numpy_learners
from benchmarks.suites.cases import CASES
from benchmarks.timing import fastest, random_losses, size

TARGET, PICKED = 3.0, {"hedge-auto": 5.0, "hedge-toeplitz": 5.0}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=size, default=(256, 8), metavar="ROUNDSxDIM")
    parser.add_argument("--cells", type=float, default=8e6, help="trials x rounds x dim")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    parser.add_argument("--repeats", type=int, default=5)
    args, short = parser.parse_args(), []
    rounds, dim = args.size
    trials = max(1, int(args.cells / rounds / dim))
    print(f"{trials:,} trials of {rounds}x{dim}; ns a cell")
    print(f"{'':22}{'NumPy':>8}{'kernel':>8}{'ratio':>7}")
    for case in args.only:
        name, options = CASES[case]
        losses = random_losses(name, rounds, dim, **options)
        calls = [
            partial(simulate, name, losses, epsilon=1, trials=trials, seed=0, **options)
            for simulate in (numpy_learners.simulate, partial(dpverify.simulate, jobs=1))
        ]
        with threadpool_limits(1):
            plain, ours = (1e9 * t / trials / losses.size for t in fastest(calls, args.repeats))
        print(f"{case:22}{plain:8.1f}{ours:8.1f}{plain / ours:7.1f}", flush=True)
        if plain < PICKED.get(case, TARGET) * ours:
            short.append(case)
    print(f"under the target: {', '.join(short) or 'none'}")
    return int(bool(short))


if __name__ == "__main__":
    raise SystemExit(main())
