"""Read [tool.dpverify], and refuse a mistake in it before any gate runs."""

import difflib
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dpverify.audits.claims import make_claim
from dpverify.audits.errors import InputError
from dpverify.gates import schema
from dpverify.readers.sources import open_text

_LARGEST_CONFIG = 10_000_000
_REQUIRED = {
    "privacy": (),
    "regret": ("learner", "losses", "epsilon"),
    "growth": ("learner", "losses", "epsilon", "rounds", "exponent"),
}


@dataclass(frozen=True)
class Gate:
    """One table of the configuration, with Python's spelling of its keys."""

    kind: str
    name: str
    options: dict[str, Any]


@dataclass(frozen=True)
class Suite:
    """A whole configuration. Paths in it start from the folder of `path`."""

    path: Path
    gates: tuple[Gate, ...]
    version: int = 1
    false_alarm_rate: float = 1e-6
    time: float = 30.0
    seed: int | None = None
    jobs: int | None = None
    baseline_file: str = "dpverify-baseline.json"


def parse_toml(text: str, path: Path) -> Any:
    """The [tool.dpverify] table of a TOML document, or None."""
    try:
        tools = tomllib.loads(text).get("tool")
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    if not isinstance(tools, dict):
        return None
    for name in difflib.get_close_matches("dpverify", [*tools], cutoff=0.75):
        if name != "dpverify":
            raise InputError(f"{path} has [tool.{name}]; did you mean [tool.dpverify]?")
    return tools.get("dpverify")


def _section(path: Path) -> Any:
    with open_text(path, _LARGEST_CONFIG) as file:
        return parse_toml(file.read(), path)


def read_config(config: str | Path | None = None, **overrides: Any) -> Suite:
    """Read a file, a folder's pyproject.toml, or the nearest one at or above this folder."""
    if config is None:
        here = Path.cwd()
        nearby = (folder / "pyproject.toml" for folder in (here, *here.parents))
        path = next((file for file in nearby if file.is_file()), None)
        if path is None:
            raise InputError("there is no pyproject.toml here or above; run dpverify init")
    else:
        path = Path(config) / "pyproject.toml" if Path(config).is_dir() else Path(config)
    return build_suite(_section(path), path, overrides)


def build_suite(section: Any, path: Path, overrides: dict[str, Any]) -> Suite:
    """Validate the [tool.dpverify] table of `path`."""
    if not isinstance(section, dict):
        raise InputError(f"{path} has no [tool.dpverify] section; run dpverify init to write one")
    plain = {key: value for key, value in section.items() if key not in schema.GATES}
    settings = schema.validated(plain, schema.SUITE, f"{path}: [tool.dpverify]")
    given = {key: value for key, value in overrides.items() if value is not None}
    settings |= schema.validated(given, schema.SUITE, "check")
    gates = []
    for kind in schema.GATES:
        tables = section.get(kind, [])
        tables = tables if isinstance(tables, list) else [tables]
        for number, table in enumerate(tables, 1):
            if not isinstance(table, dict):
                raise InputError(f"{path}: write each {kind} gate as [[tool.dpverify.{kind}]]")
            gates.append(_gate(kind, table, f"{path}: {kind} gate {number}"))
    if not gates:
        raise InputError(
            f"{path} declares no gates, so nothing could fail; add a [[tool.dpverify.privacy]]"
        )
    name, count = Counter(gate.name for gate in gates).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path}: {count} gates are called {name!r}; give each its own name")
    return Suite(path.absolute(), tuple(gates), **settings)


def _gate(kind: str, table: dict[str, Any], place: str) -> Gate:
    options = schema.validated(table, schema.GATES[kind], place)
    if missing := [key for key in _REQUIRED[kind] if key not in options]:
        raise InputError(f"{place} needs {' and '.join(missing)}")
    try:
        make_claim(
            **{key: options[key] for key in ("epsilon", "delta", "mu", "rho") if key in options}
        )
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    if kind == "privacy":
        if ("subject" in options) == ("samples" in options):
            raise InputError(f'{place} needs either subject, such as "mine.py:release", or samples')
        if ("a" in options) != ("b" in options) or ("a" in options and "inputs" in options):
            raise InputError(f"{place}: give the pair as both a and b, or as inputs")
        name = f"privacy of {options.get('subject') or options['samples'][0]}"
    else:
        if "tolerance" in options and not options.get("baseline"):
            raise InputError(f"{place}: tolerance goes with baseline = true")
        name = f"{kind} of {options['learner']} on {options['losses']}"
    return Gate(kind, options.pop("name", name), options)
