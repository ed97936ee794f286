// The 16-bit floats in software, since not every compiler has them.
#include <algorithm>
#include <cmath>

#include "interface.h"

namespace emulator {
namespace {

constexpr unsigned SIGN = 0x8000;

// The C library's ldexp would take much of a 16-bit kernel's time.
double power_of_two(int exponent) { return __builtin_bit_cast(double, (exponent + 1023ULL) << 52); }

template <int FRACTION_BITS> struct Format {
  static constexpr int MIN_EXPONENT = 2 - (1 << (14 - FRACTION_BITS));
  static constexpr unsigned INFINITE = SIGN - (1 << FRACTION_BITS);

  static unsigned short rounded(double value) {
    const unsigned sign = std::signbit(value) ? SIGN : 0;
    const double size = std::fabs(value);
    if (std::isnan(value)) return sign | INFINITE | 1 << (FRACTION_BITS - 1);
    if (std::isinf(value)) return sign | INFINITE;
    const int field = __builtin_bit_cast(unsigned long long, size) >> 52;
    const int exponent = std::max(field - 1023, MIN_EXPONENT);
    if (exponent > 1 - MIN_EXPONENT) return sign | INFINITE;
    // The leading bit of `units` adds 1 to the exponent field, as does a carry out of the rounding.
    const unsigned units = std::rint(size * power_of_two(FRACTION_BITS - exponent));
    return sign | std::min(((exponent - MIN_EXPONENT) << FRACTION_BITS) + units, INFINITE);
  }
};

constexpr int FRACTION_BITS = 10, MIN_EXPONENT = Format<FRACTION_BITS>::MIN_EXPONENT;
constexpr unsigned INFINITE = Format<FRACTION_BITS>::INFINITE;

}  // namespace

unsigned short to_half(double value) { return Format<FRACTION_BITS>::rounded(value); }

unsigned short to_bfloat16(double value) { return Format<7>::rounded(value); }

float from_half(unsigned short bits) {
  const int field = (bits & INFINITE) >> FRACTION_BITS;
  const int fraction = bits & ((1 << FRACTION_BITS) - 1);
  const float units = field == 0 ? fraction : fraction + (1 << FRACTION_BITS);
  float size = units * power_of_two(std::max(field - 1, 0) + MIN_EXPONENT - FRACTION_BITS);
  if ((bits & INFINITE) == INFINITE) size = fraction == 0 ? INFINITY : NAN;
  return bits & SIGN ? -size : size;
}

}  // namespace emulator
