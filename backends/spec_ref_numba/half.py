"""The 16-bit floats. Numba has no arrays of them, so kernels take their bits as integers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core.registry import cpu_target

from spec_ref.kernels.floats import BFLOAT16


class Format(NamedTuple):
    bits: np.dtype
    """The integer type that stands for this format, and for no other."""
    widened: Callable[[ir.IRBuilder, Any], Any]
    """A vector of float32, from one of bits."""
    narrowed: Callable[[ir.IRBuilder, Any], Any]
    """The reverse, rounded to the nearest, ties to even."""


def _is_native() -> bool:
    """Without an instruction for it, LLVM would call a library that Numba does not load."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or "+f16c" in features


def _types(vector: Any) -> list[ir.VectorType]:
    elements = ir.HalfType(), ir.IntType(16), ir.FloatType(), ir.IntType(32)
    return [ir.VectorType(element, vector.type.count) for element in elements]


def _from_float16(builder: ir.IRBuilder, bits: Any) -> Any:
    halves, _, floats, words = _types(bits)
    if _is_native():
        return builder.fpext(builder.bitcast(bits, halves), floats)
    wide = builder.zext(bits, words)
    size, sign = (builder.and_(wide, words(mask)) for mask in (0x7FFF, 0x8000))
    # The product moves the exponent's bias from 15 to 127, and normalises subnormals.
    scaled = builder.fmul(builder.bitcast(builder.shl(size, words(13)), floats), floats(2.0**112))
    is_special = builder.icmp_unsigned(">=", size, words(0x7C00))
    top = builder.or_(
        builder.select(is_special, words(0x7F800000), words(0)), builder.shl(sign, words(16))
    )
    return builder.bitcast(builder.or_(builder.bitcast(scaled, words), top), floats)


def _to_float16(builder: ir.IRBuilder, vector: Any) -> Any:
    halves, shorts, floats, words = _types(vector)
    if _is_native():
        return builder.bitcast(builder.fptrunc(vector, halves), shorts)
    wide = builder.bitcast(vector, words)
    size = builder.and_(wide, words(0x7FFFFFFF))
    odd = builder.and_(builder.lshr(size, words(13)), words(1))
    result = builder.lshr(builder.add(builder.sub(size, words(0x38000000 - 0xFFF)), odd), words(13))
    # Adding a half leaves a subnormal's rounded digits at the end of the sum.
    aligned = builder.bitcast(builder.fadd(builder.bitcast(size, floats), floats(0.5)), words)
    for relation, bound, instead in [
        ("<", 0x38800000, builder.sub(aligned, words(0x3F000000))),
        (">=", 0x47800000, words(0x7C00)),
        (">", 0x7F800000, words(0x7E00)),
    ]:
        result = builder.select(
            builder.icmp_unsigned(relation, size, words(bound)), instead, result
        )
    sign = builder.and_(builder.lshr(wide, words(16)), words(0x8000))
    return builder.trunc(builder.or_(result, sign), shorts)


def _from_bfloat16(builder: ir.IRBuilder, bits: Any) -> Any:
    _, _, floats, words = _types(bits)
    return builder.bitcast(builder.shl(builder.zext(bits, words), words(16)), floats)


def _to_bfloat16(builder: ir.IRBuilder, vector: Any) -> Any:
    """With integers, since x86's own instruction flushes subnormals."""
    _, shorts, _, words = _types(vector)
    wide = builder.bitcast(vector, words)
    odd = builder.and_(builder.lshr(wide, words(16)), words(1))
    rounded = builder.add(builder.add(wide, words(0x7FFF)), odd)
    # Rounding a NaN's payload could make it an infinity or a zero.
    is_nan = builder.fcmp_unordered("uno", vector, vector)
    result = builder.select(is_nan, words(0x7FC00000), rounded)
    return builder.trunc(builder.lshr(result, words(16)), shorts)


FORMATS = {
    np.dtype(np.float16): Format(np.dtype(np.uint16), _from_float16, _to_float16),
    BFLOAT16: Format(np.dtype(np.int16), _from_bfloat16, _to_bfloat16),
}
