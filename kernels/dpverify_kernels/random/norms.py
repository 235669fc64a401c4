"""Samplers for laws whose density falls with a norm of the whole vector (see `noise.py`).

Each draws a radius for every lane, and then its coordinates. A block of few lanes, such as a stream
or a GPU thread, draws from the lone generator. A wider one draws a row at a time from the bank.
"""

import math

from dpverify_kernels.block import copy, fill
from dpverify_kernels.elementary import smaller
from dpverify_kernels.jit import Floats, helper, kernel
from dpverify_kernels.random.bits import (
    borrow,
    next_word,
    restore,
    signed_interval,
    step,
    take,
    unit_interval,
)
from dpverify_kernels.random.noise import NoiseSource, add_ziggurat
from dpverify_kernels.random.ziggurat import propose, sample, settle
from dpverify_kernels.simd import SCRATCH, WIDTH, scratch


@helper
def _is_squeezed(x: float, u: float, d: float, root: float) -> bool:
    """The log-chance of keeping a draw is 3d times what the series of ln(root) leaves after its
    cubic term, which is at most x^4 / (108 d min(1, root)) in size. That spares the logarithms."""
    square = x * x
    return square * square < 108 * d * u * smaller(1.0, root)


@helper
def _is_kept(x: float, u: float, d: float, root: float) -> bool:
    v = root * root * root
    return root > 0 and math.log1p(-u) < x * x / 2 + d * (1 - v + math.log(v))


@helper
def gamma(shape: float, source: NoiseSource) -> float:
    """One Gamma(shape) draw for shape >= 1, by Marsaglia and Tsang's method."""
    d = shape - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        x = sample(0, source.tables, source.state)
        root, u = 1 + c * x, unit_interval(next_word(source.state))
        if _is_squeezed(x, u, d, root) or _is_kept(x, u, d, root):
            return d * (root * root * root)


@kernel
def gammas(shape: float, source: NoiseSource, out: Floats) -> None:
    """The same law, in each cell of a row of at most SCRATCH."""
    d, state, normals = shape - 1 / 3, source.state, scratch()[: out.size]
    c, done = 1 / math.sqrt(9 * d), 0
    fill(normals, 0.0)
    add_ziggurat(source, 0, 1.0, normals, normals)
    while done < out.size:
        first, count = take(state, out.size - done)
        words, xs, sizes = state[first:], normals[done:], out[done:]
        for i in range(count):
            root, u = 1 + c * xs[i], unit_interval(words[i])
            sizes[i] = d * (root * root * root) if _is_squeezed(xs[i], u, d, root) else -1.0
        for i in range(count):
            if sizes[i] < 0:
                root = 1 + c * xs[i]
                is_kept = _is_kept(xs[i], unit_interval(words[i]), d, root)
                sizes[i] = d * (root * root * root) if is_kept else gamma(shape, source)
        done += count


@kernel
def lone_l2_norm(source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats) -> None:
    dim, lanes = out.shape
    state, table = source.state, source.tables[0]
    for lane in range(lanes):
        size = weight * math.sqrt(2 * gamma(terms * (dim + 1) / 2, source))
        generator = borrow(state)
        for i in range(dim):
            word, generator = step(generator)
            z, inside = propose(word, table)
            if not inside:
                restore(state, generator)
                z = settle(word, 0, source.tables, state)
                generator = borrow(state)
            out[i, lane] = base[i, lane] + size * z
        restore(state, generator)


@kernel
def l2_norm(source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats) -> None:
    """Density exp(-l2 norm).

    That law is a normal vector times sqrt(2 Gamma((N + 1) / 2)). In a sum the shapes add.
    """
    dim, lanes = out.shape
    if lanes < WIDTH:
        lone_l2_norm(source, terms, weight, base, out)
        return
    for first in range(0, lanes, SCRATCH):
        sizes, normals = scratch()[: lanes - first], scratch()[: lanes - first]
        gammas(terms * (dim + 1) / 2, source, sizes)
        for lane in range(sizes.size):
            sizes[lane] = weight * math.sqrt(2 * sizes[lane])
        for i in range(dim):
            before, after = base[i, first:], out[i, first:]
            fill(normals, 0.0)
            add_ziggurat(source, 0, 1.0, normals, normals)
            for lane in range(sizes.size):
                normals[lane] = before[lane] + sizes[lane] * normals[lane]
            for lane in range(sizes.size):  # apart, as `before` may be `after`
                after[lane] = normals[lane]


@kernel
def lone_max_norm(
    source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats
) -> None:
    dim, lanes = out.shape
    for term in range(terms):
        before = out if term else base
        for lane in range(lanes):
            size = weight * gamma(dim + 1.0, source)
            generator = borrow(source.state)
            for i in range(dim):
                word, generator = step(generator)
                out[i, lane] = before[i, lane] + size * signed_interval(word)
            restore(source.state, generator)


@kernel
def max_norm(source: NoiseSource, terms: int, weight: float, base: Floats, out: Floats) -> None:
    """Density exp(-max norm): a uniform point of the cube times Gamma(N + 1)."""
    dim, lanes = out.shape
    if lanes < WIDTH:
        lone_max_norm(source, terms, weight, base, out)
        return
    if base.ctypes.data != out.ctypes.data:
        copy(base, out)
    for start in range(0, lanes, SCRATCH):
        sizes = scratch()[: lanes - start]
        for _ in range(terms):
            gammas(dim + 1.0, source, sizes)
            for i in range(dim):
                done = 0
                while done < sizes.size:
                    first, count = take(source.state, sizes.size - done)
                    words, radii, after = source.state[first:], sizes[done:], out[i, start + done :]
                    for lane in range(count):
                        after[lane] += weight * radii[lane] * signed_interval(words[lane])
                    done += count
