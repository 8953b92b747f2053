"""Vectors of float32 for the loops, which LLVM keeps in registers as it would not an array.

An array must be contiguous, and a place in it is an index into all its numbers. No bounds are
checked. numpy has no bfloat16, so such weights come as uint16, and float16 ones as int16.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

# Six vectors of sums take 24 of AVX-512's 32 registers. A tile's row fills one.
WIDTH, TILE = 64, 16

_WORD, _SINGLE = ir.IntType(32), ir.FloatType()
_LANES = ir.VectorType(_SINGLE, WIDTH)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("vector")
register_model(_VectorType)(partial(models.PrimitiveModel, be_type=_LANES))
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def _address(context: Any, code: Any, kind: Any, array: Any, at: Any, count: int) -> Any:
    first = code.gep(context.make_array(kind)(context, code, array).data, [at])
    return code.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), count).as_pointer())


def _widened(code: Any, bits: Any, kind: Any) -> Any:
    """The float32 value of a weight, or of each in a vector."""

    def like(number: Any) -> Any:
        is_vector = isinstance(bits.type, ir.VectorType)
        return ir.VectorType(number, bits.type.count) if is_vector else number

    if kind == types.uint16:
        return code.bitcast(code.shl(code.zext(bits, like(_WORD)), like(_WORD)(16)), like(_SINGLE))
    if kind == types.int16:
        return code.fpext(code.bitcast(bits, like(ir.HalfType())), like(_SINGLE))
    return bits


@_intrinsic
def as_float32(_: object, weight: Any) -> Any:
    return types.float32(weight), lambda _, code, __, given: _widened(code, given[0], weight)


@_intrinsic
def zeros(_: object) -> Any:
    return _VECTOR(), lambda *_: _LANES(None)


@_intrinsic
def load(_: object, array: Any, at: Any) -> Any:
    def build(context: Any, code: Any, _: object, given: list[Any]) -> Any:
        address = _address(context, code, array, given[0], given[1], WIDTH)
        return _widened(code, code.load(address, align=1), array.dtype)

    return _VECTOR(array, types.intp), build


@_intrinsic
def store(_: object, array: Any, at: Any, vector: Any) -> Any:
    def build(context: Any, code: Any, _: object, given: list[Any]) -> None:
        code.store(given[2], _address(context, code, array, given[0], given[1], WIDTH), align=1)

    return types.void(array, types.intp, vector), build


@_intrinsic
def plus_product(_: object, sums: Any, factor: Any, vector: Any) -> Any:
    def build(_: object, code: Any, __: object, given: list[Any]) -> Any:
        first = code.insert_element(_LANES(None), given[1], _WORD(0))
        factors = code.shuffle_vector(first, first, ir.VectorType(_WORD, WIDTH)(None))
        product = code.fmul(factors, given[2], flags=["contract"])
        return code.fadd(given[0], product, flags=["contract"])

    return _VECTOR(sums, types.float32, vector), build


@_intrinsic
def transpose_tile(_: object, matrix: Any, at: Any, stride: Any, panel: Any, to: Any) -> Any:
    """Write a square of weights, whose rows are `stride` apart, into rows of vectors."""

    def build(context: Any, code: Any, _: object, given: list[Any]) -> None:
        def row(kind: Any, layout: list[Any], index: int) -> Any:
            array, first, step = layout
            place = code.add(first, code.mul(step, step.type(index)))
            return _address(context, code, kind, array, place, TILE)

        rows = [code.load(row(matrix, given[:3], index), align=1) for index in range(TILE)]
        rows, half = [_widened(code, each, matrix.dtype) for each in rows], TILE // 2
        order = [lane + side for lane in range(TILE) for side in (0, TILE)]
        halves = [ir.VectorType(_WORD, TILE)(each) for each in (order[:TILE], order[TILE:])]
        # Interleaving the upper rows with the lower ones, log2(TILE) times, transposes a square.
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [code.shuffle_vector(*pair, lanes) for pair in pairs for lanes in halves]
        for index, each in enumerate(rows):
            code.store(each, row(panel, [*given[3:], given[2].type(WIDTH)], index), align=1)

    return types.void(matrix, types.intp, types.intp, panel, types.intp), build


@_intrinsic
def prefetch(_: object, array: Any, at: Any) -> Any:
    """Ask for a place to be brought to the second-level cache. It may be past the array's end."""

    def build(context: Any, code: Any, _: object, given: list[Any]) -> None:
        address = _address(context, code, array, given[0], given[1], 1)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _WORD, _WORD, _WORD])
        function = code.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        code.call(function, [address, _WORD(0), _WORD(2), _WORD(1)])

    return types.void(array, types.intp), build
