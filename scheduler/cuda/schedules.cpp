#include "scheduler/cuda/schedules.h"

#include "scheduler/common/elementwise.h"
#include "scheduler/common/rows.h"
#include "scheduler/common/split.h"
#include "scheduler/cuda/horizontal_fusion.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

Outcome split(const Request& request) {
  const int64_t blocks = 1024;
  // With two or more parts, padding at most doubles them, and lets a thread load a group at once.
  return split_reductions(
      request,
      {.results = blocks, .terms = 8192, .long_terms = kRowThreads, .padding = kGroupLanes},
      {.results = blocks * kRowThreads / 2, .terms = 32, .padding = kGroupLanes});
}

constexpr Schedule kMaps[] = {
    {"split", split},
    {"rows", rows},
    {"repack", repack},
    {"transposed", transposed},
    {"coalesced records", coalesced_records},
    {"coalesced rows", coalesced_rows},
    {"tiled", tiled},
    {"elementwise", elementwise},
};
constexpr Schedule kScatters[] = {
    {"owned tiles", owned_tiles},
    {"scatter", scatter},
};
constexpr Schedule kSorts[] = {{"sort", sort}};
constexpr Schedule kScans[] = {{"scan", scan}};
constexpr Schedule kSuppressions[] = {{"suppress", suppress}};

}  // namespace

const Backend& backend() {
  static const Backend kBackend{
      .maps = kMaps,
      .scatters = kScatters,
      .sorts = kSorts,
      .scans = kScans,
      .suppressions = kSuppressions,
      .elementwise_kernel = elementwise_kernel,
      .rows_kernel = rows_kernel,
      .fused_rows_kernel = fused_rows_kernel,
      .transposed_kernel = transposed_kernel,
      .rewrite_scatters = rewrite_scatters,
      .merge_launches = fuse_checks,
  };
  return kBackend;
}

}  // namespace detfuse::scheduler::cuda
