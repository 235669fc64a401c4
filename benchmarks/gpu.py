"""Sampling audits of Hedge on a CUDA GPU, beside the same machine's processors.

    python -m benchmarks.gpu [--cells 2e11] [--sizes 16x2 256x8 1024x32] [--devices cuda cpu]

A rate counts the runs on both inputs of a whole audit, after one that compiles.
"""

import argparse

from benchmarks.speed import audit_rate
from benchmarks.timing import size
from dpverify_audits.runtime.pools import cores

CPU_SHARE = 1 / 20  # of the trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=size, nargs="+", default=[(16, 2), (256, 8), (1024, 32)])
    parser.add_argument("--cells", type=float, default=2e11, help="trials x rounds x dim")
    parser.add_argument("--devices", nargs="+", choices=["cuda", "cpu"], default=["cuda", "cpu"])
    args = parser.parse_args()
    print(f"{'size':10}{'device':10}{'runs/s':>16}{'ns a cell':>12}")
    for rounds, dim in args.sizes:
        for device in args.devices:
            share, name = (1, "GPU") if device == "cuda" else (CPU_SHARE, f"{cores()} cores")
            trials = max(2000, int(share * args.cells / rounds / dim))
            rate = audit_rate(rounds, dim, trials, cores(), device)
            cost = 1e9 / rate / rounds / dim
            print(f"{f'{rounds}x{dim}':10}{name:10}{rate:16,.0f}{cost:12.4f}", flush=True)


if __name__ == "__main__":
    main()
