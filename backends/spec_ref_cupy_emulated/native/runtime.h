// What the scheduler and the checker know of each other.
#pragma once

#include <cstddef>
#include <cstdint>

#include "interface.h"

#pragma GCC visibility push(hidden)
namespace emulator {

constexpr std::size_t STACK_BYTES = 64 * 1024;

// Time passes in epochs: a new one begins with each block and after each barrier. Accesses by two
// threads are ordered only if they are in different epochs of one block.
struct Now {
  std::uint32_t epoch, first_epoch_of_block;
  std::uint16_t thread;
  std::uintptr_t stack;
};
extern Now now;
extern Launch* launch;

// Abandons the launch. `instruction` is where in the kernel it happened.
[[noreturn]] void fault(const void* instruction, const char* format, ...)
    __attribute__((format(printf, 2, 3)));

void start_checking();
void stop_checking();
std::uintptr_t kernel_library_base();

void count_access(int region, std::uintptr_t address, std::size_t size, bool writes,
                  const void* instruction);
void count_end_of_warp();
void count_end_of_block();
void count_end_of_launch();

}  // namespace emulator
#pragma GCC visibility pop
