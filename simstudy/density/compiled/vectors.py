"""An explicit SIMD update. LLVM unrolls a short loop of constant length, and numba then leaves it scalar."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic


def _define_add_scaled(_: Any, array: Any, start: Any, scale: Any, values: Any) -> Any:
    """Add `scale` times the tuple `values` to the contiguous float `array`, from the flat index `start`."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(ir.DoubleType(), values.count)
        vector = scales = ir.Constant(vector_type, ir.Undefined)
        for lane in range(values.count):
            index = ir.IntType(32)(lane)
            vector = builder.insert_element(vector, builder.extract_value(arguments[3], lane), index)
            scales = builder.insert_element(scales, arguments[2], index)
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), vector_type.as_pointer())
        total = builder.fadd(builder.load(pointer, align=8, typ=vector_type), builder.fmul(scales, vector))
        builder.store(total, pointer, align=8)
        return context.get_dummy_value()

    return numba.void(array, numba.uint64, numba.float64, values), generate_code


# Callers omit the first parameter, which is numba's typing context.
add_scaled: Any = intrinsic(_define_add_scaled)
