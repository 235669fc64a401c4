"""Stages and aggregators around users' kernels, which see no loss and no sampler.

None of this is kept on disk, where an edit to a function that the kernel calls would go unnoticed.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba

from dpverify_kernels.aggregators import EXTRA, SCALE, Aggregate
from dpverify_kernels.block import Block, Stage, copy, noisy_sums
from dpverify_kernels.jit import OPTIONS, Floats
from dpverify_kernels.random.noise import NoiseSource, Sampler

_RAISED = (
    "your kernel raised an exception, though not in its trial run; call it directly to see why"
)


def _compile(function: Callable[..., None]) -> Any:
    compiled = numba.njit(function, **OPTIONS)
    compiled.may_raise = True  # which the driver reads
    return compiled


def users_kernel(function: Callable[..., Any], checked: bool = False) -> Any:
    """It may allocate. If `checked`, an index out of bounds raises IndexError."""
    written = getattr(function, "py_func", function)
    return numba.njit(written, **OPTIONS | {"_nrt": True}, boundscheck=checked)


@cache
def guarded(kernel: Any, error: type[Exception]) -> Any:
    """The kernel, with any exception of its own replaced by `error`."""

    def call(*arguments: Any) -> None:
        has_raised = False
        try:
            kernel(*arguments)
        except Exception:
            has_raised = True
        if has_raised:
            raise error(_RAISED)

    return users_kernel(call)


@cache
def leader_stage(predict: Any) -> Stage:
    def stage(t: int, block: Block) -> None:
        noisy_sums(block)
        copy(block.channel, block.work)  # alignment reads the channel, so it must stay as it is
        predict(t, block.work, block.constants[0], block.memory, block.play)

    return cast(Stage, _compile(stage))


@cache
def bandit_stages(predict: Any, update: Any) -> tuple[Stage, Stage]:
    def first(t: int, block: Block) -> None:
        predict(t, block.coins, block.constants[0], block.memory, block.play)

    def second(t: int, block: Block) -> None:
        play = block.work[1:]
        copy(block.channel, block.work[:1])
        copy(block.play, play)
        update(t, block.work[0], block.constants[0], block.memory, play)

    return _compile(first), _compile(second)


@cache
def aggregator(mix: Any) -> Aggregate:
    """`shape` ends with the draws in a round. The registers are the zero, those, and the memory."""

    def aggregate(
        t: int, shape: Floats, draw: Sampler, source: NoiseSource, store: Floats, out: Floats
    ) -> None:
        count = int(shape[EXTRA])
        for k in range(count):
            draw(source, 1, shape[SCALE], store[0], store[1 + k])
        mix(t, store[1 : 1 + count], store[1 + count :], out)

    return cast(Aggregate, _compile(aggregate))
