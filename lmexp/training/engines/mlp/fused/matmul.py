"""Matrix products for small matrices, where BLAS spends as long packing as multiplying.

The two inner kernels are written in LLVM's vector instructions, which compile for any CPU.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32 as f32

from lmexp.data.dataset import Array
from lmexp.training.engines.mlp.fused import compiler
from lmexp.training.engines.mlp.fused.compiler import helper

# A tile of ROWS by LANES sums fills most vector registers and leaves the rest for the operands.
SQUARE = compiler.REGISTER
ROWS, LANES = 10 if SQUARE == 16 else 6, 2 * SQUARE
SHORT = ROWS - 3  # a last tile, which wastes no row of the usual 27 tokens
DEPTH = 128  # rows of b that stay in the first-level cache while every tile passes over them
HEIGHT = 240  # rows of a and c that stay in the second-level cache meanwhile
_INDEX = ir.IntType(32)


def padded(columns: int) -> int:
    """A row length that holds whole tiles and does not map every row to the same cache sets."""
    length = -(-columns // LANES) * LANES
    return length + 16 * (length % 128 == 0)


def _pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    def pointer(argument: int, row: Any, column: Any, to: Any) -> Any:
        kind = signature.args[argument]
        array = context.make_array(kind)(context, builder, arguments[argument])
        item = cgutils.get_item_pointer(context, builder, kind, array, [row, column])
        return builder.bitcast(item, to.as_pointer())

    return pointer


def _rows(builder: Any, first: Any, count: int, end: Any) -> list[Any]:
    """Past the last row a tile repeats it, which spares a kernel for every remainder."""
    rows = [builder.add(first, first.type(r)) for r in range(count)]
    last = builder.sub(end, end.type(1))
    return [builder.select(builder.icmp_signed("<", r, end), r, last) for r in rows]


@intrinsic  # type: ignore[untyped-decorator]
def _tile(
    _: Any, c: Any, a: Any, b: Any, i: Any, j: Any, m: Any, k0: Any, k1: Any, scale: Any, keep: Any
) -> Any:
    """The tile of `matmul` at row i and column j, summed over k0 <= k < k1."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        i, j, m, k0, k1, scale, keep = arguments[3:]
        pointer = _pointers(context, builder, signature, arguments)
        vector = ir.VectorType(ir.FloatType(), LANES)
        fused = ir.FunctionType(vector, [vector] * 3)
        fma = cgutils.get_or_insert_function(builder.module, fused, f"llvm.fmuladd.v{LANES}f32")

        def repeated(scalar: Any) -> Any:
            one = builder.insert_element(vector(None), scalar, _INDEX(0))
            return builder.shuffle_vector(one, one, ir.VectorType(_INDEX, LANES)(None))

        def tile(height: int) -> None:
            rows = _rows(builder, i, height, m)
            sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
            with cgutils.for_range(builder, k1, k0) as loop:
                right = builder.load(pointer(2, loop.index, j, vector), align=4)
                for row, total in zip(rows, sums, strict=True):
                    left = repeated(builder.load(pointer(1, row, loop.index, ir.FloatType())))
                    builder.store(builder.call(fma, [left, right, builder.load(total)]), total)
            targets = [pointer(0, row, j, vector) for row in rows]
            with builder.if_then(builder.fcmp_unordered("!=", keep, keep.type(0))):
                for target, total in zip(targets, sums, strict=True):
                    old = builder.fmul(builder.load(target, align=4), repeated(keep))
                    new = builder.call(fma, [builder.load(total), repeated(scale), old])
                    builder.store(new, total)
            for target, total in zip(targets, sums, strict=True):
                builder.store(builder.load(total), target, align=4)

        is_short = builder.icmp_signed("<=", builder.sub(m, i), m.type(SHORT))
        with builder.if_else(is_short) as branches:
            for branch, height in zip(branches, (SHORT, ROWS), strict=True):
                with branch:
                    tile(height)

    return types.void(c, a, b, *[types.intp] * 5, types.float32, types.float32), generate


@helper
def matmul(c: Array, a: Array, b: Array, m: int, k: int, n: int, scale: f32, keep: f32) -> None:
    """c[:m, :n] = a[:m, :k] @ b[:k, :n], or unless `keep` is 0, keep * c + scale * that.
    The rows of b and c are `padded`, since n is rounded up to whole tiles; a may be a transpose."""
    depth = -(-k // max(1, k // DEPTH))
    for i0 in range(0, m, HEIGHT):
        for k0 in range(0, k, depth):
            k1, kept = min(k0 + depth, k), f32(1 if k0 else keep)
            for j in range(0, n, LANES):
                for i in range(i0, min(i0 + HEIGHT, m), ROWS):
                    _tile(c, a, b, i, j, m, k0, k1, scale, kept)


@intrinsic  # type: ignore[untyped-decorator]
def _flip(_: Any, to: Any, source: Any, i: Any, j: Any, m: Any) -> Any:
    """The square of `transpose` at the source's row i and column j."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        i, j, m = arguments[2:]
        pointer = _pointers(context, builder, signature, arguments)
        vector, half = ir.VectorType(ir.FloatType(), SQUARE), SQUARE // 2
        lines = []
        for r, row in enumerate(_rows(builder, i, SQUARE, m)):
            inside = builder.icmp_signed("<", builder.add(i, i.type(r)), m)
            line = builder.load(pointer(1, row, j, vector), align=4)
            lines.append(builder.select(inside, line, vector(None)))
        zips = [
            ir.VectorType(_INDEX, SQUARE)([start + e // 2 + e % 2 * SQUARE for e in range(SQUARE)])
            for start in (0, half)
        ]
        for _ in range(half.bit_length()):  # zipping the halves log2(SQUARE) times transposes
            lines = [
                builder.shuffle_vector(lines[r], lines[r + half], z)
                for r in range(half)
                for z in zips
            ]
        for r, line in enumerate(lines):
            builder.store(line, pointer(0, builder.add(j, j.type(r)), i, vector), align=4)

    return types.void(to, source, *[types.intp] * 3), generate


@helper
def transpose(to: Array, source: Array, rows: int, columns: int) -> None:
    """to[:columns, :rows] = source[:rows, :columns].T, and zeros up to the end of the tile."""
    for i in range(0, rows + -rows % LANES, SQUARE):
        for j in range(0, columns, SQUARE):
            _flip(to, source, i, j, rows)
