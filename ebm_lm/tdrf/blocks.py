"""Operations on blocks of `LANES` numbers, each a few vector instructions.

A loop this short would spend longer checking for overlaps than working. Arrays are contiguous, and
`at` is where a block starts.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    block = ir.VectorType(context.get_value_type(kind.dtype), LANES)
    return builder.bitcast(builder.gep(data, [at]), block.as_pointer())


def _combining(multiply: bool) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (
            _pointer(context, builder, signature.args[i], *arguments[i : i + 2]) for i in (0, 2)
        )
        value = builder.load(source, align=1)
        if signature.args[0].dtype != signature.args[2].dtype:
            value = builder.fpext(value, ir.VectorType(ir.DoubleType(), LANES))
        if multiply:
            value = builder.fmul(value, builder.load(target, align=1))
        builder.store(value, target, align=1)

    def combine(_: Any, target: Any, at: Any, source: Any, source_at: Any) -> Any:
        return numba.void(target, at, source, source_at), generate

    return intrinsic(combine)


@intrinsic
def _sum_blocks(_: Any, target: Any, at: Any, source: Any, source_at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums, first = (
            _pointer(context, builder, signature.args[i], *arguments[i : i + 2]) for i in (0, 2)
        )
        integer = ir.IntType(32)
        blocks = [builder.load(builder.gep(first, [integer(i)]), align=1) for i in range(LANES)]
        # Each round halves the blocks, adding neighbouring lanes of two into one.
        masks = [ir.VectorType(integer, LANES)([*range(i, 2 * LANES, 2)]) for i in (0, 1)]
        while len(blocks) > 1:
            blocks = [
                builder.fadd(*(builder.shuffle_vector(one, other, mask) for mask in masks))
                for one, other in zip(blocks[::2], blocks[1::2], strict=True)
            ]
        builder.store(blocks[0], sums, align=1)

    return numba.void(target, at, source, source_at), generate


@intrinsic
def _round_block(_: Any, target: Any, source: Any, at: Any, scale: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        whole, real = (
            _pointer(context, builder, signature.args[i], arguments[i], arguments[2])
            for i in (0, 1)
        )
        value, integer = builder.load(real, align=1), ir.IntType(32)
        for scalar, operation in zip(arguments[3:], (builder.fmul, builder.fadd), strict=True):
            first = builder.insert_element(value, scalar, integer(0))
            everywhere = builder.shuffle_vector(first, first, ir.VectorType(integer, LANES)(None))
            value = operation(value, everywhere, flags=["contract"])
        builder.store(builder.fptosi(value, ir.VectorType(integer, LANES)), whole, align=1)

    return numba.void(target, source, at, source.dtype, source.dtype), generate


@intrinsic
def _value_in_line(_: Any, table: Any, slot: Any, key: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        word, integer = arguments[2].type, ir.IntType(32)
        first = builder.gep(data, [builder.add(arguments[1], arguments[1])])
        line = builder.load(builder.bitcast(first, ir.VectorType(word, 8).as_pointer()), align=8)

        def lanes(vector: Any, *numbers: int) -> Any:
            return builder.shuffle_vector(vector, vector, ir.VectorType(integer, 4)([*numbers]))

        wanted = lanes(builder.insert_element(line, arguments[2], integer(0)), 0, 0, 0, 0)
        equal = builder.icmp_unsigned("==", lanes(line, 0, 2, 4, 6), wanted)
        value = builder.select(equal, lanes(line, 1, 3, 5, 7), wanted.type(None))
        for others in ((2, 3, 0, 1), (1, 0, 3, 2)):
            value = builder.or_(value, lanes(value, *others))
        return builder.extract_element(value, integer(0))

    return numba.uint64(table, numba.uint64, numba.uint64), generate


@intrinsic
def _block_total(_: Any, values: Any, at: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _pointer(context, builder, signature.args[0], *arguments[:2])
        block, size = ir.VectorType(context.get_value_type(values.dtype), LANES), arguments[2]
        sums = cgutils.alloca_once_value(builder, block(None))
        blocks = builder.udiv(builder.add(size, size.type(LANES - 1)), size.type(LANES))
        with cgutils.for_range(builder, blocks) as loop:
            value = builder.load(builder.gep(first, [loop.index]), align=1)
            builder.store(builder.fadd(builder.load(sums), value), sums)
        total = builder.load(sums)
        for step in (8, 4, 2, 1):
            others = ir.VectorType(ir.IntType(32), LANES)([i ^ step for i in range(LANES)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, others))
        return builder.extract_element(total, ir.IntType(32)(0))

    return values.dtype(values, at, numba.int64), generate


# block_total(values, at, size) is the sum of the blocks that hold `size` numbers from there.
block_total: Any = _block_total
# value_in_line(table, slot, key) is the key's value in the four slots from `slot`, or 0.
value_in_line: Any = _value_in_line
# round_block(target, source, at, scale, offset) writes int32(source * scale + offset).
round_block: Any = _round_block
# These are called as (target, at, source, source_at). A float32 source suits a float64 target.
copy_block: Any = _combining(multiply=False)
multiply_block: Any = _combining(multiply=True)
sum_blocks: Any = _sum_blocks  # the sums of LANES blocks of the source make one block
