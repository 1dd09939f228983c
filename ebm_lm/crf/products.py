"""Matrix products inside a kernel, on float32 tiles that are already in cache.

BLAS would copy both factors for every tile, and bring threads of its own. This keeps a block of the
result in vector registers, and reads the factors where they lie.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import void
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.typing import NDArray

from ebm_lm.blocks import LANES, spread
from ebm_lm.compiled import kernel

Matrix = NDArray[np.float32]

# Six rows of this many columns fill the registers.
_WIDEST = 64 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else LANES


def _block(height: int, width: int) -> Any:
    """Make the code for `height` rows and `width` columns of `multiply`'s result."""
    vector, integer = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        result, start, first, second = (
            (kind, context.make_array(kind)(context, builder, value))
            for kind, value in zip(signature.args[:4], arguments, strict=False)
        )

        def entry(matrix: Any, row: Any, column: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, matrix[0], matrix[1], [row, column])

        def vectors(matrix: Any, row: Any) -> list[Any]:
            pointer = builder.bitcast(entry(matrix, row, arguments[5]), vector.as_pointer())
            return [builder.gep(pointer, [integer(step)]) for step in range(width // LANES)]

        # Rows past the last repeat it, which is harmless as long as all are read before any is set.
        count, depth = cgutils.unpack_tuple(builder, first[1].shape)
        last = builder.sub(count, count.type(1))
        rows = [builder.add(arguments[4], count.type(step)) for step in range(height)]
        rows = [builder.select(builder.icmp_signed("<", row, last), row, last) for row in rows]
        sums = [
            [cgutils.alloca_once_value(builder, vector(None)) for _ in range(width // LANES)]
            for _ in rows
        ]
        with cgutils.for_range(builder, depth) as loop:
            factors = [builder.load(at, align=4) for at in vectors(second, loop.index)]
            for row, totals in zip(rows, sums, strict=True):
                value = spread(builder, builder.load(entry(first, row, loop.index)))
                for factor, total in zip(factors, totals, strict=True):
                    term = builder.fmul(value, factor, flags=["contract"])
                    term = builder.fadd(builder.load(total), term, flags=["contract"])
                    builder.store(term, total)
        finished = [
            (builder.fadd(builder.load(total), builder.load(source, align=4)), target)
            for row, totals in zip(rows, sums, strict=True)
            for total, source, target in zip(
                totals, vectors(start, row), vectors(result, row), strict=True
            )
        ]
        for value, target in finished:
            builder.store(value, target, align=4)

    def block(_: Any, result: Any, start: Any, first: Any, second: Any, row: Any, at: Any) -> Any:
        return void(result, start, first, second, row, at), generate

    return intrinsic(block)


_six_by_64, _six_by_48, _six_by_32 = _block(6, 64), _block(6, 48), _block(6, 32)
_NARROW_ROWS = 8 if _WIDEST > LANES else 6
_narrow = _block(_NARROW_ROWS, LANES)


@kernel
def multiply(result: Matrix, start: Matrix, first: Matrix, second: Matrix) -> None:
    """Set `result` to `start + first @ second`; `start` may be `result` itself.

    `first` has any strides, and says how many rows are set. The others have contiguous rows, and
    `result` has a multiple of `LANES` columns.
    """
    for column in range(0, result.shape[1], _WIDEST):
        width = min(_WIDEST, result.shape[1] - column)
        for row in range(0, len(first), 6 if width > LANES else _NARROW_ROWS):
            if width == 64:
                _six_by_64(result, start, first, second, row, column)
            elif width == 48:
                _six_by_48(result, start, first, second, row, column)
            elif width == 32:
                _six_by_32(result, start, first, second, row, column)
            else:
                _narrow(result, start, first, second, row, column)
