"""The keys that [tool.dpverify] takes, and what each must hold."""

import difflib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from dpverify.audits.errors import InputError


@dataclass(frozen=True)
class Rule:
    """`wanted` completes the sentence "it must be ..."."""

    wanted: str
    holds: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value


def _real(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < math.inf


def _whole(least: int) -> Rule:
    def holds(value: Any) -> bool:
        return _real(value) and value == int(value) and value >= least

    return Rule(f"a whole number of {least} or more", holds, int)


def _one_of(*words: str) -> Rule:
    return Rule("one of " + ", ".join(f'"{word}"' for word in words), lambda value: value in words)


def _two(wanted: str, each: Callable[[Any], bool]) -> Rule:
    def holds(value: Any) -> bool:
        return isinstance(value, list) and len(value) == 2 and all(map(each, value))

    return Rule(wanted, holds, tuple)


def _rising(value: Any) -> bool:
    whole = isinstance(value, list) and len(value) > 1 and all(map(_whole(2).holds, value))
    return whole and value == sorted(set(value))


# Regret is judged by a t test, which needs a sample of some size.
FEWEST_REGRET_TRIALS = 30

_TEXT = Rule("text in quotes", lambda value: isinstance(value, str) and bool(value.strip()))
_FLAG = Rule("true or false", lambda value: isinstance(value, bool))
_POSITIVE = Rule("a number above 0", lambda value: _real(value) and value > 0)
_SIZE = Rule("a number of 0 or more", lambda value: _real(value) and value >= 0)
_ANY = Rule("a value", lambda value: True)
_FILES = _two('two files, such as ["a.json", "b.json"]', _TEXT.holds)

SUITE = {
    "version": Rule("1; a later one needs a newer dpverify", lambda v: _real(v) and v == 1),
    "false-alarm-rate": Rule("between 1e-12 and 0.5", lambda v: _real(v) and 1e-12 <= v <= 0.5),
    "time": _POSITIVE,
    "seed": _whole(0),
    "jobs": Rule("a whole number", lambda value: type(value) is int and value != 0),
    "baseline-file": _TEXT,
}
_LEARNER = {
    "name": _TEXT,
    "epsilon": _SIZE,
    "delta": _SIZE,
    "losses": _TEXT,
    "rounds": _whole(1),
    "dim": _whole(1),
    "fault": _TEXT,
    "aggregator": _TEXT,
    "noise": _TEXT,
    "bandit": _FLAG,
    "geometry": _TEXT,
    "actions": _ANY,
    "batch": Rule('a whole number, or "auto"', lambda v: v == "auto" or _whole(1).holds(v)),
    "restarts": _FLAG,
    "eta": _POSITIVE,
    "gamma": _SIZE,
    "target": _TEXT,
    "error-cap": _POSITIVE,
    "clip": _FLAG,
}
_MEASURED = {**_LEARNER, "learner": _TEXT, "trials": _whole(FEWEST_REGRET_TRIALS)}
GATES = {
    "regret": {
        **_MEASURED,
        "bound": Rule('a number, or "theorem"', lambda value: _real(value) or value == "theorem"),
        "baseline": _FLAG,
        "tolerance": _SIZE,
    },
    "growth": {
        **_MEASURED,
        "rounds": Rule(
            "two or more rising horizons, such as [4096, 65536]",
            _rising,
            lambda value: [int(rounds) for rounds in value],
        ),
        "exponent": Rule(
            "at least 0 and below 1, since regret never grows faster than the horizon",
            lambda value: _real(value) and 0 <= value < 1,
        ),
    },
    "privacy": {
        **_LEARNER,
        "subject": _TEXT,
        "mu": _SIZE,
        "rho": _SIZE,
        "a": _ANY,
        "b": _ANY,
        "inputs": _FILES,
        "samples": _FILES,
        "around": _ANY,
        "neighbours": _one_of("l1", "linf", "replace", "add-remove"),
        "bounds": _two("two numbers, such as [0, 1]", _real),
        "special-values": _FLAG,
        "method": _one_of("sampling", "alignment", "all"),
        "float-bits": _FLAG,
        "secure": _FLAG,
        "trials": _whole(1),
    },
}


def nearest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    options = sorted(choices)
    close = difflib.get_close_matches(word.lower(), options, n=1, cutoff=0.5)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(options)}"


def validated(table: dict[str, Any], rules: dict[str, Rule], place: str) -> dict[str, Any]:
    """Check a table, and return it keyed by Python's names. Keys may use - or _."""
    options = {}
    for written, value in table.items():
        key = written.replace("_", "-")
        if key not in rules:
            if key in SUITE:
                hint = "it belongs directly under [tool.dpverify], above the first gate"
            else:
                hint = nearest(key, [*rules, *GATES] if rules is SUITE else rules)
            raise InputError(f"{place} has no key {written!r}; {hint}")
        if not rules[key].holds(value):
            raise InputError(f"{place}: {written} must be {rules[key].wanted}; got {value!r:.60}")
        if key.replace("-", "_") in options:
            raise InputError(f"{place} sets {key} twice; keep one")
        options[key.replace("-", "_")] = rules[key].convert(value)
    return options
