"""Regularised leaders: play the x that minimises eta <x, noisy sums> + R(x).

A play reads the losses only through the noisy sums, so it is as private as they are.
"""

import math

from dpverify_kernels.block import Block, copy, fill, noisy_sums
from dpverify_kernels.elementary import exp, larger, log, smaller
from dpverify_kernels.jit import kernel
from dpverify_kernels.maps import softmax, to_ball, to_cube


@kernel
def hedge(t: int, block: Block) -> None:
    """Entropy on the simplex."""
    noisy_sums(block)
    softmax(block.channel, block.constants[0], block.work, block.play)


@kernel
def sphere(t: int, block: Block) -> None:
    """|x|^2 / 2 on the unit ball."""
    noisy_sums(block)
    to_ball(block.channel, block.constants[0], 1.0, block.work, block.play)


@kernel
def cube(t: int, block: Block) -> None:
    """|x|^2 / 2 on the cube."""
    noisy_sums(block)
    to_cube(block.channel, block.constants[0], block.play)


@kernel
def sums(t: int, block: Block) -> None:
    """The noisy sums themselves: a running sum, or the input to an argmin written in Python."""
    noisy_sums(block)
    copy(block.channel, block.play)


@kernel
def p_ball(t: int, block: Block) -> None:
    """|x|_p^2 / (2 (p - 1)) on the unit p-norm ball, for 1 < p <= 2. Constants: eta, p."""
    noisy_sums(block)
    eta, p = block.constants[0], block.constants[1]
    q = p / (p - 1)
    largest, total = block.work[0], block.work[1]
    dim, lanes = block.play.shape
    fill(largest, 1e-300)
    fill(total, 1e-200)
    for i in range(dim):
        row = block.channel[i]
        for lane in range(lanes):
            largest[lane] = larger(abs(row[lane]), largest[lane])
    for i in range(dim):
        row, play = block.channel[i], block.play[i]
        for lane in range(lanes):
            share = abs(row[lane]) / largest[lane]
            power = exp((q - 1) * log(share))
            play[lane] = math.copysign(power, -row[lane])
            total[lane] += power * share
    for lane in range(lanes):
        norm = exp(log(total[lane]) / q)  # the q-norm of the sums, over their largest
        total[lane] = smaller(1.0, eta * (p - 1) * largest[lane] * norm) * norm / total[lane]
    for i in range(dim):
        play = block.play[i]
        for lane in range(lanes):
            play[lane] *= total[lane]


@kernel
def capped_simplex(t: int, block: Block) -> None:
    """Entropy on the simplex with no weight above a cap. Constants: eta, cap.

    Weights that pass the cap are pinned to it, and the rest share what is left, until none
    passes. A pinned expert is marked by an infinite sum in the scratch copy.
    """
    noisy_sums(block)
    eta, cap = block.constants[0], block.constants[1]
    dim, lanes = block.play.shape
    left, free = block.work[2], block.work[3 : 3 + dim]
    copy(block.channel, free)
    fill(left, 1.0)
    pinned = 1
    while pinned:
        softmax(free, eta, block.work, block.play)
        pinned = 0
        share = block.work[0]
        for lane in range(lanes):
            share[lane] = left[lane]
        for i in range(dim):
            row, play = free[i], block.play[i]
            for lane in range(lanes):
                weight = play[lane] * share[lane]
                passes = (weight > cap * (1 + 1e-12)) & (row[lane] < math.inf)
                play[lane] = weight if row[lane] < math.inf else cap
                row[lane] = math.inf if passes else row[lane]
                left[lane] -= cap if passes else 0.0
                pinned += passes
