"""Steps that the compiler does not vectorise by itself, written with LLVM's vector types.

They name no processor's instructions, so LLVM fits them to whichever it compiles for. They check
no index. A GPU cannot run them, so each kernel that does has a twin in `cuda/binding.py`.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dpverify_kernels.jit import Floats, Words, helper

WIDTH = 8  # floats in a vector, and in a cache line
SCRATCH = 256
_FLOAT, _WORD, _INDEX = ir.DoubleType(), ir.IntType(64), ir.IntType(32)


class _Vectors:
    """Builds instructions on vectors. Its `arguments` are numbers, and the data of C arrays."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, kind if kind == types.float64 else types.int64)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def _address(self, data: Any, index: Any, size: int) -> Any:
        kind = ir.VectorType(data.type.pointee, size)
        return self.builder.bitcast(self.builder.gep(data, [index]), kind.as_pointer())

    def load(self, data: Any, index: Any, size: int = WIDTH) -> Any:
        return self.builder.load(self._address(data, index, size), align=8)

    def store(self, vector: Any, data: Any, index: Any) -> None:
        self.builder.store(vector, self._address(data, index, WIDTH), align=8)

    def _shuffle(self, first: Any, second: Any, places: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(_INDEX, len(places)), places)
        return self.builder.shuffle_vector(first, second, mask)

    def _join(self, parts: list[Any]) -> Any:
        while len(parts) > 1:
            places = list(range(2 * parts[0].type.count))
            parts = [
                self._shuffle(*each, places) for each in zip(parts[::2], parts[1::2], strict=True)
            ]
        return parts[0]

    def gather_pairs(self, data: Any, indices: list[Any]) -> list[Any]:
        """The floats at these indices, and those that follow them. One load fetches both, which
        is about three times as quick as two gather instructions."""
        pairs = [self.load(data, index, 2) for index in indices]
        even, odd = self._join(pairs[::2]), self._join(pairs[1::2])
        places = [k // 2 * 2 + k % 2 * WIDTH for k in range(WIDTH)]
        return [self._shuffle(even, odd, [k + item for k in places]) for item in (0, 1)]

    def splat(self, value: Any) -> Any:
        one = self.builder.insert_element(ir.VectorType(value.type, 1)(None), value, _INDEX(0))
        return self._shuffle(one, one, [0] * WIDTH)

    def call(self, name: str, *operands: Any) -> Any:
        kind = ir.FunctionType(operands[0].type, [each.type for each in operands])
        name, builder = f"llvm.{name}.v{WIDTH}f64", self.builder
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

    def signed_interval(self, words: Any) -> Any:
        """`bits.signed_interval`, exactly. AVX2 cannot convert a 64-bit integer, so each half of a
        word becomes the mantissa of a float, and the two floats are added."""
        builder, floats = self.builder, ir.VectorType(_FLOAT, WIDTH)

        def bits(unit: float, further: int = 0) -> Any:
            return self.splat(_WORD(int(np.float64(unit).view(np.int64)) | further))

        high = builder.xor(builder.lshr(words, bits(0, 32)), bits(2.0**21, 1 << 31))
        low = builder.or_(builder.and_(words, bits(0, 0xFFFFFC00)), bits(2.0**-11))
        high = builder.fsub(builder.bitcast(high, floats), self.splat(_FLOAT(2**21 + 1 + 2**-11)))
        return builder.fadd(high, builder.bitcast(low, floats))


def _propose_many(
    typing: Any, words: Any, edges: Any, mask: Any, weight: Any, base: Any, out: Any, at: Any
) -> Any:
    """`ziggurat.propose` on WIDTH words from `at`, whose `mask` bits choose the layer.

    It sets `out = base + weight * z`, and returns a bit for each point that is not plainly under
    the curve. Those count as zero.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = _Vectors(context, builder, signature, arguments)
        words, edges, mask, weight, base, out, at = vectors.arguments
        places = [builder.gep(words, [builder.add(at, _WORD(k))]) for k in range(WIDTH)]
        layers = [builder.and_(builder.load(place), mask) for place in places]
        outer, inner = vectors.gather_pairs(edges, layers)
        z = builder.fmul(vectors.signed_interval(vectors.load(words, at)), outer)
        inside = builder.fcmp_ordered("<", vectors.call("fabs", z), inner)
        z, weight = builder.select(inside, z, z.type(None)), vectors.splat(weight)
        vectors.store(vectors.call("fmuladd", weight, z, vectors.load(base, at)), out, at)
        return builder.zext(builder.bitcast(builder.not_(inside), ir.IntType(WIDTH)), _WORD)

    return types.int64(words, edges, mask, weight, base, out, at), build


def _transpose_pair(
    typing: Any, values: Any, start: Any, stride: Any, out: Any, first: Any, step: Any
) -> Any:
    """Write two columns of WIDTH rows, from `start`, as rows at `first` and `first + step`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = _Vectors(context, builder, signature, arguments)
        values, start, stride, out, first, step = vectors.arguments
        rows = [builder.add(start, builder.mul(stride, _WORD(k))) for k in range(WIDTH)]
        left, right = vectors.gather_pairs(values, rows)
        vectors.store(left, out, first)
        vectors.store(right, out, builder.add(first, step))

    return types.void(values, start, stride, out, first, step), build


def _scratch(typing: Any) -> Any:
    """A row of SCRATCH floats on the caller's stack, which hold rubbish at first."""
    row = types.float64[::1]

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data, array = cgutils.alloca_once(builder, _FLOAT, SCRATCH), context.make_array(row)
        data.align, made = 8 * WIDTH, array(context, builder)
        context.populate_array(
            made, data=data, shape=[_WORD(SCRATCH)], strides=[_WORD(8)], itemsize=8, meminfo=None
        )
        return made._getvalue()

    return row(), build


propose_many = cast(
    Callable[[Words, Floats, int, float, Floats, Floats, int], int],
    numba.extending.intrinsic(_propose_many),
)
transpose_pair = numba.extending.intrinsic(_transpose_pair)
scratch = cast(Callable[[], Floats], numba.extending.intrinsic(_scratch))


@helper
def transpose(values: Floats, lanes: int, out: Floats, first: int, step: int) -> None:
    """Write the first `lanes` columns of `values` into the row `out`, `step` cells apart."""
    dim, stride = values.shape
    rows, columns = dim - dim % WIDTH, lanes - lanes % 2
    for lane in range(0, columns, 2):
        for i in range(0, rows, WIDTH):
            at = first + lane * step + i
            transpose_pair(values, i * stride + lane, stride, out, at, step)
    for lane in range(0 if rows < dim else columns, lanes):
        row = out[first + lane * step :]
        for i in range(rows if lane < columns else 0, dim):
            row[np.uint64(i)] = values[np.uint64(i), lane]
