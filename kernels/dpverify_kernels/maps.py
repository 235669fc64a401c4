"""Maps from sums of losses to plays, on arrays shaped (dim, lanes). `work` has two free rows."""

import math

from dpverify_kernels.block import fill
from dpverify_kernels.elementary import LOG2_E, exp2, larger, smaller
from dpverify_kernels.jit import Floats, flat, helper, kernel


@helper
def scale_lanes(values: Floats, factors: Floats, out: Floats) -> None:
    for i in range(len(values)):
        for lane in range(factors.size):
            out[i, lane] = values[i, lane] * factors[lane]


@helper
def sum_squares(values: Floats, out: Floats) -> None:
    fill(out, 0.0)
    for i in range(len(values)):
        for lane in range(out.size):
            out[lane] += values[i, lane] * values[i, lane]


@kernel
def softmax(sums: Floats, rate: float, work: Floats, out: Floats) -> None:
    """out is proportional to exp(-rate * sums). Subtracting the least sum prevents overflow."""
    (dim, lanes), rate = sums.shape, rate * LOG2_E
    if dim == 2:  # the leader's weight is 1, so one exponential serves
        first, second, out_first, out_second = sums[0], sums[1], out[0], out[1]
        for lane in range(lanes):
            lead = rate * (second[lane] - first[lane])
            weight = exp2(-abs(lead))
            share = 1 / (1 + weight)
            out_first[lane] = share if lead > 0 else weight * share
            out_second[lane] = weight * share if lead > 0 else share
        return
    least, total = work[0], work[1]
    fill(least, math.inf)
    fill(total, 0.0)
    for i in range(dim):
        row = sums[i]
        for lane in range(lanes):
            least[lane] = smaller(row[lane], least[lane])
    if lanes == 1:  # a stream, whose loop over the experts is the one to vectorise
        lone, weights, lowest = flat(sums), flat(out), least[0]
        for i in range(dim):
            weights[i] = exp2(rate * (lowest - lone[i]))
        for i in range(dim):
            total[0] += weights[i]
    else:
        for i in range(dim):
            row, weights = sums[i], out[i]
            for lane in range(lanes):
                weights[lane] = weight = exp2(rate * (least[lane] - row[lane]))
                total[lane] += weight
    for lane in range(lanes):
        total[lane] = 1 / total[lane]
    for i in range(dim):
        weights = out[i]
        for lane in range(lanes):
            weights[lane] *= total[lane]


@kernel
def to_ball(sums: Floats, rate: float, radius: float, work: Floats, out: Floats) -> None:
    """Project -rate * sums onto the ball of this radius."""
    factor = work[0]
    sum_squares(sums, factor)
    for lane in range(factor.size):
        factor[lane] = -rate / larger(1.0, abs(rate) * math.sqrt(factor[lane]) / radius)
    scale_lanes(sums, factor, out)


@kernel
def to_cube(sums: Floats, rate: float, out: Floats) -> None:
    """Project -rate * sums onto [-1, 1]^N."""
    values, plays = flat(sums), flat(out)
    for i in range(plays.size):
        plays[i] = smaller(1.0, larger(-1.0, -rate * values[i]))


@kernel
def pick(chances: Floats, coins: Floats, work: Floats, out: Floats) -> None:
    """Turn each lane's uniform coin into a row drawn from `chances`, marked 1 among zeros."""
    left, last = work[0], len(chances) - 1
    for lane in range(left.size):
        left[lane] = coins[lane]
    for i in range(last):
        chance, marks = chances[i], out[i]
        for lane in range(left.size):
            after = left[lane] - chance[lane]
            marks[lane] = 1.0 if (left[lane] >= 0) & (after < 0) else 0.0
            left[lane] = after
    for lane in range(left.size):  # the last row takes what rounding left over
        out[last, lane] = 1.0 if left[lane] >= 0 else 0.0


@kernel
def to_sphere(normals: Floats, work: Floats) -> None:
    """Turn normal vectors into uniform unit vectors, in place."""
    factor = work[0]
    sum_squares(normals, factor)
    for lane in range(factor.size):
        factor[lane] = 1 / math.sqrt(larger(factor[lane], 1e-300))
    for i in range(len(normals)):
        row = normals[i]
        for lane in range(factor.size):
            row[lane] *= factor[lane]
