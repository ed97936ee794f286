// The processor's mode in which subnormal operands and results are zero. See floating_point.py.
#pragma once

#ifdef __x86_64__

// Values of MXCSR: its default, and that with flush-to-zero and denormals-are-zero.
asm(R"(
  .pushsection .rodata
  .balign 4
.Lkeeping: .long 0x1f80
.Lflushing: .long 0x9fc0
  .popsection
)");

// Flushes while it lives.
class Flushing {
 public:
  Flushing() { asm volatile("ldmxcsr .Lflushing(%%rip)" ::: "memory"); }
  ~Flushing() { __builtin_ia32_ldmxcsr(earlier_); }

 private:
  const unsigned earlier_ = __builtin_ia32_stmxcsr();
};

#else

class Flushing {};

#endif
