"""An exact sampler for the normal law and for a sum of Laplace draws, at one word a draw.

The area under the density is covered with layers of equal area (Marsaglia and Tsang, 2000). A
point is drawn in a random layer and kept if it lies under the curve, which for over 99% of points
one comparison shows. The bottom layer runs on as an exponential tail, tangent to the log-density.
Both laws are log-concave, so that tail covers them, and nothing is truncated.

A sum of k unit Laplace draws has density proportional to exp(-|x|) times a polynomial of degree
k - 1 in |x|, so it costs no more than one draw does. `terms` = 0 stands for the normal law.
"""

import math
from functools import cache

import numpy as np

from dpverify_kernels.jit import Floats, Words, helper, kernel
from dpverify_kernels.random.bits import next_word, signed_interval, unit_interval

LAYERS = 1024  # chosen by the low 10 bits of a word; the other 54 place the point
MOST_TERMS = 32
EDGES, HEIGHTS, POLYNOMIAL, SLACK = range(4)  # the rows of a table


@helper
def _log_density(x: float, terms: int, table: Floats) -> tuple[float, float]:
    """The log-density at x >= 0, less its value at 0, and its slope."""
    if terms == 0:
        return -x * x / 2, -x
    value = slope = 0.0
    for j in range(terms - 1, -1, -1):
        slope = slope * x + value
        value = value * x + table[POLYNOMIAL, j]
    return math.log(value) - x, slope / value - 1


@kernel
def _stack_layers(start: float, terms: int, table: Floats) -> bool:
    """Stack layers on a tail that begins at `start`; say whether they reach the peak."""
    height, slope = _log_density(start, terms, table)
    table[EDGES, 0], table[EDGES, 1] = start - 1 / slope, start
    table[HEIGHTS, 1] = math.exp(height)
    area = table[EDGES, 0] * table[HEIGHTS, 1]
    for layer in range(1, LAYERS):
        x = table[EDGES, layer]
        table[HEIGHTS, layer + 1] = table[HEIGHTS, layer] + area / x
        if table[HEIGHTS, layer + 1] >= 1:
            table[EDGES, layer + 1] = 0.0
            return True
        target = math.log(table[HEIGHTS, layer + 1])
        for _ in range(60):  # Newton's method, which concavity keeps from overshooting
            height, slope = _log_density(x, terms, table)
            x -= (height - target) / slope
            if target - height < 1e-9:
                break
        table[EDGES, layer + 1] = x
    return False


@kernel
def _measure_slack(terms: int, table: Floats) -> None:
    """How far the curve can lie from the diagonal of each layer's overhang, in the layer's heights.

    So short an arc is all but a cubic, whose largest value nine points find within a tenth.
    """
    for layer in range(1, LAYERS):
        outer, inner = table[EDGES, layer], table[EDGES, layer + 1]
        low, high = table[HEIGHTS, layer], table[HEIGHTS, layer + 1]
        for eighths in range(9):
            height = math.exp(_log_density(outer + (inner - outer) * eighths / 8, terms, table)[0])
            gap = abs((height - low) / (high - low) - eighths / 8)
            table[SLACK, layer] = max(table[SLACK, layer], 2 * gap + 1e-9)


@cache
def _table(terms: int) -> Floats:
    table = np.zeros((4, LAYERS + 1))
    j = np.arange(max(terms - 1, 0))
    ratios = 2 * (terms - 1 - j) / ((j + 1) * (2 * terms - 2 - j))
    table[POLYNOMIAL, : j.size + 1] = np.cumprod([1.0, *ratios])
    low, high = 1.0, 64.0
    for _ in range(36):  # the latest tail from which the layers still cover the peak
        middle = (low + high) / 2
        low, high = (middle, high) if _stack_layers(middle, terms, table) else (low, middle)
    _stack_layers(low, terms, table)
    _measure_slack(terms, table)
    return table


@cache
def tables(most_terms: int) -> Floats:
    """The normal law's table, then those for sums of 1 to `most_terms` Laplace draws."""
    return np.stack([_table(terms) for terms in range(min(most_terms, MOST_TERMS) + 1)])


@helper
def _exponential(state: Words) -> float:
    """A unit exponential draw with no largest value: the law has no memory, so it restarts."""
    passed = 0.0
    while True:
        u = unit_interval(next_word(state))
        if u >= 2.0**-8:
            return passed - math.log(u)
        passed += 8 * math.log(2.0)


@helper
def propose(word: np.uint64, table: Floats) -> tuple[float, bool]:
    """Place a point; say whether it is plainly under the curve."""
    layer = np.int64(word) & (LAYERS - 1)
    z = signed_interval(word) * table[EDGES, layer]
    return z, abs(z) < table[EDGES, layer + 1]


@helper
def _is_under(x: float, u: float, layer: int, terms: int, table: Floats) -> bool:
    """Whether the curve at x passes above the share u of the layer. The diagonal mostly tells."""
    width = table[EDGES, layer] - table[EDGES, layer + 1]
    below = table[EDGES, layer] - x - u * width
    if abs(below) > table[SLACK, layer] * width:
        return bool(below > 0)
    low, high = table[HEIGHTS, layer], table[HEIGHTS, layer + 1]
    return math.log(low + u * (high - low)) < _log_density(x, terms, table)[0]


@kernel
def settle(word: np.uint64, terms: int, all_tables: Floats, state: Words) -> float:
    """Finish the draw that `word` began, taking further words as needed."""
    table = all_tables[terms]
    while True:
        z, inside = propose(word, table)
        if inside:
            return z
        layer = int(np.int64(word)) & (LAYERS - 1)
        u = unit_interval(next_word(state))
        if layer == 0:
            start = table[EDGES, 1]
            height, slope = _log_density(start, terms, table)
            fall = _exponential(state)
            x = start - fall / slope
            if u < math.exp(_log_density(x, terms, table)[0] - height + fall):
                return math.copysign(x, z)
        elif _is_under(abs(z), u, layer, terms, table):
            return z
        word = next_word(state)


@helper
def sample(terms: int, all_tables: Floats, state: Words) -> float:
    """One draw, from the lone generator."""
    word = next_word(state)
    z, inside = propose(word, all_tables[terms])
    return z if inside else settle(word, terms, all_tables, state)
