"""An exponential and a logarithm that vectorise; Numba's own call the C library, one at a time.

Each is within 1e-15, relative, of the library's on the stated range.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev

from dpverify_kernels.jit import helper

EXP_LIMIT = 600.0  # far enough from 708 that no product or ratio of weights turns subnormal
LOG2_E = 1 / math.log(2)
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(10))


def _power_series() -> tuple[float, ...]:
    """For 2^f on [-1/2, 1/2]: Taylor's series, economised to degree 10 by Chebyshev polynomials."""
    series = np.array([math.log(2) ** k / math.factorial(k) for k in range(14)])
    for degree in (13, 12, 11):
        wave = chebyshev.cheb2poly([0] * degree + [1]) * 2.0 ** np.arange(degree + 1)
        series = (series - series[-1] / wave[-1] * wave)[:-1]
    return tuple(series.tolist())


_POWER_SERIES = _power_series()


@helper
def larger(a: float, b: float) -> float:
    """`max` as one vector instruction."""
    return a if a > b else b


@helper
def smaller(a: float, b: float) -> float:
    """`min` as one vector instruction."""
    return a if a < b else b


@helper
def _scaled_power(f: float, shifted: float) -> float:
    """2^(f + n) for |f| <= 1/2, where `shifted` holds n in its low bits."""
    c, square = _POWER_SERIES, f * f
    # Even and odd terms apart: two short chains of dependent instructions, not one long one.
    even = c[2] + square * (c[4] + square * (c[6] + square * (c[8] + square * c[10])))
    odd = c[1] + square * (c[3] + square * (c[5] + square * (c[7] + square * c[9])))
    series = 1.0 + f * (odd + f * even)
    bits = np.float64(series).view(np.int64) + (np.float64(shifted).view(np.int64) << 52)
    return np.int64(bits).view(np.float64)


@helper
def exp(x: float) -> float:
    """exp(x) for x <= 600. Below -600 it stays at exp(-600)."""
    x = larger(x, -EXP_LIMIT)
    shifted = x * LOG2_E + _ROUNDER
    power = shifted - _ROUNDER
    return _scaled_power((x - power * _LN2_HIGH - power * _LN2_LOW) * LOG2_E, shifted)


@helper
def exp2(x: float) -> float:
    """2^x, which is quicker, with the same limits on the result."""
    x = larger(x, -EXP_LIMIT * LOG2_E)
    shifted = x + _ROUNDER
    return _scaled_power(x - (shifted - _ROUNDER), shifted)


@helper
def log(x: float) -> float:
    """ln(x) for a positive normal x. Zero gives about -709."""
    bits = np.float64(x).view(np.int64)
    biased = np.int64(np.uint64(bits - _ROOT_HALF_BITS + (1023 << 52)) >> np.uint64(52))
    mantissa = np.int64(bits - ((biased - 1023) << 52)).view(np.float64)  # in [0.707, 1.414)
    power = np.int64(biased + _ROUNDER_BITS).view(np.float64) - (_ROUNDER + 1023)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    c, square = _ATANH_SERIES, s * s
    fourth = square * square
    even = c[2] + fourth * (c[4] + fourth * (c[6] + fourth * c[8]))
    odd = c[1] + fourth * (c[3] + fourth * (c[5] + fourth * (c[7] + fourth * c[9])))
    return power * _LN2_HIGH + (s * (c[0] + square * odd + fourth * even) + power * _LN2_LOW)
