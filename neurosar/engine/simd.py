"""Fixed-width vectors for Numba kernels.

They are plain LLVM vectors, which LLVM maps to whatever the processor has, so every kernel is
written once. Offsets count elements from the start of a C-contiguous array and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

FEATURES = numba.config.CPU_FEATURES
if FEATURES is None:
    FEATURES = binding.get_host_cpu_features().flatten()

LANES = 64 if "+avx512bw" in FEATURES else 32
"""The number of neurons handled at once: as many 16-bit sums as two registers hold."""
WORD = 64
"""The number of bytes that are tested at once, giving one bit each."""
PACKED = 32 if "+avx512vbmi2" in FEATURES else 8
"""The number of bits that `set_places` takes at once."""

Vec = Any  # a vector exists only inside compiled code


class Vector(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        is_mask = vector.dtype == types.boolean
        element = ir.IntType(1) if is_mask else manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    picked = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), picks)
    return builder.shuffle_vector(first, second, picked)


def _broadcast(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(wanted), None)
    scalar = context.cast(builder, value, given, wanted.dtype)
    return shuffle(
        builder, builder.insert_element(empty, scalar, ir.IntType(32)(0)), empty, [0] * wanted.lanes
    )


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """The pointer for the first two arguments, an array and an offset."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(data, [offset])


def _load(builder: Any, pointer: Any, vector_type: Any) -> Any:
    return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)


