"""Early validation of the options that several commands share."""

import difflib
import math
import secrets
from collections.abc import Iterable
from numbers import Real
from typing import Any

from dpverify.audits.errors import InputError


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def whole(name: str, value: Any, least: int = 1, most: float = 1e15) -> int:
    """A whole number in range; 1e7 is one."""
    if not _is_number(value) or not least <= value <= most or value != int(value):
        raise InputError(
            f"{name} must be a whole number from {least} to {most:,.0f}; got {value!r}"
        )
    return int(value)


def positive(name: str, value: Any, *, infinite: bool = False) -> float:
    if not _is_number(value) or not value > 0 or (value == math.inf and not infinite):
        raise InputError(
            f"{name} must be a {'' if infinite else 'finite '}number above 0; got {value!r}"
        )
    return float(value)


def fraction(name: str, value: Any, example: float, *, zero: bool = False) -> float:
    if not _is_number(value) or not (0 < value < 1 or (zero and value == 0)):
        raise InputError(f"{name} must lie between 0 and 1, such as {example:g}; got {value!r}")
    return float(value)


def seed_or_entropy(seed: Any) -> int:
    """The given seed, or a fresh one that is short enough to type."""
    return secrets.randbits(32) if seed is None else whole("seed", seed, 0, 2**128)


def threads(jobs: Any) -> int | None:
    return None if jobs is None or jobs == -1 else whole("jobs", jobs, 1, 1024)


def one_of(kind: str, value: Any, known: Iterable[str]) -> str:
    """A known name, or an error that suggests the nearest."""
    names = list(known)
    if isinstance(value, str) and value in names:
        return value
    near = difflib.get_close_matches(str(value).lower(), names, n=1)
    hint = f"did you mean {near[0]!r}? " if near else ""
    raise InputError(f"unknown {kind} {value!r}; {hint}choose from {', '.join(names)}")


def unused(subject: str, **options: Any) -> None:
    """Refuse options that would otherwise be silently ignored."""
    given = [name for name, value in options.items() if value is not None and value is not False]
    if given:
        raise InputError(f"{given[0].replace('_', '-')} does not apply to {subject}; leave it out")
