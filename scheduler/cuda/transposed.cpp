#include "scheduler/common/transposed.h"
#include "ir/core/rewrite.h"
#include "scheduler/common/repack.h"
#include "scheduler/cuda/schedules.h"

namespace detfuse::scheduler::cuda {

using namespace ir;

namespace {

/// A tile usually spans this much of the lane axis.
constexpr int64_t kUsualSpan = 64;
/// Where lanes share most of a loop's work, a thread has this many groups of them, and this many
/// threads make a row, whose accesses are then whole lines.
constexpr int kGroups = 4;
constexpr int kGroupedColumns = 8;
constexpr int kGroupedRows = 16;

/// Of the numbers of rows that make whole warps, the one that leaves fewest idle over `depth`.
int thread_rows(Expr depth) {
  // It may be short, and then each thread would spend as long on setting up as on its work.
  if (!depth.is(Op::Const)) return 8;
  int best = 16;
  for (int rows = 14; rows >= 8; rows -= 2) {
    if (llvm::alignTo(depth->imm, rows) < llvm::alignTo(depth->imm, best)) best = rows;
  }
  return best;
}

class SharedTransposer : Transposer {
 public:
  SharedTransposer(const Group& group, Expr lane_axis, Setting& setting)
      : Transposer(group, lane_axis, setting) {
    static_assert(kGroupedColumns * kGroups * kGroupLanes <= kMinSharingLanes);
    if (shares_loops()) {
      thread_lanes_ = kGroups * kGroupLanes;
      span_ = int64_t{kGroupedColumns} * thread_lanes_;
    }
  }

  Kernel run() {
    fit_tiles(span_, tile_bytes(setting_.target));
    const int rows = grouped() ? kGroupedRows : thread_rows(depth_);
    const std::optional<Pieces> batch = batch_of_tiles();
    const auto [across, down] = start_kernel(span_, static_cast<int>(rows * span_ / thread_lanes_),
                                             batch ? &*batch : nullptr);
    Statements start = std::exchange(kernel_.body, {});
    write(across, down, batch.has_value());
    if (batch) {
      kernel_.body.emplace_back(Barrier{});
      kernel_.body = {serial_loop(outer_axes().back(), batch->begin, batch->end, 1, kernel_.body)};
    }
    kernel_.body.insert(kernel_.body.begin(), start.begin(), start.end());
    return std::move(kernel_);
  }

 private:
  bool grouped() const { return thread_lanes_ > kGroupLanes; }

  /// A shallow tile of a gather is too little work to pay for finding its place. So a block takes
  /// several in turn, up to one whole tile's worth, while enough blocks are left.
  std::optional<Pieces> batch_of_tiles() const {
    const Exprs outer = outer_axes();
    if (outer.empty() || nest_.values()[0]->has_loop || depth_->range.min > capacity_ / 2 ||
        llvm::none_of(nodes_of(nest_.values()), [&](Expr e) {
          return e.is(Op::Read) && !e.uses(lane_) && e.uses(outer.back());
        })) {
      return std::nullopt;
    }
    return Pieces(outer.back(),
                  max(1, min(capacity_ / max(1, depth_),
                             count_of(context_, outer) / ample_blocks(setting_.target))));
  }

  /// Binds a row and a column for each thread.
  std::pair<Expr, Expr> arrange_threads(int64_t columns) {
    const Expr column = context_.axis(context_.integer(columns));
    const Expr row = context_.axis(kernel_.thread[1] / columns);
    llvm::append_range(kernel_.body, bind_axes({row, column}, kernel_.thread));
    return {row, column};
  }

