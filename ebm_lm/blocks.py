"""Operations for kernels on blocks of `LANES` numbers, each a few vector instructions.

A loop this short would spend longer checking for overlaps than working. Arrays are contiguous, and
`at` is where a block starts.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
WIDE = 4 * LANES

_operation: Callable[[Callable[..., Any]], Any] = intrinsic
_INDEX = ir.IntType(32)


def _shuffle(builder: Any, one: Any, other: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(one, other, ir.VectorType(_INDEX, len(lanes))(lanes))


def spread(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    """Make the code for a vector with `scalar` in every lane."""
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, _INDEX(0))
    return _shuffle(builder, first, first, [0] * lanes)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: int = LANES) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    block = ir.VectorType(context.get_value_type(kind.dtype), lanes)
    return builder.bitcast(builder.gep(data, [at]), block.as_pointer())


def _writing(value: Callable[[Any, Any, Any], Any]) -> Any:
    """An operation (target, at, source, source_at), given its value from those two pointers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (
            _pointer(context, builder, signature.args[i], *arguments[i : i + 2]) for i in (0, 2)
        )
        builder.store(value(builder, target, source), target, align=1)

    def write(_: Any, target: Any, at: Any, source: Any, source_at: Any) -> Any:
        return numba.void(target, at, source, source_at), generate

    return _operation(write)


def _copied(builder: Any, target: Any, source: Any) -> Any:
    """A float32 source suits a float64 target."""
    return builder.fpext(builder.load(source, align=1), builder.load(target, align=1).type)


def _multiplied(builder: Any, target: Any, source: Any) -> Any:
    return builder.fmul(builder.load(target, align=1), _copied(builder, target, source))


def _summed(builder: Any, target: Any, source: Any) -> Any:
    """The sums of `LANES` blocks. Each round folds two blocks into one, a half in each."""
    blocks = [builder.load(builder.gep(source, [_INDEX(i)]), align=1) for i in range(LANES)]
    while half := len(blocks) // 2:
        low = [(lane & ~half) + LANES * bool(lane & half) for lane in range(LANES)]
        high = [lane + half for lane in low]
        blocks = [
            builder.fadd(_shuffle(builder, one, other, low), _shuffle(builder, one, other, high))
            for one, other in zip(blocks[:half], blocks[half:], strict=True)
        ]
    return blocks[0]


copy_block, multiply_block, sum_blocks = _writing(_copied), _writing(_multiplied), _writing(_summed)


@_operation
def round_block(_: Any, target: Any, source: Any, at: Any, scale: Any, offset: Any) -> Any:
    """Write int32(source * scale + offset)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        whole = _pointer(context, builder, target, arguments[0], arguments[2])
        value = builder.load(_pointer(context, builder, source, *arguments[1:3]), align=1)
        value = builder.fmul(value, spread(builder, arguments[3]), flags=["contract"])
        value = builder.fadd(value, spread(builder, arguments[4]), flags=["contract"])
        builder.store(builder.fptosi(value, ir.VectorType(_INDEX, LANES)), whole, align=1)

    return numba.void(target, source, at, source.dtype, source.dtype), generate


@_operation
def add_products(_: Any, sums: Any, at: Any, factors: Any, matrix: Any) -> Any:
    """Add to `WIDE` float32 sums the product of `factors` with a (factor, WIDE) integer matrix."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = _pointer(context, builder, sums, arguments[0], arguments[1], WIDE)
        rows = _pointer(context, builder, matrix, arguments[3], _INDEX(0), WIDE)
        vector = context.make_array(factors)(context, builder, arguments[2])
        total = cgutils.alloca_once_value(builder, builder.load(target, align=1))
        with cgutils.for_range(builder, vector.nitems) as loop:
            factor = spread(builder, builder.load(builder.gep(vector.data, [loop.index])), WIDE)
            row = builder.load(builder.gep(rows, [loop.index]), align=1)
            term = builder.fmul(factor, builder.sitofp(row, factor.type), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), target, align=1)

    return numba.void(sums, numba.int64, factors, matrix), generate


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    lanes = step = vector.type.count
    while step := step // 2:
        others = _shuffle(builder, vector, vector, [lane ^ step for lane in range(lanes)])
        vector = combine(vector, others)
    return builder.extract_element(vector, _INDEX(0))


@_operation
def block_total(_: Any, values: Any, at: Any, size: Any) -> Any:
    """Return the sum of the blocks that hold `size` numbers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, count = _pointer(context, builder, values, *arguments[:2]), arguments[2]
        block = ir.VectorType(context.get_value_type(values.dtype), LANES)
        sums = cgutils.alloca_once_value(builder, block(None))
        blocks = builder.udiv(builder.add(count, count.type(LANES - 1)), count.type(LANES))
        with cgutils.for_range(builder, blocks) as loop:
            value = builder.load(builder.gep(first, [loop.index]), align=1)
            builder.store(builder.fadd(builder.load(sums), value), sums)
        return _fold(builder, builder.load(sums), builder.fadd)

    return values.dtype(values, at, numba.int64), generate


@_operation
def value_in_line(_: Any, table: Any, slot: Any, key: Any) -> Any:
    """Return the value of `key` among the four (key, value) rows from `slot`, or 0."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        at = builder.add(arguments[1], arguments[1])
        line = builder.load(_pointer(context, builder, table, arguments[0], at, 8), align=1)
        keys, values = (_shuffle(builder, line, line, [*range(i, 8, 2)]) for i in (0, 1))
        equal = builder.icmp_unsigned("==", keys, spread(builder, arguments[2], 4))
        return _fold(builder, builder.select(equal, values, values.type(None)), builder.or_)

    return numba.uint64(table, numba.uint64, numba.uint64), generate
