"""The one processor instruction that Numba does not offer. Importing this loads Numba."""

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from statevalue._support.arrays import NumbaObject

# The arguments of llvm.prefetch.
_FOR_READING = 0
_KEEP_IN_EVERY_CACHE = 3
_DATA_CACHE = 1


def _prefetch(_context: NumbaObject, array: NumbaObject, index: NumbaObject) -> NumbaObject:
    def generate(
        context: NumbaObject, builder: NumbaObject, signature: NumbaObject, arguments: NumbaObject
    ) -> NumbaObject:
        data = context.make_array(array)(context, builder, arguments[0]).data
        offset = context.cast(builder, arguments[1], index, types.intp)
        address = builder.gep(data, [offset])
        word = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        builder.call(function, [pointer, word(_FOR_READING), word(_KEEP_IN_EVERY_CACHE), word(_DATA_CACHE)])
        return context.get_dummy_value()

    return types.void(array, index), generate


prefetch = intrinsic(_prefetch)
