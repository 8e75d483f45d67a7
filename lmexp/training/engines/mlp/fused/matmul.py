"""Matrix products for small matrices, where BLAS spends as long packing as multiplying.

The two inner kernels are written in LLVM's vector instructions, which compile for any CPU. Each
is a Numba intrinsic: a function that is given its arguments' types, and returns its signature and a
function that emits its instructions.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32 as f32

from lmexp.data.dataset import Array
from lmexp.training.engines.mlp.fused import compiler
from lmexp.training.engines.mlp.fused.compiler import helper
from lmexp.training.engines.mlp.fused.team import Span

# A tile of ROWS by LANES sums fills most vector registers and leaves the rest for the operands.
ROWS = 10 if compiler.REGISTER == 16 else 6
LANES = 2 * compiler.REGISTER
SQUARE = compiler.REGISTER  # the side of the squares in which a matrix is transposed
SHORT = ROWS - 3  # a last tile, which wastes no row of the usual 27 tokens
DEPTH = 128  # rows of b that stay in the first-level cache while every tile passes over them
HEIGHT = 240  # rows of a and c that stay in the second-level cache meanwhile
_INDEX = ir.IntType(32)


def round_up(number: int, multiple: int) -> int:
    return (number + multiple - 1) // multiple * multiple


def padded(columns: int) -> int:
    """Return a row length that holds whole tiles."""
    length = round_up(columns, LANES)
    if length % 128 == 0:  # every row would fall into the same few sets of the cache
        return length + 16
    return length


def _pointer_into(position: int, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return a function that emits the address of an item of the matrix at `position`."""
    matrix_type = signature.args[position]

    def pointer(row: Any, column: Any, item_type: Any) -> Any:
        matrix = context.make_array(matrix_type)(context, builder, arguments[position])
        item = cgutils.get_item_pointer(context, builder, matrix_type, matrix, [row, column])
        return builder.bitcast(item, item_type.as_pointer())

    return pointer


def _rows(builder: Any, first: Any, count: int, end: Any) -> list[Any]:
    """Emit the numbers of `count` rows from `first` on.

    From `end` on, the last row is repeated, which spares a kernel for every remainder.
    """
    rows = [builder.add(first, first.type(r)) for r in range(count)]
    last = builder.sub(end, end.type(1))
    clamped = []
    for row in rows:
        inside = builder.icmp_signed("<", row, end)
        clamped.append(builder.select(inside, row, last))
    return clamped


