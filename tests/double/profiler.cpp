#include "tests/double/profiler.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace cudouble {
namespace {

constexpr size_t kSectorBytes = 32;
constexpr uint32_t kEnd = std::numeric_limits<uint32_t>::max();

}  // namespace

void Profiler::access(unsigned thread, uintptr_t site, uintptr_t address, size_t bytes,
                      bool is_store) {
  traces_[thread % kWarpSize].push_back(
      {address, static_cast<uint32_t>(site - code_), static_cast<uint8_t>(bytes), is_store});
  ++(is_store ? profile_.stores_by_width : profile_.loads_by_width)[std::countr_zero(bytes)];
  ++profile_.accesses;
  profile_.busiest_thread_accesses =
      std::max(profile_.busiest_thread_accesses, ++thread_accesses_[thread]);
}

void Profiler::begin_block(uintptr_t code) {
  code_ = code;
  std::ranges::fill(thread_accesses_, 0);
  std::ranges::fill(warp_steps_, 0);
  block_steps_ = 0;
}

void Profiler::replay_warp(unsigned warp) {
  std::array<const Event*, kWarpSize> next;
  uint32_t site = kEnd;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    traces_[lane].push_back({0, kEnd, 0, false});
    next[lane] = traces_[lane].data();
    site = std::min(site, next[lane]->site);
  }

  uint64_t steps = 0;
  for (; site != kEnd; ++steps) {
    std::array<uintptr_t, kWarpSize> addresses;
    size_t count = 0;
    const Event* request = nullptr;
    uint32_t earliest = kEnd;
    uintptr_t line = 0;
    for (const Event*& event : next) {
      if (event->site == site) {
        if (event->bytes != 0) {
          request = event;
          addresses[count++] = event->address;
        } else {
          line = event->address;
        }
        ++event;
      }
      earliest = std::min(earliest, event->site);
    }
    if (request) count_request({addresses.data(), count}, request->bytes, request->is_store);
    if (line != 0 && line < std::size(profile_.warp_entries)) ++profile_.warp_entries[line];
    site = earliest;
  }
  for (std::vector<Event>& trace : traces_) trace.clear();

  profile_.steps += steps;
  profile_.busiest_block_steps = std::max(profile_.busiest_block_steps, block_steps_ += steps);
  profile_.busiest_warp_steps = std::max(profile_.busiest_warp_steps, warp_steps_[warp] += steps);
}

void Profiler::count_request(std::span<uintptr_t> addresses, size_t bytes, bool is_store) {
  ++profile_.requests;
  std::ranges::sort(addresses);
  size_t distinct_bytes = 0;
  uintptr_t previous = 0;
  for (const uintptr_t address : addresses) {
    if (address != previous) distinct_bytes += bytes;
    if (const uintptr_t sector = address / kSectorBytes; sector != previous / kSectorBytes) {
      ++(is_store ? profile_.store_sectors : profile_.load_sectors);
      auto seen =
          (is_store ? stored_ : loaded_)[sector / kSectorsPerGroup][sector % kSectorsPerGroup];
      if (!seen) ++(is_store ? profile_.distinct_store_sectors : profile_.distinct_load_sectors);
      seen = true;
    }
    previous = address;
  }
  (is_store ? profile_.store_bytes_by_width
            : profile_.load_bytes_by_width)[std::countr_zero(bytes)] += distinct_bytes;
  (is_store ? profile_.ideal_store_sectors : profile_.ideal_load_sectors) +=
      (distinct_bytes + kSectorBytes - 1) / kSectorBytes;
}

}  // namespace cudouble
