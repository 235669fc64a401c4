"""The state that users' code can reach, so that runs on unreal noise leave nothing in it."""

import contextvars
import copy
import dis
import gc
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from operator import is_not
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from dpverify_audits.runtime.outputs import NUMBERS

MOST_OBJECTS, MOST_BYTES = 50_000, 1 << 28  # the nearest come first
_MOST_ITEMS = 5000  # of one container, that are looked into
_ATOMS = NUMBERS | {str, bytes, type(None)}
_LIBRARY_DEPTH = 4
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_ABSENT = object()


class Snapshot:
    """Follows closures, the globals that code names, attributes and containers.

    Objects of libraries' classes are looked into, for generators, but are not restored: they may
    stand for a connection or a file.
    """

    def __init__(self, code: Any) -> None:
        self.objects: list[Any] = []
        self._names: dict[tuple[int, str], tuple[Any, Any]] = {}  # the owner, and the value
        self._contents: dict[int, tuple[Any, Any]] = {}  # a container, and a copy of it
        self._package, self._bytes = str(getattr(code, "__module__", "")).partition(".")[0], 0
        waiting = deque([(code, 0)])
        seen: dict[int, Any] = {}
        while waiting and len(seen) < MOST_OBJECTS:
            value, depth = waiting.popleft()
            if id(value) in seen or depth > _LIBRARY_DEPTH:
                continue
            seen[id(value)] = value
            inner, is_own = self._open(value, keep=not depth)
            depth += bool(depth or not is_own)
            waiting.extend((each, depth) for each in inner if type(each) not in _ATOMS)

    def substitute(self, stand_in: Callable[[Any], Any]) -> list[Callable[[], None]]:
        """Replace each value that has a stand-in. Return the calls that put them back."""
        places = [(v, partial(_bind, o, name)) for (_, name), (o, v) in self._names.items()]
        for container, before in self._contents.values():
            if isinstance(container, dict | list):
                items = before.items() if isinstance(before, dict) else enumerate(before)
                setter = container.__setitem__
                places += [(v, partial(setter, key)) for key, v in islice(items, _MOST_ITEMS)]
        undo: list[Callable[[], None]] = []
        for value, put in places:
            if type(value) not in _ATOMS and (other := stand_in(value)) is not None:
                with suppress(Exception):  # a container that refuses to change
                    put(other)
                    undo.append(partial(put, value))
        return undo

    def has_shrunk(self) -> bool:
        """Whether the code has taken from a store, as it does from one of noise."""
        stores = (each for each in self._contents.values() if isinstance(each[0], list | deque))
        return any(len(container) < len(before) for container, before in stores)

    def restore(self, first: "Snapshot") -> None:
        """Give whatever has changed since this snapshot the value that it had in the `first`.

        What changed only between the two was set up by a first call, and stays.
        """
        for (key, name), (owner, value) in self._names.items():
            if _attribute(owner, name) is not value:
                with suppress(Exception):
                    _bind(owner, name, first._names.get((key, name), (owner, value))[1])
        for key, (container, before) in self._contents.items():
            with suppress(Exception):
                _refill(container, before, first._contents.get(key, (container, before))[1])

    def _is_own(self, module: Any) -> bool:
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        package = str(module).partition(".")[0]
        if package in sys.stdlib_module_names or package.startswith("dpverify"):
            return False
        return package == self._package or not file.startswith(_INSTALLED)

    def _open(self, value: Any, keep: bool) -> tuple[list[Any], bool]:
        """What `value` holds, and whether that is the user's. With `keep`, note its state."""
        kind = type(value)
        if issubclass(kind, dict | list | set | deque | tuple | frozenset):
            held = dict(dict.items(value)) if isinstance(value, dict) else list(value)
            if keep and not isinstance(value, tuple | frozenset):
                self._contents[id(value)] = value, held
            return list(
                islice(held.values() if isinstance(held, dict) else held, _MOST_ITEMS)
            ), True
        if issubclass(kind, np.ndarray):
            self._bytes += value.nbytes
            if keep and value.flags.writeable and self._bytes < MOST_BYTES:
                self._contents[id(value)] = value, copy.copy(value)
            return [], True
        if kind is CellType:
            return self._attributes(value, ["cell_contents"], keep), True
        if kind is FunctionType:
            inner = [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
            return [*inner, vars(value), *self._globals(value, keep)], True
        if kind is partial:
            return [value.func, value.args, value.keywords], True
        if issubclass(kind, type):
            names = [n for n in vars(value) if n[:2] != "__" or n in ("__call__", "__init__")]
            is_own = self._is_own(value.__module__)
            return [*value.__bases__, *self._attributes(value, names, keep)] if is_own else [], True
        if issubclass(kind, ModuleType):
            return [], False
        self.objects.append(value)
        if callable(value) and kind.__name__.endswith(("method", "method-wrapper")):
            return [getattr(value, name, None) for name in ("__self__", "__func__")], True
        if kind is SimpleNamespace or self._is_own(kind.__module__):
            slots = [name for each in kind.__mro__ for name in vars(each).get("__slots__", ())]
            inner = self._attributes(value, slots, keep)
            return [kind, *inner, vars(value) if kind.__dictoffset__ else None], True
        if kind is contextvars.ContextVar:
            return [value.get(None)], False
        if kind is property:
            return [value.fget], True
        return [vars(value)] if kind is threading.local else gc.get_referents(value), False

    def _globals(self, function: FunctionType, keep: bool) -> list[Any]:
        module = sys.modules.get(function.__globals__.get("__name__", ""))
        names, assigned = names_in(function.__code__)
        found = [function.__globals__.get(name) for name in names]
        if module is None or vars(module) is not function.__globals__:  # as in a doctest
            if keep:
                self._contents[id(function.__globals__)] = (
                    function.__globals__,
                    dict(function.__globals__),
                )
            return found
        if not self._is_own(module.__name__):
            return []
        for each in [module, *(each for each in found if isinstance(each, ModuleType))]:
            if self._is_own(each.__name__):
                named = [key for key in names if key in vars(each) or key in assigned]
                found += self._attributes(each, named, keep)
        return found

    def _attributes(self, owner: Any, names: list[str], keep: bool) -> list[Any]:
        values = [_attribute(owner, name) for name in names]
        for name, value in zip(names, values, strict=True) if keep else ():
            self._names[id(owner), name] = owner, value
        return values


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


@cache
def names_in(code: CodeType) -> tuple[set[str], set[str]]:
    """The globals and attributes that this code names, and the globals that it assigns."""
    named = [each for each in _instructions(code) if each.opcode in dis.hasname]
    return {e.argval for e in named}, {e.argval for e in named if e.opname == "STORE_GLOBAL"}


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, type | ModuleType):
        return vars(owner).get(name, _ABSENT)
    with suppress(AttributeError, ValueError):  # an empty slot or cell
        return object.__getattribute__(owner, name)
    return _ABSENT


def _bind(owner: Any, name: str, value: Any) -> None:
    """A frozen class's own `__setattr__` is passed over."""
    base: Any = type if isinstance(owner, type) else object
    base.__delattr__(owner, name) if value is _ABSENT else base.__setattr__(owner, name, value)


def _refill(container: Any, before: Any, first: Any) -> None:
    if isinstance(container, dict):
        for key in {*container, *before}:
            if dict.get(container, key, _ABSENT) is not before.get(key, _ABSENT):
                container.__setitem__(key, first[key]) if key in first else container.pop(key, None)
    elif isinstance(container, np.ndarray):
        if container.tobytes() != before.tobytes():
            container[...] = first
    elif len(container) != len(before) or any(map(is_not, container, before)):
        container.clear()
        container.update(first) if isinstance(container, set) else container.extend(first)
