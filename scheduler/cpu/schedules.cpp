#include "scheduler/cpu/schedules.h"

#include "scheduler/common/elementwise.h"
#include "scheduler/common/rows.h"
#include "scheduler/common/split.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// The parts fix the order of float sums, so these limits are the same on every CPU.
Outcome split(const Request& request) {
  return split_reductions(request, {.results = 64, .terms = 16384, .registers = 2},
                          {.results = 4096, .terms = 512});
}

constexpr Schedule kMaps[] = {
    {"split", split},
    {"rows", rows},
    {"repack", repack},
    {"separable", separable},
    {"transposed gather", transposed_gather},
    {"transposed", transposed},
    {"tiled", tiled},
    {"across rows", across_rows},
    {"elementwise", elementwise},
};
constexpr Schedule kScatters[] = {
    {"owned tiles", owned_tiles},
    {"vector scatter", vector_scatter},
    {"distinct scatter", distinct_scatter},
    {"scatter", scatter},
};
constexpr Schedule kSorts[] = {{"sort", sort}};
constexpr Schedule kScans[] = {{"serial scan", serial_scan}, {"scan", scan}};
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
      .fused_rows_kernels =
          [](const Group& group, Setting& setting) {
            return std::vector{fused_rows_kernel(group, setting)};
          },
      .transposed_kernel = transposed_kernel,
      .separable_kernel = separable_kernel,
      .rewrite_scatters = rewrite_scatters,
      .merge_groups = nullptr,
      .fused_scatter = fused_scatter,
      .merge_launches = nullptr,
  };
  return kBackend;
}

}  // namespace detfuse::scheduler::cpu
