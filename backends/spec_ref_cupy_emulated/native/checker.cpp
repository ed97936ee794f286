// Checks every memory access of a kernel. Kernels are built with the thread and undefined-behaviour
// sanitizers, but linked to this file in place of their runtimes, so each access calls a hook here.
#include <link.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "runtime.h"

namespace emulator {
namespace {

using Address = std::uintptr_t;

constexpr std::uint16_t SEVERAL_THREADS = 0xffff;

struct Stamp {
  std::uint32_t epoch;  // 0 for never
  std::uint16_t thread;

  bool in_earlier_block() const { return epoch != 0 && epoch < now.first_epoch_of_block; }
  bool concurrent() const { return epoch == now.epoch && thread != now.thread; }
};

struct Span {
  Address begin = 0, bytes = 0;

  bool holds(Address address, Address size) const {
    return address - begin < bytes && size <= bytes - (address - begin);
  }
};

// The last write and the reads of each byte. Only the pages that get a stamp take memory.
struct History {
  struct Unmap {
    Address bytes;
    void operator()(Stamp* stamps) const { munmap(stamps, bytes); }
  };
  using Stamps = std::unique_ptr<Stamp[], Unmap>;
  Stamps writes, reads;

  static Stamps mapped(Address count) {
    if (count == 0) return Stamps(nullptr, {0});
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* stamps = mmap(nullptr, count * sizeof(Stamp), PROT_READ | PROT_WRITE, flags, -1, 0);
    if (stamps == MAP_FAILED) std::perror("the emulator has no address space left"), std::abort();
    return Stamps(static_cast<Stamp*>(stamps), {count * sizeof(Stamp)});
  }

  explicit History(Address bytes = 0) : writes(mapped(bytes)), reads(mapped(bytes)) {}
};

struct Access {
  Address address, size;
  bool writes;
  const void* instruction;

