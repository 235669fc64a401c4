"""Play Laplace and normal draws from a tape, and hold every other NumPy draw fixed."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import scipy

from dpverify.audits.arrays import Floats

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (np.__file__, scipy.__file__, __file__)
)


class TapeEnded(BaseException):
    """The mechanism wants more noise than the tape holds. `except Exception` must not hide it."""


@dataclass(frozen=True)
class Draw:
    """One call for noise."""

    source: str
    scales: Floats


class Tape(np.random.Generator):
    """A generator that plays a tape during `playing`, and is an ordinary one at other times."""

    def __init__(self) -> None:
        super().__init__(np.random.PCG64())
        self.cells: Floats | None = None
        self.position = 0
        self.calls: list[tuple[bool, int]] = []  # Gaussian or not, and how many cells
        self.draws: list[Draw] | None = None
        self.drew_aside = False
        self.reseeded = False
        self._seed, self._state = -1, self.bit_generator.state

    def play(self, call: Callable[[], Any], cells: Floats, seed: int, record: bool) -> Any:
        """Run `call` with these cells as its noise and `seed` behind its other draws."""
        if seed != self._seed:
            self._seed, self._state = seed, np.random.PCG64(seed).state
        self.bit_generator.state = self._state
        np.random.set_bit_generator(self.bit_generator)  # type: ignore[attr-defined,unused-ignore]
        self.cells, self.position, self.calls = cells, 0, []
        self.draws = [] if record else None
        try:
            return call()
        finally:
            self.cells = None
            self.drew_aside = self.bit_generator.state != self._state

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        if self.cells is None:
            return super().laplace(loc, scale, size)
        return self._take(False, loc, scale, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        if self.cells is None:
            return super().normal(loc, scale, size)
        return self._take(True, loc, scale, size)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        if out is not None:
            out[...] = self.normal(size=out.shape)
            return out
        return self.normal() if size is None else self.normal(size=size).astype(dtype)

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        return super().spawn(n_children) if self.cells is None else [self] * n_children

    def __deepcopy__(self, memo: Any) -> np.random.Generator:
        # A copy repeats its original's draws, so it must not take fresh cells.
        self.reseeded = True
        return np.random.default_rng(0)

    def _take(self, gaussian: bool, loc: Any, scale: Any, size: Any) -> Any:
        assert self.cells is not None
        scalars = isinstance(loc, int | float) and isinstance(scale, int | float)
        shape = () if size is None else tuple(size) if np.iterable(size) else (size,)
        if not scalars:
            loc, scale = np.asarray(loc, float), np.asarray(scale, float)
            shape = np.broadcast_shapes(loc.shape, scale.shape) if size is None else shape
            loc, scale = np.broadcast_to(loc, shape), np.broadcast_to(scale, shape)
        if scale < 0 if scalars else (scale < 0).any():
            raise ValueError("scale < 0")
        start, count = self.position, int(math.prod(shape))
        self.position += count
        if self.position > len(self.cells):
            raise TapeEnded
        self.calls.append((gaussian, count))
        if self.draws is not None:
            self.draws.append(Draw(_caller(), np.broadcast_to(scale, shape).astype(float).ravel()))
        if size is None and not shape:
            return float(loc + scale * self.cells[start])
        return np.asarray(loc + scale * self.cells[start : self.position].reshape(shape))

    @contextmanager
    def installed(self, namespaces: Iterable[dict[str, Any]]) -> Iterator[None]:
        """Stand in for `np.random`, and for what these modules took from it at import."""
        module = vars(np.random)
        fresh = np.random.default_rng

        def reseed(seed: Any = None) -> None:
            self.reseeded |= seed is not None

        players: dict[str, Callable[..., Any]] = {
            "laplace": self.laplace,
            "normal": self.normal,
            "standard_normal": self.standard_normal,
            "randn": lambda *shape: self.standard_normal(shape or None),
            "default_rng": lambda seed=None: self if seed is None else fresh(seed),
            "seed": reseed,
        }
        stand_ins = {
            id(module[name]): self._switch(module[name], players[name]) for name in players
        }
        with ExitStack() as undo:
            # Whoever kept this generator must not inherit its public seed.
            undo.callback(setattr, self.bit_generator, "state", np.random.PCG64().state)
            undo.callback(module["set_state"], module["get_state"](legacy=False))
            undo.callback(module["set_bit_generator"], module["get_bit_generator"]())
            for namespace in (module, *namespaces):
                for name, value in list(namespace.items()):
                    is_generator = issubclass(type(value), np.random.Generator)
                    if is_generator or id(value) in stand_ins:
                        undo.callback(namespace.__setitem__, name, value)
                        namespace[name] = self if is_generator else stand_ins[id(value)]
            yield

    def _switch(self, real: Callable[..., Any], player: Callable[..., Any]) -> Callable[..., Any]:
        """A module imported during a run may keep a stand-in, which must outlive the audit."""

        def stand_in(*arguments: Any, **keywords: Any) -> Any:
            return (real if self.cells is None else player)(*arguments, **keywords)

        return stand_in


def _caller() -> str:
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
