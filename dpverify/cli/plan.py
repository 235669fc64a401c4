"""Rank the methods by their regret guarantee, from public values only."""

import argparse
import json

from dpverify.pytest_plugin import count


def share(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rounds", type=count, required=True, help="the horizon")
    add("--dim", type=count, required=True, help="experts, arms or coordinates")
    add("--epsilon", type=float, required=True)
    add("--delta", type=float, default=0.0, help="above 0, it admits Gaussian noise")
    add("--share", type=share, default=0.1, help="the price to get under: 0.1 (default) or 10%%")
    add(
        "--learner",
        default="hedge",
        help="hedge (default), sphere, cube, ftrl, exp3 or bandit-linear",
    )
    add("--geometry", help="the decision set of ftrl or bandit-linear")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    from dpverify.planning import plan

    found = plan(
        args.learner, rounds=args.rounds, dim=args.dim, epsilon=args.epsilon, delta=args.delta,
        share=args.share, geometry=args.geometry,
    )  # fmt: skip
    print(json.dumps(found.to_json(), allow_nan=False) if args.json else found)
    return 0
