"""Matrix products for small matrices, where BLAS spends as long packing as multiplying."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lmexp.data.dataset import Array
from lmexp.engines.fused.compiler import helper

# A tile of ROWS by LANES sums fills 12 vector registers and leaves the rest for the operands.
ROWS = 6
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16


def padded(columns: int) -> int:
    """A row length that holds whole tiles and does not map every row to the same cache sets."""
    length = -(-columns // LANES) * LANES
    return length + 16 * (length % 128 == 0)


@intrinsic  # type: ignore[untyped-decorator]
def _tile(_: Any, c: Any, a: Any, b: Any, i: Any, j: Any, m: Any, k: Any, add: Any) -> Any:
    """One tile of `matmul`, at row i and column j, written in LLVM's vector instructions."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        i, j, m, k, add = arguments[3:]
        vector = ir.VectorType(ir.FloatType(), LANES)
        fma = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f32"
        )
        everywhere = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

        def pointer(which: int, row: Any, column: Any, to: Any = vector) -> Any:
            kind = signature.args[which]
            array = context.make_array(kind)(context, builder, arguments[which])
            item = cgutils.get_item_pointer(context, builder, kind, array, [row, column])
            return builder.bitcast(item, to.as_pointer())

        # Past the last row a tile repeats it, which spares a second kernel for the remainder.
        last = builder.sub(m, m.type(1))
        rows = [builder.add(i, i.type(r)) for r in range(ROWS)]
        rows = [builder.select(builder.icmp_signed("<", r, m), r, last) for r in rows]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with builder.if_then(add):
            for row, total in zip(rows, sums, strict=True):
                builder.store(builder.load(pointer(0, row, j), align=4), total)
        with cgutils.for_range(builder, k) as loop:
            right = builder.load(pointer(2, loop.index, j), align=4)
            for row, total in zip(rows, sums, strict=True):
                left = builder.load(pointer(1, row, loop.index, ir.FloatType()))
                left = builder.insert_element(vector(None), left, ir.IntType(32)(0))
                left = builder.shuffle_vector(left, left, everywhere)
                builder.store(builder.call(fma, [left, right, builder.load(total)]), total)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), pointer(0, row, j), align=4)

    size = types.intp
    return types.void(c, a, b, size, size, size, size, types.boolean), generate


@helper
def matmul(c: Array, a: Array, b: Array, m: int, k: int, n: int, add: bool) -> None:
    """c[:m, :n] = a[:m, :k] @ b[:k, :n], or += with `add`. The rows of b and c are `padded`,
    since n is rounded up to whole tiles; a may be a transpose."""
    for j in range(0, n, LANES):
        for i in range(0, m, ROWS):
            _tile(c, a, b, i, j, m, k, add)


@helper
def transpose(to: Array, source: Array, rows: int, columns: int) -> None:
    """to[:columns, :rows] = source[:rows, :columns].T, and zeros up to the end of the tile."""
    for j in range(columns):
        for i in range(rows):
            to[j, i] = source[i, j]
        for i in range(-rows % LANES):
            to[j, rows + i] = 0
