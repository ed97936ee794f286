// IEEE binary16 in software, since not every compiler has _Float16.
#include <algorithm>
#include <cmath>

#include "interface.h"

namespace emulator {
namespace {

constexpr int FRACTION_BITS = 10, MIN_EXPONENT = -14;
constexpr unsigned SIGN = 0x8000, INFINITE = 0x7c00, QUIET_NAN = 0x7e00;
constexpr double OVERFLOWS = 65520;  // halfway from the largest value to 2^16

}  // namespace

unsigned short to_half(double value) {
  const unsigned sign = std::signbit(value) ? SIGN : 0;
  const double size = std::fabs(value);
  if (std::isnan(value)) return sign | QUIET_NAN;
  if (size >= OVERFLOWS) return sign | INFINITE;
  const int exponent = size == 0 ? MIN_EXPONENT : std::max(std::ilogb(size), MIN_EXPONENT);
  // The leading bit of `units` adds 1 to the exponent field, as does a carry out of the rounding.
  const unsigned units = std::rint(std::ldexp(size, FRACTION_BITS - exponent));
  return sign | (((exponent - MIN_EXPONENT) << FRACTION_BITS) + units);
}

float from_half(unsigned short bits) {
  const int field = (bits & INFINITE) >> FRACTION_BITS;
  const int fraction = bits & ((1 << FRACTION_BITS) - 1);
  const float units = field == 0 ? fraction : fraction + (1 << FRACTION_BITS);
  float size = std::ldexp(units, std::max(field - 1, 0) + MIN_EXPONENT - FRACTION_BITS);
  if ((bits & INFINITE) == INFINITE) size = fraction == 0 ? INFINITY : NAN;
  return bits & SIGN ? -size : size;
}

}  // namespace emulator
