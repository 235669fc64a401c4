"""Write a first configuration."""

import json
from pathlib import Path
from typing import Any

from dpverify.audits.errors import InputError
from dpverify.audits.files import write_atomically
from dpverify.gates.config import build_suite, parse_toml
from dpverify.readers.sources import open_text

_SUITE = """\
[tool.dpverify]
version = 1
false-alarm-rate = 1e-6  # for all gates together
time = 20  # seconds, for all gates together
"""
_EXAMPLES = """
# These gates run a built-in learner. To gate your own function, write:
#   [[tool.dpverify.privacy]]
#   subject = "mine.py:release"
#   epsilon = 1
#   a = [0, 0, 0]  # two neighbouring inputs
#   b = [0, 0, 1]
[[tool.dpverify.privacy]]
subject = "hedge"
epsilon = 1
rounds = 4
dim = 2
trials = 1e6

[[tool.dpverify.regret]]
learner = "hedge"
losses = "gap"
rounds = 4096
dim = 2
epsilon = 1
bound = "theorem"
"""


def write_starter(path: Path, gate: dict[str, Any]) -> None:
    """Add [tool.dpverify] to `path`, with this privacy gate or else with examples."""
    text = ""
    if path.exists():
        with open_text(path) as file:
            file.reconfigure(newline="")  # type: ignore[attr-defined]
            text = file.read()
        if parse_toml(text, path) is not None:
            raise InputError(
                f"{path} already has [tool.dpverify]; edit it, then run dpverify check"
            )
    # JSON's strings, numbers and lists are also TOML's.
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in gate.items()]
    section = _SUITE + ("\n[[tool.dpverify.privacy]]\n" + "".join(lines) if gate else _EXAMPLES)
    if text:
        section = ("\n" if text.endswith("\n") else "\n\n") + section
    text += section.replace("\n", "\r\n") if "\r\n" in text else section
    build_suite(parse_toml(text, path), path, {})
    mode = path.stat().st_mode if path.exists() else None
    write_atomically(path.resolve(), text)
    if mode is not None:
        path.chmod(mode)
