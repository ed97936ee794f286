// Runs a launch: one block at a time, one fiber per thread. A thread runs until it meets a barrier
// or a shuffle, so every run of a launch is the same.
#include <algorithm>
#include <cstdarg>
#include <cstdio>

#include "fiber.h"
#include "flushing.h"
#include "runtime.h"

namespace emulator {

Now now;
Launch* launch;

namespace {

constexpr int WARP = 32, MAX_THREADS = 1024;
// Stacks a power of two apart would all compete for the same cache lines.
constexpr std::size_t STACK_PITCH = STACK_BYTES + 320;

enum State { READY, AT_BARRIER, AT_SHUFFLE, DONE };

struct Thread {
  Fiber fiber;
  uint3 index;
  State state;
  const void* instruction;
  Shuffle kind;
  unsigned mask;
  int source_lane;
  unsigned long long given, received;
};

Thread threads[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK_PITCH];
Fiber scheduler;
uint3 current_block;
int thread_count;
bool faulted;

void report(int thread, const void* instruction, const char* problem) {
  const uint3 b = current_block, t = threads[thread].index;
  std::snprintf(launch->fault, sizeof launch->fault,
                "%s, in block (%u, %u, %u), thread (%u, %u, %u)", problem, b.x, b.y, b.z, t.x, t.y,
                t.z);
  launch->fault_offset = reinterpret_cast<std::uintptr_t>(instruction) - kernel_library_base();
  faulted = true;
}

void wait(State state, const void* instruction) {
  Thread& thread = threads[now.thread];
  thread.state = state;
  thread.instruction = instruction;
  thread.fiber.switch_to(scheduler);
}

void thread_body() {
  launch->entry->run(launch->arguments);
  wait(DONE, nullptr);
}

void resume(int thread) {
  now.thread = thread;
  now.stack = reinterpret_cast<std::uintptr_t>(stacks[thread]);
  scheduler.switch_to(threads[thread].fiber);
}

template <class Number> Number in_order(Number place, Number count) {
  return launch->reverse ? count - 1 - place : place;
}

// Completes each shuffle whose lanes have all arrived, and says whether there was one.
bool finish_shuffles(Thread* warp, int lanes) {
  bool finished = false;
  for (int lane = 0; lane < lanes; ++lane) {
    if (warp[lane].state != AT_SHUFFLE) continue;
    const unsigned mask = warp[lane].mask;
    unsigned arrived = 0, votes = 0;
    for (int other = 0; other < lanes; ++other) {
      const Thread& thread = warp[other];
      if (thread.state == AT_SHUFFLE && thread.mask == mask && thread.kind == warp[lane].kind) {
        arrived |= 1u << other;
        votes |= unsigned(thread.given & 1) << other;
      }
    }
    if (arrived != mask) continue;
    for (int other = 0; other < lanes; ++other) {
      if (!(mask >> other & 1)) continue;
      Thread& thread = warp[other];
      thread.received = thread.kind == BALLOT ? votes : warp[thread.source_lane].given;
      thread.state = READY;
    }
    finished = true;
  }
  return finished;
}

// Runs a warp until each of its threads is done or at a barrier.
void run_warp(int first) {
  Thread* warp = threads + first;
  const int lanes = std::min(WARP, thread_count - first);
  do {
    for (int place = 0; place < lanes; ++place) {
      const int lane = in_order(place, lanes);
      if (warp[lane].state == READY) resume(first + lane);
      if (faulted) return;
    }
  } while (finish_shuffles(warp, lanes));

  for (int lane = 0; lane < lanes; ++lane) {
    if (warp[lane].state == AT_SHUFFLE) {
      return report(first + lane, warp[lane].instruction,
                    "a shuffle waits for a lane that has exited, is elsewhere or does not exist");
    }
  }
}

void run_block() {
  for (int thread = 0; thread < thread_count; ++thread) {
    threads[thread].state = READY;
    threads[thread].fiber.prepare(stacks[thread], STACK_BYTES, thread_body);
  }
  Thread* const end = threads + thread_count;
  const int warps = (thread_count + WARP - 1) / WARP;
  now.first_epoch_of_block = now.epoch + 1;
  while (true) {
    ++now.epoch;
    for (int place = 0; place < warps && !faulted; ++place) {
      run_warp(in_order(place, warps) * WARP);
      count_end_of_warp();
    }
    Thread* waiting = std::find_if(threads, end, [](Thread& t) { return t.state == AT_BARRIER; });
    if (faulted || waiting == end) return;
    if (std::any_of(threads, end, [](Thread& t) { return t.state == DONE; })) {
      return report(waiting - threads, waiting->instruction,
                    "__syncthreads waits for a thread that has exited");
    }
    std::for_each(threads, end, [](Thread& t) { t.state = READY; });
  }
}

uint3 unflatten(unsigned long long number, uint3 size) {
  return {unsigned(number % size.x), unsigned(number / size.x % size.y),
          unsigned(number / size.x / size.y)};
}

int source_lane(Shuffle kind, int lane, int operand, int width) {
  const int first = lane / width * width, last = first + width - 1;
  switch (kind) {
    case FROM_LANE: return first + (operand & (width - 1));
    case UP: return lane - operand >= first ? lane - operand : lane;
    case DOWN: return lane + operand <= last ? lane + operand : lane;
    case BUTTERFLY: return (lane ^ operand) <= last ? lane ^ operand : lane;
    default: return lane;
  }
}

}  // namespace

uint3 thread_index() { return threads[now.thread].index; }
uint3 block_index() { return current_block; }
uint3 block_size() { return launch->block; }
uint3 grid_size() { return launch->grid; }

void barrier() { wait(AT_BARRIER, __builtin_return_address(0)); }

unsigned long long shuffle(Shuffle kind, unsigned mask, unsigned long long value, int operand,
                           int width) {
  const void* instruction = __builtin_return_address(0);
  if (width < 1 || width > WARP || (width & (width - 1)) || operand < 0) {
    fault(instruction, "a shuffle has width %d and operand %d", width, operand);
  }
  Thread& thread = threads[now.thread];
  const int lane = now.thread % WARP;
  thread.kind = kind;
  thread.mask = mask;
  thread.given = value;
  thread.source_lane = source_lane(kind, lane, operand, width);
  if (!(mask >> lane & mask >> thread.source_lane & 1)) {
    fault(instruction, "a shuffle's mask %#x leaves out its own lane or the one it reads", mask);
  }
  wait(AT_SHUFFLE, instruction);
  return thread.received;
}

void fault(const void* instruction, const char* format, ...) {
  char problem[400];
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(problem, sizeof problem, format, arguments);
  va_end(arguments);
  report(now.thread, instruction, problem);
  wait(DONE, instruction);
  __builtin_unreachable();
}

// Returns whether the launch ran to its end. The caller has checked the grid and the block.
extern "C" int emulator_launch(Launch* request) {
  launch = request;
  faulted = false;
  now.epoch = 0;
  const uint3 grid = launch->grid, block = launch->block;
  thread_count = block.x * block.y * block.z;
  for (int thread = 0; thread < thread_count; ++thread) {
    threads[thread].index = unflatten(thread, block);
  }
  start_checking();
  [[maybe_unused]] const Flushing flushing;
  const unsigned long long blocks = 1ULL * grid.x * grid.y * grid.z - launch->first_block;
  for (unsigned long long place = 0; place < blocks && !faulted; ++place) {
    current_block = unflatten(launch->first_block + in_order(place, blocks), grid);
    run_block();
    count_end_of_block();
  }
  count_end_of_launch();
  stop_checking();
  return !faulted;
}

}  // namespace emulator
