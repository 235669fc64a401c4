"""A causal filter on many columns at once, by the fast Fourier transform.

Two real polynomials of degree below n are multiplied modulo z^n - i. The real part of the result is
the product's first n terms, so nothing is padded. The transform splits z^m - w into z^(m/2) -+ r,
where r^2 = w. So each split has one root, and is a plain loop over contiguous cells. Node 1 is the
whole, and node k splits into 2k and 2k + 1. They are visited depth first, to stay in cache.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from dpverify_kernels.block import fill
from dpverify_kernels.jit import Floats, aligned, helper, kernel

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
def _multiply(cells: Floats, width: int, factors: NDArray[np.complex128]) -> None:
    """`factors` holds each node's root and then, at each leaf, the other polynomial's value."""
    n = factors.size // 2
    for row in range(n):
        size = row & -row if row else n
        while size > 1:
            _split(cells, row * width, size // 2 * width, factors[(n + row) // size])
            size //= 2
        a, ai, value = cells[0, row * width :], cells[1, row * width :], factors[n + row]
        for j in range(width):
            x = value * complex(a[j], ai[j])
            a[j], ai[j] = x.real, x.imag
        node = n + row
        while node & 1 and node > 1:
            _merge(cells, (row + 1 - 2 * size) * width, size * width, factors[node // 2])
            node, size = node // 2, 2 * size


@kernel
def _filter(
    values: Floats, weights: Floats, factors: NDArray[np.complex128], cells: Floats, out: Floats
) -> None:
    most = (cells.shape[1] - _APART) // (factors.size // 2)
    for first in range(0, out.shape[1], most):
        width = min(most, out.shape[1] - first)
        for t in range(len(out)):
            given, row = values[t, 0, first:], cells[0, t * width :]
            for j in range(width):
                row[j] = given[j]
        fill(cells[0, len(out) * width :], 0.0)
        fill(cells[1], 0.0)
        _multiply(cells, width, factors)
        for t in range(len(out)):
            row, added, result = cells[0, t * width :], values[t, 1, first:], out[t, first:]
            weight = weights[t]
            for j in range(width):
                result[j] = row[j] + weight * added[j]


def _factors(series: Floats) -> NDArray[np.complex128]:
    n = 1 << max(0, len(series) - 1).bit_length()
    factors, order = np.zeros(2 * n, np.complex128), np.zeros(1, np.int64)
    while (nodes := len(order)) < n:  # this level's w are exp(2 pi i (order + 1/4) / nodes)
        factors[nodes : 2 * nodes] = np.exp(1j * np.pi / nodes * (order + 0.25))
        order = np.column_stack([order, order + nodes]).ravel()
    turned = series * np.exp(0.5j * np.pi / n * np.arange(len(series)))
    factors[n:] = np.fft.ifft(turned, n)[order]  # its factor 1 / n undoes the merges' doubling
    return factors


def causal_filter(series: Floats) -> Callable[[Floats, Floats, Floats], None]:
    """A function of `values`, `weights` and `out`, whose rows may be the first of `values`:

    out[t] = weights[t] * values[t, 1] + the sum over s <= t of series[t - s] * values[s, 0].
    """
    factors = _factors(series)
    n = factors.size // 2

    def apply(values: Floats, weights: Floats, out: Floats) -> None:
        width = max(1, min(_COLUMNS, _CELLS // n, out.shape[1]))
        _filter(values, weights, factors, aligned(2, n * width + _APART, make=np.empty), out)

    return apply
