"""Find a user's code from `file.py:name` or `package.module:name`."""

import hashlib
import importlib
import inspect
import sys
import traceback
import types
from collections.abc import Callable
from contextlib import chdir
from functools import cache, reduce
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from dpverify.options import rules
from dpverify_audits.errors import InputError
from dpverify_audits.jitted.kinds import is_jitted


@cache
def _run_file(path: Path, source: bytes) -> types.ModuleType:
    """The source is an argument so that an edit is seen, and a worker needs no copy of the file."""
    module = types.ModuleType(f"_audited_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(decode_source(source), path, "exec", dont_inherit=True), module.__dict__)
    return module


class Loaded:
    """Calls a user's function or class. It reaches a worker by loading again there, so it works
    for code that holds objects which do not pickle."""

    def __init__(self, place: str, name: str, folder: Path, source: bytes | None) -> None:
        self._origin = (place, name, folder, source)
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        try:
            module = (
                importlib.import_module(place) if source is None else _run_file(Path(place), source)
            )
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f" at line {frame.lineno}" for frame in frames if frame.filename == place]
            raise InputError(
                f"cannot import {place}{''.join(lines[-1:])}: {type(error).__name__}: {error}; "
                "it must import on its own in this environment"
            ) from None
        callables = [
            key
            for key, value in vars(module).items()
            if (callable(value) or is_kernel(value)) and key[0] != "_"
        ]
        try:
            self.__wrapped__: Callable[..., Any] = reduce(getattr, name.split("."), module)  # type: ignore[assignment]
        except AttributeError:
            rules.one_of(f"name in {place}:", name, callables)
        if not (callable(self.__wrapped__) or is_kernel(self.__wrapped__)):
            raise InputError(f"{place}:{name} is not a function or a class; name one that is")
        self.__name__ = name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return Loaded, self._origin


def load(reference: str) -> Loaded:
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise InputError(f"cannot read {reference!r}; write file.py:name or package.module:name")
    if not place.endswith(".py"):
        return Loaded(place, name, Path.cwd(), None)
    path = Path(place).resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {place}: {error.strerror}; check the path") from None
    return Loaded(str(path), name, path.parent, source)


def is_kernel(code: Any) -> bool:
    """Whether it is a learner or an aggregator of the built-ins' kind."""
    return hasattr(code, "calibrate") and not callable(code)


def loaded(value: Any) -> Any:
    """What a reference names, with any change of folder undone. Other values stay as they are."""
    if not is_reference(value):
        return value
    with chdir("."):
        return load(value).__wrapped__


def is_reference(subject: Any) -> bool:
    return isinstance(subject, str) and (":" in subject or subject.endswith(".py"))


def is_learner(code: Any) -> bool:
    """A class is a learner, and so is a factory, which needs two of its settings and no data."""
    found = inspect.unwrap(code)
    if inspect.isclass(found) or (
        is_jitted(found) and inspect.isclass(getattr(found, "func", None))
    ):
        return True
    try:
        parameters = inspect.signature(found).parameters.values()
    except (TypeError, ValueError):
        return False
    needed = {p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD}
    return len(needed - {"rng"}) > 1 and needed <= {"dim", "rounds", "epsilon", "delta", "rng"}


def reference_to(code: Any) -> str:
    """The reference that would load `code` again, or failing that its name."""
    name = getattr(code, "__qualname__", type(code).__name__)
    file = getattr(sys.modules.get(getattr(code, "__module__", "")), "__file__", None)
    if "<" in name or not hasattr(code, "__qualname__") or not str(file).endswith(".py"):
        return name
    path = Path(str(file)).resolve()
    if (path.parent / "__init__.py").exists() and code.__module__ != "__main__":
        return f"{code.__module__}:{name}"
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{name}"
