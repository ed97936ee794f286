// Counts global traffic as a GPU's memory system would meet it, in 32-byte sectors.
//
// A request is what the lanes of a warp do in one execution of an instruction. Lanes run here one
// after another, so the nth time that each lane reaches an instruction counts as the same request.
#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <vector>

#include "runtime.h"

namespace emulator {
namespace {

constexpr std::uintptr_t SECTOR_BYTES = 32;
constexpr int LANES = 32;

struct Touch {
  const void* instruction;
  unsigned turn;
  std::uintptr_t sector;
  int region;
  std::uint32_t byte_mask;

  auto key() const { return std::tie(instruction, turn, sector); }
};

std::vector<Touch> of_warp;
std::map<const void*, std::array<unsigned, LANES>> turns;
std::map<const void*, Site> single_accesses;
std::map<const void*, unsigned long long> requests;
std::vector<std::tuple<int, bool, std::uintptr_t>> of_block;

}  // namespace

void count_access(int region, std::uintptr_t address, std::size_t size, bool writes,
                  const void* instruction) {
  const unsigned turn = turns[instruction][now.thread % LANES]++;
  if (turn == 0) single_accesses[instruction] = {0, size, region, writes};
  if (size % 16 == 0 && address % 16 == 0) launch->regions[region].in_128_bits += size;
  for (const std::uintptr_t end = address + size; address < end;) {
    const std::uintptr_t sector = address / SECTOR_BYTES, offset = address % SECTOR_BYTES;
    const std::uintptr_t bytes = std::min(end - address, SECTOR_BYTES - offset);
    const std::uint32_t mask = ((1ULL << bytes) - 1) << offset;
    of_warp.push_back({instruction, turn, sector, region, mask});
    of_block.emplace_back(region, writes, sector);
    address += bytes;
  }
}

void count_end_of_warp() {
  std::sort(of_warp.begin(), of_warp.end(), [](auto& a, auto& b) { return a.key() < b.key(); });
  for (auto first = of_warp.begin(), next = first; first != of_warp.end(); first = next) {
    std::uint32_t mask = 0;
    while (next != of_warp.end() && next->key() == first->key()) mask |= next++->byte_mask;
    launch->regions[first->region].used += __builtin_popcount(mask);
    launch->regions[first->region].touched += SECTOR_BYTES;
  }
  for (const auto& [instruction, of_lanes] : turns) {
    requests[instruction] += *std::max_element(of_lanes.begin(), of_lanes.end());
  }
  of_warp.clear();
  turns.clear();
}

void count_end_of_block() {
  std::sort(of_block.begin(), of_block.end());
  of_block.erase(std::unique(of_block.begin(), of_block.end()), of_block.end());
  for (const auto& sector : of_block)
    launch->regions[std::get<0>(sector)].by_blocks += SECTOR_BYTES;
  of_block.clear();
}

void count_end_of_launch() {
  static std::vector<Site> sites;
  sites.clear();
  for (const auto& [instruction, count] : requests) {
    Site& site = sites.emplace_back(single_accesses[instruction]);
    site.offset = reinterpret_cast<std::uintptr_t>(instruction) - kernel_library_base();
    site.lane_bytes *= count;
  }
  launch->sites = sites.data();
  launch->site_count = sites.size();
  requests.clear();
}

}  // namespace emulator