@intrinsic  # type: ignore[untyped-decorator]
def _tile(
    _: Any, c: Any, a: Any, b: Any, i: Any, j: Any, m: Any, k0: Any, k1: Any, scale: Any, keep: Any
) -> Any:
    """Compute the tile of `matmul` at row i and column j, summed over k0 <= k < k1."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        i, j, m, k0, k1, scale, keep = arguments[3:]
        in_c = _pointer_into(0, context, builder, signature, arguments)
        in_a = _pointer_into(1, context, builder, signature, arguments)
        in_b = _pointer_into(2, context, builder, signature, arguments)
        vector = ir.VectorType(ir.FloatType(), LANES)
        zeros = vector(None)
        fma_type = ir.FunctionType(vector, [vector] * 3)
        fma = cgutils.get_or_insert_function(builder.module, fma_type, f"llvm.fmuladd.v{LANES}f32")

        def broadcast(scalar: Any) -> Any:
            in_first_lane = builder.insert_element(zeros, scalar, _INDEX(0))
            always_first_lane = ir.VectorType(_INDEX, LANES)(None)
            return builder.shuffle_vector(in_first_lane, in_first_lane, always_first_lane)

        def tile(height: int) -> None:
            rows = _rows(builder, i, height, m)
            sums = [cgutils.alloca_once_value(builder, zeros) for _ in rows]
            with cgutils.for_range(builder, k1, start=k0) as loop:
                right = builder.load(in_b(loop.index, j, vector), align=4)
                for row, total in zip(rows, sums, strict=True):
                    left = broadcast(builder.load(in_a(row, loop.index, ir.FloatType())))
                    added = builder.call(fma, [left, right, builder.load(total)])
                    builder.store(added, total)
            targets = [in_c(row, j, vector) for row in rows]
            keeps_c = builder.fcmp_unordered("!=", keep, keep.type(0))
            with builder.if_then(keeps_c):
                for target, total in zip(targets, sums, strict=True):
                    old = builder.fmul(builder.load(target, align=4), broadcast(keep))
                    new = builder.call(fma, [builder.load(total), broadcast(scale), old])
                    builder.store(new, total)
            for target, total in zip(targets, sums, strict=True):
                builder.store(builder.load(total), target, align=4)

        rows_left = builder.sub(m, i)
        is_short = builder.icmp_signed("<=", rows_left, m.type(SHORT))
        with builder.if_else(is_short) as (if_short, otherwise):
            with if_short:
                tile(SHORT)
            with otherwise:
                tile(ROWS)

    return types.void(c, a, b, *[types.intp] * 5, types.float32, types.float32), generate


@helper
def matmul(c: Array, a: Array, b: Array, rows: Span, k: int, n: int, scale: f32, keep: f32) -> None:
    """Set c[rows, :n] to a[rows, :k] @ b[:k, :n], or unless `keep` is 0, to keep * c + scale * it.

    The rows of b and c must be `padded`, since n is rounded up to whole tiles. `a` may be a
    transpose.
    """
    first, m = rows
    slabs = max(1, k // DEPTH)
    depth = -(-k // slabs)  # rounded up
    for i0 in range(first, m, HEIGHT):
        for k0 in range(0, k, depth):
            k1 = min(k0 + depth, k)
            kept = f32(1 if k0 else keep)  # a later slab adds to the earlier ones
            for j in range(0, n, LANES):
                for i in range(i0, min(i0 + HEIGHT, m), ROWS):
                    _tile(c, a, b, i, j, m, k0, k1, scale, kept)


def _interleave(builder: Any, lines: list[Any]) -> list[Any]:
    """Zip each line of the square's upper half with one of its lower half, into two new lines."""
    half = SQUARE // 2
    zipped = []
    for upper, lower in zip(lines[:half], lines[half:], strict=True):
        for start in (0, half):
            lanes = []
            for lane in range(start, start + half):
                lanes += [lane, SQUARE + lane]  # the second vector's lanes follow the first's
            order = ir.VectorType(_INDEX, SQUARE)(lanes)
            zipped.append(builder.shuffle_vector(upper, lower, order))
    return zipped


@intrinsic  # type: ignore[untyped-decorator]
def _flip(_: Any, to: Any, source: Any, i: Any, j: Any, m: Any) -> Any:
    """Transpose the square at the source's row i and column j. Its rows from m on are zeros."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        i, j, m = arguments[2:]
        in_destination = _pointer_into(0, context, builder, signature, arguments)
        in_source = _pointer_into(1, context, builder, signature, arguments)
        vector = ir.VectorType(ir.FloatType(), SQUARE)
        lines = []
        for r, row in enumerate(_rows(builder, i, SQUARE, m)):
            inside = builder.icmp_signed("<", builder.add(i, i.type(r)), m)
            line = builder.load(in_source(row, j, vector), align=4)
            lines.append(builder.select(inside, line, vector(None)))
        for _ in range(int(math.log2(SQUARE))):  # interleaving this many times transposes
            lines = _interleave(builder, lines)
        for r, line in enumerate(lines):
            row = builder.add(j, j.type(r))
            builder.store(line, in_destination(row, i, vector), align=4)

    return types.void(to, source, *[types.intp] * 3), generate


@helper
def transpose(to: Array, source: Array, rows: int, columns: Span) -> None:
    """Set to[columns, :rows] to source[:rows, columns].T, with zeros to the end of the tile."""
    padding = -rows % LANES
    for i in range(0, rows + padding, SQUARE):
        for j in range(columns[0], columns[1], SQUARE):
            _flip(to, source, i, j, rows)