  void write(const Pieces& across, const Pieces& down, bool is_shallow) {
    const auto [row, column] = arrange_threads(span_ / thread_lanes_);

    // An odd pitch spreads the lanes over the banks.
    const int64_t pitch = (whole() ? depth_->range.max : capacity_) | 1;
    const auto slot = [&](Expr c, Expr t) { return (c - across.begin) * pitch + (t - down.begin); };
    const Expr t = context_.axis(depth_);
    // Rows of such a length start out of line, where wide accesses fall apart into strided ones.
    const bool ragged = lane_[1].is(Op::Const) && lane_[1]->imm % kGroupLanes != 0 &&
                        kernel_.threads() % span_ == 0;
    const auto [fill_row, fill_column] = ragged ? arrange_threads(span_) : std::pair(row, column);
    Statements fill = bind_axes(inner_, t);
    Loop lanes = shared_loop(lane_, across.begin, across.end, ragged ? 1 : kGroupLanes, fill_column,
                             fill_tiles(span_ * pitch, slot(lane_, t)));
    lanes.step = {};
    if (grouped()) {
      lanes.lanes = thread_lanes_;
      lanes.kind = Loop::Spaced{kGroupedColumns * kGroupLanes};
    }
    if (nest_.values()[0]->has_loop) lanes.tail_lanes = 1;
    fill.emplace_back(lanes);
    kernel_.body.emplace_back(shared_loop(t, down.begin, down.end, 1, fill_row, std::move(fill)));
    kernel_.body.emplace_back(Barrier{});

    for (size_t i = 0; i < nest_.stores.size(); ++i) {
      const Store& store = nest_.stores[i];
      const Tensor* tile = kernel_.locals[i];
      const int width = kAccessBytes / size_of(tile->type);
      const Store by_rows{
          store.tensor, output_offset(store, lane_, t), {read(tile, slot(lane_, t))}, {}};
      const Loop rows =
          shared_loop(lane_, across.begin, across.end, 1, row,
                      {shared_loop(t, down.begin, down.end, width, column, {by_rows})});

      // A tile that spans the inner axes is one run of the output, unless that is padded.
      const Expr at = context_.axis(depth_ * span_);
      const Store by_run{store.tensor,
                         output_offset(store, across.begin, at),
                         {read(tile, at + at / depth_ * (pitch - depth_))},
                         {}};
      const auto run_of = [&](int lanes) {
        return shared_loop(at, at[0], (across.end - across.begin) * depth_, lanes, kernel_.thread,
                           {by_run});
      };
      // Out of line, wide stores would fall apart into strided ones.
      const Branch run{
          eq(output_offset(store, across.begin, at[0]) % width, 0), {run_of(width)}, {run_of(1)}};
      // Where each row of a shallow tile is whole accesses, an access finds its row only once.
      const Expr access = context_.axis(at[1] / width);
      Store by_access{store.tensor, output_offset(store, across.begin, access * width), {}, {}};
      const Expr first = access * width + access / (depth_ / width) * (pitch - depth_);
      for (int field = 0; field < width; ++field)
        by_access.values.push_back(read(tile, first + field));
      const Loop accesses =
          shared_loop(access, access[0], (across.end - across.begin) * (depth_ / width), 1,
                      kernel_.thread, {by_access});
      const Branch whole_rows{
          context_.boolean(is_shallow) & eq(depth_ % width, 0), {accesses}, {run}};
      kernel_.body.emplace_back(
          Branch{le(depth_, capacity_) & eq(lane_stride(store), depth_), {whole_rows}, {rows}});
    }
  }

  int64_t span_ = kUsualSpan;
  int thread_lanes_ = kGroupLanes;
};

}  // namespace

Kernel transposed_kernel(const Group& group, Expr lane_axis, Setting& setting) {
  return SharedTransposer(group, lane_axis, setting).run();
}

Outcome repack(const Request& request) {
  return repack_sources(request, GatherCost::Rows, [&](const Repack& plan, Expr) {
    std::vector<Kernel> kernels;
    for (const std::vector<Group>& copies : plan.copies) {
      std::vector<Kernel> parts = copy_kernels(copies, request.setting);
      // A launch costs more than a small copy does, so a list's items share one.
      const auto is_alike = [&](const Kernel& part) {
        return part.threads() == parts[0].threads();
      };
      if (parts.size() > 1 && llvm::all_of(parts, is_alike)) parts = {concatenate(parts)};
      llvm::append_range(kernels, parts);
    }
    kernels.push_back(consumer_kernel(plan, request.setting));
    return kernels;
  });
}

Outcome transposed(const Request& request) {
  return transpose_loads(request, [&](Expr lane, Expr) {
    return std::vector{transposed_kernel(request.group, lane, request.setting)};
  });
}

}  // namespace detfuse::scheduler::cuda
