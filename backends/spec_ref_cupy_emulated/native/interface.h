// What a compiled kernel, the runtime and Python share. emulator.py mirrors the plain structs.
#pragma once

struct uint3 { unsigned x, y, z; };

namespace emulator {

constexpr unsigned MAX_DYNAMIC_SHARED = 227 * 1024;

enum Kind : int { VALUE, READ_ONLY_POINTER, POINTER };

struct Parameter { int bytes; Kind kind; };

// One kernel, as its library exports it.
struct Entry {
  void (*run)(void** arguments);
  unsigned char* (*dynamic_shared)();
  const Parameter* parameters;
  int parameter_count;
  int max_threads;
};

// The allocation behind one or more pointer arguments.
struct Region {
  unsigned long long begin, bytes;
  int writable;
  int argument;
  unsigned long long bytes_read, bytes_written;
  // Only if the launch is counted; see Traffic in emulator.py.
  unsigned long long used, touched, by_blocks, in_128_bits;
};

// One load or store in a kernel's library, and the bytes that the busiest lane of each warp moved.
struct Site { unsigned long long offset, lane_bytes; int region, writes; };

struct Launch {
  const Entry* entry;
  void** arguments;
  Region* regions;
  int region_count;
  uint3 grid, block;
  unsigned shared_bytes;
  int reverse;
  int counted;
  unsigned long long first_block;
  // Set if the launch is counted, and valid until the next.
  const Site* sites;
  int site_count;
  // Set on a fault: what happened, and the offset of the instruction in the kernel's library.
  unsigned long long fault_offset;
  char fault[512];
};

// Calls rather than variables, so that the checker does not see them as memory accesses.
__attribute__((const)) uint3 thread_index();
__attribute__((const)) uint3 block_index();
__attribute__((const)) uint3 block_size();
__attribute__((const)) uint3 grid_size();

enum Shuffle { FROM_LANE, UP, DOWN, BUTTERFLY, BALLOT };

void barrier();
unsigned long long shuffle(Shuffle kind, unsigned mask, unsigned long long value, int operand,
                           int width);

__attribute__((const)) unsigned short to_half(double value);
__attribute__((const)) unsigned short to_bfloat16(double value);
__attribute__((const)) float from_half(unsigned short bits);
__attribute__((const)) double inverse_erf(double value);

}  // namespace emulator