def call(builder: Any, name: str, returns: Any, args: list[Any]) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def as_word(builder: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


def _define(functions: list[Any], emit: Callable[..., Any], gives_mask: bool = False) -> None:
    """Make `vector op vector` and `vector op scalar` work."""

    def typer(left: Any, right: Any) -> Vector | None:
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return Vector(types.boolean, left.lanes) if gives_mask else left
        return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, other = signature.args
        right = _broadcast(context, builder, args[1], other, vector)
        return emit(builder, vector.dtype, args[0], right)

    for function in functions:
        type_callable(function)(lambda context: typer)
        lower_builtin(function, Vector, Vector)(lower)
        lower_builtin(function, Vector, types.Number)(lower)


def _arithmetic(integer: str, real: str = "") -> Callable[..., Any]:
    return lambda builder, dtype, a, b: getattr(
        builder, real if dtype in types.real_domain else integer
    )(a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    real = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"  # NaN differs from everything
    return lambda builder, dtype, a, b: getattr(
        builder, real if dtype in types.real_domain else "icmp_signed"
    )(symbol, a, b)


_define([operator.add, operator.iadd], _arithmetic("add", "fadd"))
_define([operator.sub, operator.isub], _arithmetic("sub", "fsub"))
_define([operator.mul], _arithmetic("mul", "fmul"))
_define([operator.truediv], _arithmetic("sdiv", "fdiv"))
_define([operator.and_], _arithmetic("and_"))
_define([operator.or_, operator.ior], _arithmetic("or_"))
_define([operator.lshift], _arithmetic("shl"))
_define(
    [operator.rshift],
    lambda builder, dtype, a, b: (builder.ashr if dtype.signed else builder.lshr)(a, b),
)
_define([operator.gt], _comparison(">"), gives_mask=True)
_define([operator.lt], _comparison("<"), gives_mask=True)
_define([operator.ne], _comparison("!="), gives_mask=True)


@intrinsic(prefer_literal=True)
def zeros(typing: Any, like: Any, lanes: Any) -> Any:
    """A vector of zeros. `like` is an array or a NumPy scalar type."""
    vector = Vector(like.dtype, lanes.literal_value)
    return vector(like, lanes), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def is_real(typing: Any, array: Any) -> Any:
    """Whether an array holds floats. The branch that this rules out is not compiled."""
    answer = cgutils.bool_t(isinstance(array.dtype, types.Float))
    return types.boolean(array), lambda *_: answer


@intrinsic
def per_line(typing: Any, array: Any) -> Any:
    """The elements in a cache line. `itemsize` is no constant, and would cost divisions."""
    return types.int64(array), lambda *_: cgutils.intp_t(512 // array.dtype.bitwidth)


def _prefetch(builder: Any, pointer: Any) -> None:
    read, level, data = (cgutils.int32_t(value) for value in (0, 2, 1))
    arguments = [builder.bitcast(pointer, cgutils.voidptr_t), read, level, data]
    call(builder, "llvm.prefetch.p0", ir.VoidType(), arguments)


@intrinsic
def align_stack(typing: Any) -> Any:
    """Keep the vectors that this kernel spills from straddling cache lines."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # LLVM aligns them only if some variable in use needs as much.
        variable = cgutils.alloca_once(builder, cgutils.int8_t)
        variable.align = 64
        _prefetch(builder, variable)

    return types.none(), lower


@intrinsic
def settled(typing: Any, vector: Any) -> Any:
    """The same value, computed here. LLVM would put off a chain of ORs, and spill its inputs."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = ir.VectorType(ir.FloatType(), vector.lanes * vector.dtype.bitwidth // 32)
        name = f"llvm.arithmetic.fence.v{floats.count}f32"
        fenced = call(builder, name, floats, [builder.bitcast(args[0], floats)])
        return builder.bitcast(fenced, args[0].type)

    return vector(vector), lower


@intrinsic
def peek(typing: Any, array: Any, offset: Any) -> Any:
    """One element, without Python's handling of negative indices."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args))

    return array.dtype(array, offset), lower


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    vector = Vector(array.dtype, lanes.literal_value)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, signature, args)
        return _load(builder, pointer, context.get_value_type(vector))

    return vector(array, offset, lanes), lower


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start bringing an element into the second-level cache."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _prefetch(builder, _address(context, builder, signature, args))

    return types.none(array, offset), lower


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _address(context, builder, signature, args)
        builder.store(args[2], builder.bitcast(pointer, args[2].type.as_pointer()), align=1)

    return (types.none(array, offset, vector), lower) if vector.dtype == array.dtype else None


@intrinsic
def convert(typing: Any, vector: Any, like: Any) -> Any:
    """Numbers in the type of `like`, an array or a NumPy scalar type."""
    result = Vector(like.dtype, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wanted = context.get_value_type(result)
        if result == vector:
            return args[0]
        if result.dtype == types.float32 and vector.dtype == types.float64:
            return builder.fptrunc(args[0], wanted)
        if result.dtype == types.float64 and vector.dtype == types.float32:
            return builder.fpext(args[0], wanted)
        if isinstance(result.dtype, types.Float):
            return builder.sitofp(args[0], wanted)
        if isinstance(vector.dtype, types.Float):
            return builder.fptosi(args[0], wanted)
        if result.dtype.bitwidth <= vector.dtype.bitwidth:
            return builder.trunc(args[0], wanted)
        return (builder.sext if vector.dtype.signed else builder.zext)(args[0], wanted)

    return result(vector, like), lower


@intrinsic
def where(typing: Any, mask: Any, yes: Any, no: Any) -> Any:
    """As `numpy.where`; one of `yes` and `no` may be a scalar."""
    result = yes if isinstance(yes, Vector) else no

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choices = [_broadcast(context, builder, args[i], signature.args[i], result) for i in (1, 2)]
        return builder.select(args[0], *choices)

    return result(mask, yes, no), lower


@intrinsic
def as_bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, with its first lane in the lowest bit."""
    return types.int64(mask), lambda context, builder, _, args: as_word(builder, args[0])


@intrinsic
def as_mask(typing: Any, vector: Any) -> Any:
    """The bits of some bytes as a mask, with the lowest in its first lane."""
    result = Vector(types.boolean, vector.lanes * 8)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if "+avx512bw" in FEATURES:
            return builder.bitcast(args[0], context.get_value_type(result))
        # Without registers for masks, LLVM might take such a cast bit by bit.
        lanes = range(result.lanes)
        spread = shuffle(builder, args[0], args[0], [lane // 8 for lane in lanes])
        bits = spread.type([1 << lane % 8 for lane in lanes])
        return builder.icmp_unsigned("==", builder.and_(spread, bits), bits)

    return result(vector), lower


@intrinsic
def set_places(typing: Any, bits: Any) -> Any:
    """The places of the set bits among PACKED, in the first lanes of a vector of uint16."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(16), PACKED)
        if PACKED == 8:
            rows = [sorted(range(8), key=lambda i: ~byte >> i & 1) for byte in range(256)]
            table = ir.ArrayType(kind, 256)([kind(row) for row in rows])
            found = context.insert_unique_const(builder.module, ".set_places", table)
            return builder.load(builder.gep(found, [cgutils.int32_t(0), args[0]]), align=1)
        mask = builder.trunc(args[0], ir.IntType(PACKED))
        mask, places = builder.bitcast(mask, ir.VectorType(cgutils.bool_t, PACKED)), range(PACKED)
        name = f"llvm.x86.avx512.mask.compress.v{PACKED}i16"
        # Filling the other lanes with zeros would make some processors wait for the last result.
        return call(builder, name, kind, [kind(list(places)), kind(list(places)), mask])

    return Vector(types.uint16, PACKED)(types.int64), lower


@intrinsic
def joined(typing: Any, first: Any, second: Any) -> Any:
    """The lanes of one vector, and then those of another."""
    result = Vector(first.dtype, 2 * first.lanes)
    return result(first, second), lambda _, builder, __, args: shuffle(
        builder, args[0], args[1], list(range(result.lanes))
    )


@intrinsic
def transposed(typing: Any, vector: Any) -> Any:
    """Eight rows of eight lanes, column after column."""
    picks = [8 * row + column for column in range(8) for row in range(8)]
    return vector(vector), lambda _, builder, __, args: shuffle(builder, args[0], args[0], picks)


@intrinsic
def zipped(typing: Any, low: Any, high: Any) -> Any:
    """Unsigned lanes of twice the width, with those of two vectors as their halves."""
    result = Vector(types.Integer.from_bitwidth(2 * low.dtype.bitwidth, False), low.lanes)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        picks = [lane + half for lane in range(low.lanes) for half in (0, low.lanes)]
        both = shuffle(builder, args[0], args[1], picks)
        return builder.bitcast(both, context.get_value_type(result))

    return result(low, high), lower


@intrinsic
def as_bytes(typing: Any, vector: Any) -> Any:
    result = Vector(types.uint8, vector.lanes * vector.dtype.bitwidth // 8)
    return result(vector), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@intrinsic
def count(typing: Any, mask: Any) -> Any:
    """How many lanes of a mask are true."""
    return types.int64(mask), lambda _, builder, __, args: builder.ctpop(as_word(builder, args[0]))


@intrinsic
def ones(typing: Any, word: Any) -> Any:
    """How many bits of an integer are set."""
    return word(word), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of integer lanes, in their own width."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.add.v{vector.lanes}i{vector.dtype.bitwidth}"
        return call(builder, name, args[0].type.element, args)

    return vector.dtype(vector), lower


@intrinsic
def as_words(typing: Any, vector: Any) -> Any:
    """The same bytes, seen as 64-bit lanes of eight each."""
    result = Vector(types.int64, vector.lanes // 8)
    return result(vector), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@intrinsic
def as_fields(typing: Any, low: Any, high: Any) -> Any:
    """Two 64-bit numbers as their eight 16-bit fields, the lowest first."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low, high = (builder.bitcast(arg, ir.VectorType(ir.IntType(16), 4)) for arg in args)
        return shuffle(builder, low, high, list(range(8)))

    return Vector(types.uint16, 8)(types.int64, types.int64), lower


@intrinsic
def address(typing: Any, array: Any, offset: Any) -> Any:
    """Where an element lies in memory, or 0 if the array is empty."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        found = builder.ptrtoint(_address(context, builder, signature, args), ir.IntType(64))
        size = context.make_array(array)(context, builder, args[0]).nitems
        return builder.select(cgutils.is_null(builder, size), found.type(0), found)

    return types.int64(array, offset), lower


@intrinsic
def call_at(typing: Any, code: Any, numbers: Any) -> Any:
    """Call the machine code at an address, with a tuple of int64 as its arguments."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arguments = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), arguments)

    return types.none(code, numbers), lower
