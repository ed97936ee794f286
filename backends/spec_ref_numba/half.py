"""Vectors between float32 and the bits of float16, in LLVM's terms."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core.registry import cpu_target


def _is_native() -> bool:
    """Without an instruction for it, LLVM would call a library that Numba does not load."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or "+f16c" in features


def _types(vector: Any) -> list[ir.VectorType]:
    elements = ir.HalfType(), ir.IntType(16), ir.FloatType(), ir.IntType(32)
    return [ir.VectorType(element, vector.type.count) for element in elements]


def widened(builder: ir.IRBuilder, bits: Any) -> Any:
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


def narrowed(builder: ir.IRBuilder, vector: Any) -> Any:
    """Rounded to the nearest, ties to even."""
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
