"""List the learners, aggregators, loss sequences and planted faults."""

import argparse
import json
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _listing() -> dict[str, list[dict[str, Any]]]:
    from dpverify.learning.aggregation import AGGREGATORS
    from dpverify.learning.catalogue import BUILT_INS, LEARNERS, RUNNING_SUM
    from dpverify.learning.faults import FAULTS
    from dpverify.learning.sequences import SEQUENCES

    def named(summaries: dict[str, str]) -> list[dict[str, Any]]:
        return [{"name": name, "summary": summary} for name, summary in summaries.items()]

    keys = ("name", "learner", "harms", "summary", "settings")
    return {
        "learners": named({name: entry.summary for name, entry in LEARNERS.items()}),
        "mechanisms": named({RUNNING_SUM: BUILT_INS[RUNNING_SUM].summary}),
        "aggregators": named(AGGREGATORS),
        "sequences": named(SEQUENCES),
        "faults": [{key: getattr(fault, key) for key in keys} for fault in FAULTS],
    }


def run(args: argparse.Namespace) -> int:
    listing = _listing()
    if args.json:
        print(json.dumps(listing))
        return 0
    faults = listing.pop("faults")
    for harm in ("privacy", "regret"):
        homes: dict[tuple[str, str], list[str]] = {}
        for fault in faults:
            if fault["harms"] == harm:
                homes.setdefault((fault["name"], fault["summary"]), []).append(fault["learner"])
        listing[f"faults that harm {harm}"] = [
            {"name": name, "summary": f"{summary} [{', '.join(learners)}]"}
            for (name, summary), learners in homes.items()
        ]
    sections = (
        "\n".join([f"{title.capitalize()}", *(f"  {e['name']:<21}{e['summary']}" for e in entries)])
        for title, entries in listing.items()
    )
    print("\n\n".join(sections))
    return 0
