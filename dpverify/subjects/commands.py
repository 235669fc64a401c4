"""Write out the command that repeats an audit."""

import os
import shlex
from numbers import Real
from typing import Any

from dpverify.results import Subject


def _words(value: Any) -> list[str] | None:
    """A value as command-line words, or None if it lives only in Python."""
    if value is True:
        return []
    if isinstance(value, str | os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, Real):
        return [str(value).removesuffix(".0")]
    return None


def command(subject: Subject, keywords: dict[str, Any]) -> str:
    """A shell command if every argument can be typed; else the call, with data left as `...`."""
    given = {
        key: value for key, value in keywords.items() if value is not None and value is not False
    }
    flags: dict[str, list[str] | None] = {}
    for key, value in given.items():
        several = key in ("inputs", "samples", "bounds")
        parts = [_words(each) for each in (value if several else [value])]
        is_data = key in ("inputs", "around")
        from_files = all(isinstance(each, os.PathLike) for each in (value if several else [value]))
        typable = None not in parts and (from_files or not is_data)
        flags[key] = [word for part in parts for word in part or ()] if typable else None
    if None not in flags.values() and (
        ":" in subject.name or subject.kind in ("builtin", "samples")
    ):
        words = ["dpverify", "audit"] + [subject.name] * (subject.kind != "samples")
        for key, values in flags.items():
            words += [f"--{key.replace('_', '-')}", *(values or ())]
        return shlex.join(words)
    arguments = [] if subject.kind == "samples" else [subject.name.rpartition(":")[2]]
    if subject.kind == "builtin":
        arguments = [repr(subject.name)]
    arguments += ["a", "b"] * ("inputs" in given)
    for key, value in given.items():
        if key == "no_stop_early":
            arguments.append("stop_early=False")
        elif key != "inputs":
            arguments.append(f"{key}={'...' if flags[key] is None else repr(value)}")
    return f"dpverify.audit({', '.join(arguments)})"