  const char* verb() const { return writes ? "write" : "read"; }
};

std::vector<History> histories;
History shared_history;
Span shared, dynamic_shared;
std::vector<Span> constants;
Address library_base;

// Finds the kernel's library. Its thread-local block is the shared memory.
int survey_library(dl_phdr_info* library, std::size_t, void*) {
  std::vector<Span> segments;
  Span thread_local_block;
  bool has_kernel = false;
  for (int i = 0; i < library->dlpi_phnum; ++i) {
    const auto& header = library->dlpi_phdr[i];
    if (header.p_type == PT_TLS) {
      thread_local_block = {reinterpret_cast<Address>(library->dlpi_tls_data), header.p_memsz};
    } else if (header.p_type == PT_LOAD) {
      segments.push_back({library->dlpi_addr + header.p_vaddr, header.p_memsz});
      has_kernel |= segments.back().holds(reinterpret_cast<Address>(launch->entry), 1);
    }
  }
  if (has_kernel) {
    shared = thread_local_block;
    constants = segments;
    library_base = library->dlpi_addr;
  }
  return has_kernel;
}

// Shared memory starts afresh with each block. Global memory is common to all blocks of a launch,
// and nothing orders them.
template <bool is_shared> void check_order(const Access& access, History& history, Address offset) {
  const char* space = is_shared ? "shared" : "global";
  for (Address byte = offset; byte < offset + access.size; ++byte) {
    Stamp &written = history.writes[byte], &read = history.reads[byte];
    const char* conflict = nullptr;
    if (written.concurrent()) {
      conflict = "another thread wrote, with no __syncthreads between";
    } else if (access.writes && read.concurrent()) {
      conflict = "another thread read, with no __syncthreads between";
    } else if (!is_shared && written.in_earlier_block()) {
      conflict = "another block writes";
    } else if (!is_shared && access.writes && read.in_earlier_block()) {
      conflict = "another block reads";
    }
    if (conflict) {
      fault(access.instruction, "race: a %s of %s memory that %s", access.verb(), space, conflict);
    }
    if (access.writes) {
      written = {now.epoch, now.thread};
    } else if (is_shared && written.epoch < now.first_epoch_of_block) {
      fault(access.instruction, "a read of shared memory that no thread has written");
    } else if (is_shared || !read.in_earlier_block()) {
      read = {now.epoch, read.concurrent() ? SEVERAL_THREADS : now.thread};
    }
  }
}

[[noreturn]] void out_of_bounds(const Access& access) {
  const Region* nearest = nullptr;
  Address gap = Address(1) << 32;
  for (int i = 0; i < launch->region_count; ++i) {
    const Region& region = launch->regions[i];
    const Address end = access.address + access.size;
    const Address apart = access.address < region.begin ? region.begin - access.address
                                                        : end - (region.begin + region.bytes);
    if (apart < gap) nearest = &region, gap = apart;
  }
  if (nearest == nullptr) {
    fault(access.instruction, "out of bounds: a %s of %zu bytes at %#zx, near no argument",
          access.verb(), access.size, access.address);
  }
  fault(access.instruction,
        "out of bounds: a %s of %zu bytes at offset %lld in the %llu bytes behind argument %d",
        access.verb(), access.size, static_cast<long long>(access.address - nearest->begin),
        nearest->bytes, nearest->argument);
}

void check_beyond_stack(const Access& access) {
  for (int i = 0; i < launch->region_count; ++i) {
    Region& region = launch->regions[i];
    if (!Span{region.begin, region.bytes}.holds(access.address, access.size)) continue;
    (access.writes ? region.bytes_written : region.bytes_read) += access.size;
    if (launch->counted)
      count_access(i, access.address, access.size, access.writes, access.instruction);
    if (region.writable)
      return check_order<false>(access, histories[i], access.address - region.begin);
    if (!access.writes) return;
    fault(access.instruction, "a write through argument %d, which is const", region.argument);
  }
  if (dynamic_shared.holds(access.address, 1) &&
      !Span{dynamic_shared.begin, launch->shared_bytes}.holds(access.address, access.size)) {
    fault(access.instruction,
          "out of bounds: a %s of %zu bytes at offset %zu in %u bytes of dynamic shared memory",
          access.verb(), access.size, access.address - dynamic_shared.begin, launch->shared_bytes);
  }
  if (shared.holds(access.address, access.size)) {
    return check_order<true>(access, shared_history, access.address - shared.begin);
  }
  for (const Span& segment : constants) {
    if (!access.writes && segment.holds(access.address, access.size)) return;
  }
  out_of_bounds(access);
}

inline void check(const void* pointer, Address size, bool writes, const void* instruction) {
  const Address address = reinterpret_cast<Address>(pointer);
  if (address - now.stack >= STACK_BYTES) check_beyond_stack({address, size, writes, instruction});
}

}  // namespace

void start_checking() {
  // Asking for this address also makes the loader allocate the thread-local block.
  dynamic_shared = {reinterpret_cast<Address>(launch->entry->dynamic_shared()), MAX_DYNAMIC_SHARED};
  dl_iterate_phdr(survey_library, nullptr);
  shared_history = History(shared.bytes);
  for (int i = 0; i < launch->region_count; ++i) {
    histories.emplace_back(launch->regions[i].writable ? launch->regions[i].bytes : 0);
  }
}

void stop_checking() { histories.clear(); }

Address kernel_library_base() { return library_base; }

#define CALLER __builtin_return_address(0)
#define ACCESS_HOOKS(size)                                                             \
  void __tsan_read##size(void* at) { check(at, size, false, CALLER); }                 \
  void __tsan_write##size(void* at) { check(at, size, true, CALLER); }                 \
  void __tsan_unaligned_read##size(void* at) { check(at, size, false, CALLER); }       \
  void __tsan_unaligned_write##size(void* at) { check(at, size, true, CALLER); }
#define FAULT_HOOK(name, problem) \
  void __ubsan_handle_##name() { fault(CALLER, problem); }

extern "C" {
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
void __tsan_read_range(void* at, std::size_t size) { check(at, size, false, CALLER); }
void __tsan_write_range(void* at, std::size_t size) { check(at, size, true, CALLER); }
void __tsan_init() {}

FAULT_HOOK(type_mismatch_v1, "a misaligned access")
FAULT_HOOK(out_of_bounds, "out of bounds: an index beyond an array of fixed size")
FAULT_HOOK(add_overflow, "signed overflow in an addition")
FAULT_HOOK(sub_overflow, "signed overflow in a subtraction")
FAULT_HOOK(mul_overflow, "signed overflow in a multiplication")
FAULT_HOOK(negate_overflow, "signed overflow in a negation")
FAULT_HOOK(divrem_overflow, "an integer division by zero, or one that overflows")
}

}  // namespace emulator
