"""Explicit SIMD for Numba: a vector type with arithmetic, and unchecked pointers into arrays.

LLVM's auto-vectorizer cannot hold a tile in registers when channel counts are only known at run
time. With explicit vectors, one compiled kernel serves every shape.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.core.typing.templates import AbstractTemplate, infer, infer_global, signature
from numba.extending import lower_builtin, models, register_model

# Type annotations for values that exist only in compiled code.
type Vector = Any
type Pointer = Any
type Emitter = Callable[..., Any]

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8

_INT32 = ir.IntType(32)
_FMA_FLAGS = ("contract",)


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: VectorType) -> None:
        element = manager.lookup(value_type.dtype).get_value_type()
        super().__init__(manager, value_type, ir.VectorType(element, LANES))


def _declare_function(function: Callable[..., Any], result_type: Callable[..., Any]) -> None:
    @infer
    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Sequence[Any], _keywords: object) -> Any:
            value_type = result_type(*args)
            return value_type and signature(value_type, *map(types.unliteral, args))

    infer_global(function, types.Function(Template))


def define_intrinsic(result_type: Callable[..., Any]) -> Callable[[Emitter], Emitter]:
    """Make `emit_code(builder, *values)` callable in kernels. `result_type` maps their types."""

    def register_intrinsic(emit_code: Emitter) -> Emitter:
        @lower_builtin(emit_code, types.VarArg(types.Any))
        def lower_call(context: Any, builder: Any, _signature: Any, values: Sequence[Any]) -> Any:
            return emit_code(builder, *values) or context.get_dummy_value()

        _declare_function(emit_code, result_type)
        return emit_code

    return register_intrinsic


def _define_lanewise(function: Callable[..., Any], emit_code: Emitter) -> None:
    """Define a binary function on vectors. A scalar operand is broadcast."""

    def lower_call(context: Any, builder: Any, call_signature: Any, values: Sequence[Any]) -> Any:
        dtype = call_signature.return_type.dtype
        operands = [
            value
            if isinstance(value_type, VectorType)
            else broadcast_scalar(builder, context.cast(builder, value, value_type, dtype))
            for value_type, value in zip(call_signature.args, values, strict=True)
        ]
        return emit_code(builder, *operands)

    _declare_function(
        function, lambda *args: next((a for a in args if isinstance(a, VectorType)), None)
    )
    for pair in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *pair)(lower_call)


def _shuffle_lanes(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def broadcast_scalar(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, _INT32(0))
    return _shuffle_lanes(builder, vector, vector, [0] * LANES)


def _call_intrinsic(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    value_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), arguments)


def _get_type_suffix(vector_type: Any) -> str:
    return f"v{LANES}{vector_type.element.intrinsic_name}"


def _get_vector_address(builder: Any, pointer: Any, index: Any) -> Any:
    value_type = ir.VectorType(pointer.type.pointee, LANES)
    return builder.bitcast(builder.gep(pointer, [index]), value_type.as_pointer())


def _build_lane_mask(builder: Any, count: Any) -> Any:
    lanes = ir.VectorType(_INT32, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", lanes, broadcast_scalar(builder, builder.trunc(count, _INT32)))


def _if_full_vector(builder: Any, count: Any) -> Any:
    return builder.if_else(builder.icmp_signed(">=", count, count.type(LANES)), likely=True)


@define_intrinsic(lambda pointer, *_: VectorType(pointer.dtype))
def load(builder: Any, pointer: Any, index: Any, count: Any = None) -> Any:
    """The vector at `pointer[index]`. Lanes from `count` on are zero, and are not read."""
    address = _get_vector_address(builder, pointer, index)
    if count is None:
        return builder.load(address, align=4)
    value_type = address.type.pointee
    slot = cgutils.alloca_once(builder, value_type)
    with _if_full_vector(builder, count) as (if_full, if_partial):
        with if_full:
            builder.store(builder.load(address, align=4), slot)
        with if_partial:
            arguments = address, _INT32(4), _build_lane_mask(builder, count), value_type(None)
            name = f"llvm.masked.load.{_get_type_suffix(value_type)}.p0"
            builder.store(_call_intrinsic(builder, name, value_type, *arguments), slot)
    return builder.load(slot)


@define_intrinsic(lambda *_: types.none)
def store(builder: Any, pointer: Any, index: Any, vector: Any, count: Any = None) -> None:
    """Write a vector, or its first `count` lanes, at `pointer[index]`."""
    address = _get_vector_address(builder, pointer, index)
    if count is None:
        builder.store(vector, address, align=4)
        return
    with _if_full_vector(builder, count) as (if_full, if_partial):
        with if_full:
            builder.store(vector, address, align=4)
        with if_partial:
            arguments = vector, address, _INT32(4), _build_lane_mask(builder, count)
            name = f"llvm.masked.store.{_get_type_suffix(vector.type)}.p0"
            _call_intrinsic(builder, name, ir.VoidType(), *arguments)


@define_intrinsic(lambda pointer: VectorType(pointer.dtype))
def zero_vector(_builder: Any, pointer: Any) -> Any:
    """A zero vector of the type that `pointer` points to."""
    return ir.VectorType(pointer.type.pointee, LANES)(None)


@define_intrinsic(lambda _: types.CPointer(types.float32))
def cast_to_pointer(builder: Any, address: Any) -> Any:
    """An integer as a pointer to float32."""
    return builder.inttoptr(address, ir.FloatType().as_pointer())


@define_intrinsic(lambda pointer, _: pointer)
def offset_pointer(builder: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [count])


@define_intrinsic(lambda *_: types.none)
def prefetch_line(builder: Any, pointer: Any, index: Any) -> None:
    """Prefetch the cache line at `pointer[index]`. The address may be invalid."""
    address = builder.bitcast(builder.gep(pointer, [index]), cgutils.voidptr_t)
    _call_intrinsic(
        builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1)
    )


@define_intrinsic(lambda vector: vector)
def floor_vector(builder: Any, vector: Any) -> Any:
    return _call_intrinsic(
        builder, f"llvm.floor.{_get_type_suffix(vector.type)}", vector.type, vector
    )


@define_intrinsic(lambda vector: vector)
def exp_vector(builder: Any, vector: Any) -> Any:
    """The exponential of each lane. In float32, the argument is clamped to ±87."""
    value_type = vector.type
    if value_type.element != ir.FloatType():
        return _call_intrinsic(
            builder, f"llvm.exp.{_get_type_suffix(value_type)}", value_type, vector
        )

    def make_constant(value: float) -> Any:
        return value_type([value] * LANES)

    for comparison, limit in (("<", make_constant(-87)), (">", make_constant(87))):
        vector = builder.select(builder.fcmp_ordered(comparison, vector, limit), limit, vector)
    # Adding `shifter` rounds x / ln 2 to an integer, whose biased value is in the low bits.
    shifter = make_constant(1.5 * 2**23 + 127)
    shifted = multiply_add(builder, vector, make_constant(1 / math.log(2)), shifter)
    remainder = multiply_add(
        builder, builder.fsub(shifted, shifter), make_constant(-math.log(2)), vector
    )
    series = make_constant(1 / math.factorial(6))
    for order in reversed(range(6)):
        series = multiply_add(builder, series, remainder, make_constant(1 / math.factorial(order)))
    integers = ir.VectorType(_INT32, LANES)
    power = builder.shl(builder.bitcast(shifted, integers), integers([23] * LANES))
    return builder.fmul(series, builder.bitcast(power, value_type))


def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=_FMA_FLAGS), addend, flags=_FMA_FLAGS)


@define_intrinsic(lambda vector: vector.dtype)
def reduce_add(builder: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    while (count := vector.type.count) > 1:
        halves = range(count // 2), range(count // 2, count)
        vector = builder.fadd(*(_shuffle_lanes(builder, vector, vector, half) for half in halves))
    return builder.extract_element(vector, _INT32(0))


@define_intrinsic(lambda vector, _: types.UniTuple(vector, 2))
def deinterleave(builder: Any, first: Any, second: Any) -> Any:
    """The even lanes and the odd lanes of the concatenation of two vectors."""
    parts = [_shuffle_lanes(builder, first, second, range(start, 2 * LANES, 2)) for start in (0, 1)]
    return cgutils.pack_array(builder, parts)


@define_intrinsic(lambda *_: types.none)
def load_transposed(builder: Any, target: Any, source: Any, stride: Any) -> None:
    """Transpose the LANES x LANES tile at `source`, with row `stride`, into the dense `target`."""
    rows = [load(builder, source, builder.mul(stride, stride.type(row))) for row in range(LANES)]
    # Each pass swaps one bit of the row index with the same bit of the lane index.
    for bit in (1 << power for power in range(LANES.bit_length() - 1)):
        low = [LANES + lane - bit if lane & bit else lane for lane in range(LANES)]
        high = [LANES + lane if lane & bit else lane + bit for lane in range(LANES)]
        rows = [
            _shuffle_lanes(builder, rows[row & ~bit], rows[row | bit], high if row & bit else low)
            for row in range(LANES)
        ]
    for row, vector in enumerate(rows):
        store(builder, target, stride.type(row * LANES), vector)


@define_intrinsic(lambda *_: VectorType(types.int32))
def compute_flat_index(builder: Any, rows: Any, columns: Any, width: Any, origin: Any) -> Any:
    """`origin + rows * width + columns` in integers, from lanes that hold integral values."""
    integers = ir.VectorType(_INT32, LANES)
    width, origin = (
        broadcast_scalar(builder, builder.trunc(value, _INT32)) for value in (width, origin)
    )
    starts = builder.add(origin, builder.mul(builder.fptosi(rows, integers), width))
    return builder.add(starts, builder.fptosi(columns, integers))


def get_pointer(array: Any, *indices: int) -> Pointer:
    """The address of `array[*indices]`, unchecked. Omitted indices are zero."""
    raise TypeError("get_pointer() runs only in kernels")


_declare_function(get_pointer, lambda array, *_: types.CPointer(array.dtype))


@lower_builtin(get_pointer, types.Array, types.VarArg(types.Any))
def _lower_get_pointer(
    context: Any, builder: Any, call_signature: Any, values: Sequence[Any]
) -> Any:
    value_type, indices = call_signature.args[0], list(values[1:])
    indices += [cgutils.intp_t(0)] * (value_type.ndim - len(indices))
    array = context.make_array(value_type)(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, value_type, array, indices)


def maximum(vector: Vector, bound: Vector) -> Vector:
    """Each lane, or `bound` where the lane is lower. A NaN in either stays NaN."""
    raise TypeError("maximum() runs only in kernels")


for _functions, _instruction in (
    ((operator.add, operator.iadd), "fadd"),
    ((operator.sub, operator.isub), "fsub"),
    ((operator.mul, operator.imul), "fmul"),
    ((operator.truediv,), "fdiv"),
):
    for _function in _functions:
        _define_lanewise(
            _function, lambda b, x, y, i=_instruction: getattr(b, i)(x, y, flags=_FMA_FLAGS)
        )

# Where a lane is NaN, `max` and `min` give their second argument.
_define_lanewise(max, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
_define_lanewise(min, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
_define_lanewise(
    maximum,
    lambda b, x, y: b.select(b.or_(b.fcmp_ordered("<", x, y), b.fcmp_unordered("uno", y, y)), y, x),
)
