"""Command-line options for dpverify's assertions.

pytest loads this in every project that has dpverify installed, so it imports nothing heavy.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest

overrides: dict[str, Any] = {}  # the options given, by the names that `audit` has for them


def count(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def pytest_addoption(parser: "pytest.Parser") -> None:
    """Declare the options."""
    group = parser.getgroup("dpverify", "dpverify (these replace the values that tests give)")
    group.addoption("--dpverify-seed", type=int, metavar="N", help="seed of every assertion")
    group.addoption("--dpverify-trials", type=count, metavar="N", help="trials of each audit")
    group.addoption("--dpverify-time", type=float, metavar="SECONDS", help="time of each audit")


def pytest_configure(config: "pytest.Config") -> None:
    """Make the options known to the assertions, until this run of pytest ends."""
    given = {name: config.getoption(f"dpverify_{name}") for name in ("seed", "trials", "time")}
    before = dict(overrides)
    config.add_cleanup(lambda: _set(before))
    _set({name: value for name, value in given.items() if value is not None})


def _set(values: dict[str, Any]) -> None:
    overrides.clear()
    overrides.update(values)
