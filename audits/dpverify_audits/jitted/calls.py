"""How to call compiled code from compiled code: by position, with every type known."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

import numba
from numba.core.errors import NumbaError
from numba.experimental import jitclass

from dpverify_audits.errors import InputError
from dpverify_audits.jitted.cells import is_constant
from dpverify_audits.jitted.source import python_source
from dpverify_audits.mechanisms import unwrapped
from dpverify_audits.runtime.runner import quietly

_NOISE = re.compile(r"\x1b\[\d+m|Failed in nopython mode.*\n")


def numba_cause(error: Exception) -> str:
    """What the compiler refused and where, without its account of its own steps."""
    said = str(error) if type(error).__module__.startswith("numba.") else f"it raised {error!r}"
    return _NOISE.sub("", said).partition("\nDuring:")[0].strip()


class Callee:
    """An `njit` function or a `jitclass`, with any arguments that a `partial` has fixed."""

    def __init__(self, code: Any) -> None:
        self.code, found = code, unwrapped(code)
        self._fixed = found if isinstance(found, partial) else partial(found)
        self.target = self._fixed.func
        self.source, self.is_reentrant = python_source(found)
        self._signature = inspect.signature(getattr(self.source, "func", self.source))
        self.name = self.target.__name__
        try:  # threads would share a fixed argument that the code may write to
            fixed = map(numba.typeof, [*self._fixed.args, *self._fixed.keywords.values()])
            self.is_reentrant &= all(map(is_constant, fixed))
        except (ValueError, NumbaError) as error:
            raise self.refusal("its fixed arguments", error) from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A `jitclass` does not pickle, so it is made again from the class that was written."""
        if unwrapped(self.code) is not self.code or not isinstance(self.target, type):
            return Callee, (self.code,)
        written, kind = self.target.__mro__[1], vars(self.target)["class_type"]
        fields = tuple(kind.struct.items())
        return _class_again, (written, fields, self._fixed.args, self._fixed.keywords)

    def arguments(self, *given: Any, **named: Any) -> tuple[Any, ...]:
        """All by position. A function's last defaults are left to Numba; a class's cannot be."""
        bound = self._signature.bind(*self._fixed.args, *given, **self._fixed.keywords | named)
        last = list(bound.arguments)[-1:]
        bound.apply_defaults()
        count = list(bound.arguments).index(last[0]) + 1 if last else 0
        return tuple(bound.arguments.values())[: None if isinstance(self.target, type) else count]

    @property
    def first_free(self) -> int:
        """The position of the first argument that is not fixed."""
        return len(self._fixed.args)

    def refusal(self, what: str, error: Exception) -> InputError:
        return InputError(
            f"Numba cannot compile {self.name} for {what}; fix it, give it what it takes, or "
            f"remove the decorator:\n{numba_cause(error)}"
        )

    def compiled(self, loop: Any, arguments: Iterable[Any], what: str) -> Any:
        """Compile `loop` for these arguments, if that is not yet done, and return its signature."""
        try:
            kinds = tuple(map(numba.typeof, arguments))
            if kinds not in loop.overloads:
                quietly(partial(loop.compile, kinds))
        except Exception as error:  # on code that it does not support, Numba raises any kind
            raise self.refusal(what, error) from None
        return loop.overloads[kinds].signature


@lru_cache(maxsize=16)
def _jitclass(written: type, fields: tuple[Any, ...]) -> Callable[..., Any]:
    made: Callable[..., Any] = jitclass(written, list(fields))
    return made


def _class_again(written: type, fields: tuple[Any, ...], given: Any, named: Any) -> Callee:
    return Callee(partial(_jitclass(written, fields), *given, **named))
