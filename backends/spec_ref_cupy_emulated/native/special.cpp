// The functions that CUDA has and the C library lacks.
#include <cmath>

#include "interface.h"

namespace emulator {

// By Newton's method. Near 1 it runs on the logarithm of erfc, which is nearly a parabola there.
double inverse_erf(double value) {
  const double size = std::fabs(value), rest = 1 - size;
  if (!(size < 1)) return size == 1 ? value * INFINITY : NAN;
  double root = size < 0.5 ? size : std::sqrt(-std::log(rest));
  for (int step = 0; step < 6; ++step) {
    const double slope = M_2_SQRTPI * std::exp(-root * root), tail = std::erfc(root);
    root += (size < 0.5 ? size - std::erf(root) : std::log(tail / rest) * tail) / slope;
  }
  return std::copysign(root, value);
}

}  // namespace emulator
