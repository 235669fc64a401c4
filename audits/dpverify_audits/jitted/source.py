"""The Python behind compiled code, with whatever it calls taken back to Python too."""

from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, ModuleType
from typing import Any

from dpverify_audits.jitted.kinds import is_jitted
from dpverify_audits.mechanisms import unwrapped
from dpverify_audits.runtime.state import names_in


class Rebinder:
    """Copies functions, and passes each value that they name through `replace`."""

    def __init__(self, replace: Callable[["Rebinder", Any], Any]) -> None:
        self.names: set[str] = set()  # that any copied function uses
        self.made: dict[int, tuple[Any, Any]] = {}  # each original, and what stands for it
        self._replace = replace

    def __call__(self, value: Any) -> Any:
        return self.made[id(value)][1] if id(value) in self.made else self._replace(self, value)

    def copy(self, original: Any, function: Any, wrap: Callable[[Any], Any] = lambda f: f) -> Any:
        """It is noted before its names are, since it may call itself."""
        scope = {key: function.__globals__.get(key) for key in ("__name__", "__builtins__")}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        made = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
        made.__kwdefaults__, made.__qualname__ = function.__kwdefaults__, function.__qualname__
        self.made[id(original)] = original, wrap(made)
        names = names_in(function.__code__)[0]
        self.names |= names
        for name in names & function.__globals__.keys():
            scope[name] = self._named(function.__globals__[name], names, 2)
        for cell, old in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self._named(old.cell_contents, names, 2)
        return self.made[id(original)][1]

    def _named(self, value: Any, names: set[str], depth: int) -> Any:
        """A module is copied only if the function takes compiled code from it."""
        if not isinstance(value, ModuleType) or not depth:
            return self(value)
        held = {name: vars(value)[name] for name in names & vars(value).keys()}
        changed = {
            name: new
            for name, old in held.items()
            if isinstance(old, ModuleType) or is_jitted(old)
            if (new := self._named(old, names, depth - 1)) is not old
        }
        if not changed:
            return self(value)
        module = ModuleType(value.__name__)
        vars(module).update(vars(value) | changed)
        return module


def _to_python(rebind: Rebinder, value: Any) -> Any:
    if isinstance(value, partial):
        keywords = {name: rebind(each) for name, each in value.keywords.items()}
        return partial(rebind(value.func), *map(rebind, value.args), **keywords)
    if not is_jitted(value):
        return value
    if not isinstance(value, type):
        return rebind.copy(value, value.py_func)
    written, kind = value.__mro__[1], vars(value)["class_type"]
    cls = type(written.__name__, (written,), {"__module__": written.__module__})
    rebind.made[id(value)] = value, cls
    for name, method in kind.jit_methods.items():
        setattr(cls, name, rebind(method))
    for name, method in kind.jit_static_methods.items():
        setattr(cls, name, staticmethod(rebind(method)))
    for name, methods in kind.jit_props.items():
        setattr(cls, name, property(*(rebind(methods.get(key)) for key in ("get", "set"))))
    return cls


def python_source(code: Any) -> tuple[Any, bool]:
    """The same code in Python, and whether the compiled code may run on several threads at once.

    It may not if it prints, calls back into Python, or starts threads of its own.
    """
    rebind = Rebinder(_to_python)
    source = rebind(unwrapped(code))
    options = (getattr(original, "targetoptions", {}) for original, _ in rebind.made.values())
    is_parallel = any(each.get("parallel") for each in options)
    return source, not (is_parallel or rebind.names & {"print", "objmode"})
