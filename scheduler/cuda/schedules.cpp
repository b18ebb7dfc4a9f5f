#include "scheduler/cuda/schedules.h"

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/analysis/reductions.h"
#include "scheduler/common/elementwise.h"
#include "scheduler/common/rows.h"
#include "scheduler/common/scan.h"
#include "scheduler/common/split.h"
#include "scheduler/cuda/region_tables.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// Whether the group's results have the same bits however its reductions are split.
bool splits_exactly(const Group& group) {
  const auto is_exact = [](const Term& term) {
    return is_arg(term.combiner) || !is_float(term.value->type);
  };
  return llvm::all_of(nodes_of(group.values), [&](Expr e) {
    return !e.is(Op::Reduce) || llvm::all_of(terms_of(e), is_exact);
  });
}

/// How many blocks of kRowThreads a split aims for. Float reductions get one number on all GPUs,
/// since it decides their bits. A GPU that holds many more blocks at a time gets those for the
/// others.
int64_t blocks_to_fill(const Group& group, const Target::Gpu& gpu) {
  constexpr int64_t kUsualBlocks = 1024;
  constexpr int64_t kStep = kUsualBlocks / 8;
  const int64_t resident =
      int64_t{gpu.multiprocessors} * gpu.threads_per_multiprocessor / kRowThreads;
  const int64_t blocks = resident / kStep * kStep;
  return blocks > kUsualBlocks && splits_exactly(group) ? blocks : kUsualBlocks;
}

/// The fewest terms that are worth a block of their own. Where a group has one result, such as a
/// loss, one turn of costly terms takes a block as long as a further launch would take.
int64_t terms_of_a_block(const Group& group) {
  constexpr double kCostlyTerm = 48;
  const auto is_costly = [](Expr loop) {
    return sums_floats(loop) && nominal_cost(loop->operands.drop_front(), loop[0]) >= kCostlyTerm;
  };
  const bool spreads = !inner_axis(group.axes) &&
                       llvm::any_of(outer_reductions(group.values, group.axes), is_costly);
  return spreads ? int64_t{kRowThreads} * kGroupLanes : 8192;
}

Outcome split(const Request& request) {
  const int64_t blocks = blocks_to_fill(request.group, request.setting.target.gpu);
  // With two or more parts, padding at most doubles them, and lets a thread load a group at once.
  return split_reductions(
      request,
      {.results = blocks,
       .terms = terms_of_a_block(request.group),
       .long_terms = kRowThreads,
       .padding = kGroupLanes},
      {.results = blocks * kRowThreads / 2, .terms = 32, .padding = kGroupLanes});
}

constexpr Schedule kMaps[] = {
    {"split", split},
    {"rows", rows},
    {"repack", repack},
    {"separable", separable},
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
constexpr Schedule kScans[] = {{"short scan", short_scan}, {"scan", scan}};
constexpr Schedule kSuppressions[] = {
    {"suppress by groups", suppress_by_groups},
    {"suppress by warps", suppress_by_warps},
    {"suppress by tiles", suppress_by_tiles},
};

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
      .fused_rows_kernels = fused_rows_kernels,
      .transposed_kernel = transposed_kernel,
      .separable_kernel = separable_kernel,
      .rewrite_scatters = rewrite_scatters,
      .merge_groups = inline_region_tables,
      .fused_scatter = nullptr,
      .merge_launches = merge_launches,
  };
  return kBackend;
}

}  // namespace detfuse::scheduler::cuda
