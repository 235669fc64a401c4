"""A causal filter on many columns at once, by the fast Fourier transform.

Two real polynomials of degree below n are multiplied modulo z^n - i. The real part of the result is
the product's first n terms, so nothing is padded. The transform splits z^m - w into z^(m/2) -+ r,
where r^2 = w. So each split has one root, and is a plain loop over contiguous cells. Node 1 is the
whole, and node k splits into 2k and 2k + 1. They are visited depth first, to stay in cache.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dpverify_kernels.block import fill
from dpverify_kernels.jit import Floats, aligned, flat, helper, kernel
from dpverify_kernels.random.noise import NoiseSource, add_ziggurat

Complexes: TypeAlias = NDArray[np.complex128]
_ROOT_HALF = math.sqrt(0.5)  # both parts of the root of i
_COLUMNS, _CELLS = 64, 1 << 19  # the most that are transformed together
_APART = 40  # cells between the real and imaginary parts, which would else share cache sets


@helper
def _split(cells: Floats, at: int, half: int, root: complex) -> None:
    a, ai, b, bi = cells[0, at:], cells[1, at:], cells[0, at + half :], cells[1, at + half :]
    for j in range(half):
        x, y = complex(a[j], ai[j]), root * complex(b[j], bi[j])
        a[j], ai[j], b[j], bi[j] = (x + y).real, (x + y).imag, (x - y).real, (x - y).imag


@helper
def _merge(cells: Floats, at: int, half: int, root: complex) -> None:
    """Twice the inverse of `_split`."""
    a, ai, b, bi = cells[0, at:], cells[1, at:], cells[0, at + half :], cells[1, at + half :]
    for j in range(half):
        x, y = complex(a[j], ai[j]), complex(b[j], bi[j])
        x, y = x + y, (x - y) * root.conjugate()
        a[j], ai[j], b[j], bi[j] = x.real, x.imag, y.real, y.imag


@helper
def _multiply(cells: Floats, width: int, factors: Complexes) -> None:
    """Below the first split. `factors` has each node's root, then the other polynomial's values."""
    n = factors.size // 2
    for row in range(n):
        size = row & -row if row else n // 2
        while size > 1:
            _split(cells, row * width, size // 2 * width, factors[(n + row) // size])
            size //= 2
        a, ai, value = cells[0, row * width :], cells[1, row * width :], factors[n + row]
        for j in range(width):
            x = value * complex(a[j], ai[j])
            a[j], ai[j] = x.real, x.imag
        node = n + row
        while node & 1 and node > 3:
            _merge(cells, (row + 1 - 2 * size) * width, size * width, factors[node // 2])
            node, size = node // 2, 2 * size


@kernel
def _filter(
    values: Floats, weights: Floats, factors: Complexes, cells: Floats, out: Floats, start: int
) -> None:
    """Write the columns of `out` from `start`. The first split and the last merge are done apart,
    since one has no imaginary input and the other needs no imaginary output."""
    rounds, half = len(out), factors.size // 4
    most = (cells.shape[1] - _APART) // (2 * half)
    for first in range(0, values.shape[2] if rounds else 0, most):
        width = min(most, values.shape[2] - first)
        for t in range(half):
            at, far = t * width, (t + half) * width
            a, ai, b, bi = cells[0, at:], cells[1, at:], cells[0, far:], cells[1, far:]
            x, y = values[t, 0, first:], values[min(t + half, rounds - 1), 0, first:]
            part = _ROOT_HALF if t + half < rounds else 0.0
            for j in range(width):
                ai[j] = part * y[j]
            for j in range(width):
                a[j], b[j], bi[j] = x[j] + ai[j], x[j] - ai[j], -ai[j]
        _multiply(cells, width, factors)
        for t in range(rounds):
            at, far = t % half * width, (t % half + half) * width
            a, ai, b, bi = cells[0, at:], cells[1, at:], cells[0, far:], cells[1, far:]
            added, result, weight = values[t, 1, first:], out[t, start + first :], weights[t]
            if t < half:
                for j in range(width):
                    result[j] = a[j] + b[j] + weight * added[j]
            else:
                for j in range(width):
                    result[j] = _ROOT_HALF * (a[j] - b[j] + ai[j] - bi[j]) + weight * added[j]


@kernel
def _filter_draws(
    source: NoiseSource,
    room: Floats,
    weights: Floats,
    factors: Complexes,
    cells: Floats,
    out: Floats,
) -> None:
    """Draw as many columns at a time as `room` has, so that they are filtered while in cache."""
    for start in range(0, out.shape[1], room.shape[2]):
        fill(flat(room), 0.0)
        add_ziggurat(source, 0, 1.0, flat(room), flat(room))
        for j in range(room.shape[2]):
            out[0, start + j] = weights[0] * room[0, 1, j]
        _filter(room[1:], weights[1:], factors, cells, out[1:], start)


def _factors(series: Floats) -> Complexes:
    n = 1 << max(1, len(series) - 1).bit_length()
    factors, order = np.zeros(2 * n, np.complex128), np.zeros(1, np.int64)
    while (nodes := len(order)) < n:  # this level's w are exp(2 pi i (order + 1/4) / nodes)
        factors[nodes : 2 * nodes] = np.exp(1j * np.pi / nodes * (order + 0.25))
        order = np.column_stack([order, order + nodes]).ravel()
    turned = series * np.exp(0.5j * np.pi / n * np.arange(len(series)))
    factors[n:] = np.fft.ifft(turned, n)[order]  # its factor 1 / n undoes the merges' doubling
    return factors


class CausalFilter:
    """Turns two rows a round into one. Round 0 has only the second of these terms:

    out[t] = (the sum over 1 <= s <= t of series[t - s] * values[s, 0]) + weights[t] * values[t, 1]
    """

    def __init__(self, series: Floats, weights: Floats) -> None:
        self._factors, self._weights = _factors(series), weights

    def _cells(self, columns: int) -> Floats:
        n = self._factors.size // 2
        return aligned(2, n * max(1, min(_COLUMNS, _CELLS // n, columns)) + _APART, make=np.empty)

    def __call__(self, values: Floats) -> Floats:
        """Of values shaped (2 * rounds, ...)."""
        pairs = np.require(values, np.float64, ["C", "W"]).reshape(len(self._weights), 2, -1)
        out = np.empty_like(pairs[:, 0], order="C")
        out[0] = self._weights[0] * pairs[0, 1]
        _filter(pairs[1:], self._weights[1:], self._factors, self._cells(out.shape[1]), out[1:], 0)
        return out.reshape(len(out), *values.shape[1:])

    def of_normals(self, source: NoiseSource, out: Floats) -> None:
        """Of fresh normal draws. One lane takes them in the order that a stream does."""
        rounds, dim, lanes = out.shape
        group = dim if lanes == 1 else math.gcd(dim * lanes, _COLUMNS)
        group = group if group >= _COLUMNS // 4 else dim * lanes
        room = aligned(rounds, 2, group, make=np.empty)
        _filter_draws(
            source, room, self._weights, self._factors, self._cells(group), out.reshape(rounds, -1)
        )
