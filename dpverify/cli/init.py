"""Write a first [tool.dpverify] section into pyproject.toml."""

import argparse
import json
import os
from pathlib import Path

_GATE_KEYS = "subject epsilon delta inputs around neighbours bounds rounds dim"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of `dpverify init`."""
    add = parser.add_argument
    add("subject", nargs="?", help="what to gate, such as mine.py:release (default: examples)")
    add("--epsilon", type=float, help="the claim")
    add("--delta", type=float)
    add("--inputs", nargs=2, metavar=("A", "B"), help="files with two neighbouring inputs")
    add("--around", metavar="FILE", help="search for the pair near this input")
    add("--neighbours", choices=["l1", "linf", "replace", "add-remove"])
    add("--bounds", nargs=2, type=float, metavar=("LOW", "HIGH"), help="the range of a record")
    add("--rounds", type=int, help="for a learner")
    add("--dim", type=int, help="for a learner")
    add("--config", default="pyproject.toml", metavar="FILE", help="the file to add to, or create")
    add("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    """Add the section. What the file already holds stays as it is."""
    from dpverify.audits.errors import InputError
    from dpverify.gates.starter import write_starter

    path = Path(args.config)
    gate = {key: getattr(args, key) for key in _GATE_KEYS.split() if getattr(args, key) is not None}
    if gate and (args.subject is None or args.epsilon is None):
        raise InputError(
            "give both a subject and its claim, as in: "
            "dpverify init mine.py:release --epsilon 1 --inputs a.json b.json"
        )

    def from_config(file: str) -> str:
        if not Path(file).is_file():
            raise InputError(f"there is no file {file}; check the path")
        return Path(os.path.relpath(file, path.parent)).as_posix()

    file, _, attribute = gate.get("subject", "").rpartition(":")
    if file.endswith(".py"):
        gate["subject"] = f"{from_config(file)}:{attribute}"
    if attribute and file and not (args.inputs or args.around or args.rounds):
        raise InputError(
            "give --inputs A B or --around A for a function, or --rounds for a learner"
        )
    if args.inputs:
        gate["inputs"] = [from_config(each) for each in args.inputs]
    if args.around:
        gate["around"] = from_config(args.around)
    write_starter(path, gate)
    done = f"Added [tool.dpverify] to {path}. Run the gates with: dpverify check"
    print(json.dumps({"config": str(path)}) if args.json else done)
    return 0
