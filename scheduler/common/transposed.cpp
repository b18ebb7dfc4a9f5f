#include "scheduler/common/transposed.h"

#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/cpu/write_out.h"

namespace detfuse::scheduler {

using namespace ir;

namespace {

/// A tile spans this much of the lane axis, and at most this much of the axes inside it.
constexpr int64_t kLanes = 64;
constexpr int64_t kLongSpan = 256;
/// A CPU tile's rows are a cache line further apart, or they would crowd into a few sets.
constexpr int64_t kCpuPitch = kLongSpan + 16;
constexpr int64_t kMaxTileDepth = 64;
/// Where lanes share most of a loop's work, a thread has this many groups of them, and this many
/// threads make a row, whose accesses are then whole lines.
constexpr int kGroups = 4;
constexpr int kGroupedColumns = 8;
constexpr int kGroupedRows = 16;
/// That takes registers for each value that differs between lanes, so there may be only so many.
constexpr int64_t kMaxGroupedValues = 32;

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

class Transposer {
 public:
  Transposer(const Group& group, Expr lane_axis, Setting& setting)
      : group_(group),
        setting_(setting),
        context_(setting.context),
        nest_(group, setting.flatten(group.values), setting.layouts),
        lane_(lane_axis) {
    nest_.merge_axes(&lane_);
    const Polynomial offset = address_polynomial(nest_.stores[0].offset);
    Polynomial run(1);
    for (const Expr axis : llvm::reverse(nest_.axes)) {
      if (axis == lane_ || stride_along(offset, axis) != run) break;
      inner_.insert(inner_.begin(), axis);
      run = run * address_polynomial(axis[1]);
    }
    depth_ = count_of(context_, inner_);
    int64_t bytes = 0;
    for (const Store& store : nest_.stores) bytes += size_of(store.tensor->type);
    if (setting.target.is_cuda() && shares_loops()) {
      thread_lanes_ = kGroups * kGroupLanes;
      span_ = int64_t{kGroupedColumns} * thread_lanes_;
    }
    while (span_ * (capacity_ + 1) * bytes > kMaxLocalBytes) capacity_ /= 2;
    // Long runs are what lets a CPU fetch ahead.
    if (!setting.target.is_cuda()) span_ = kLongSpan;
  }

  Kernel run() {
    const bool cuda = setting_.target.is_cuda();
    const Pieces across(lane_, context_.integer(span_));
    const Pieces down(context_.axis(depth_), context_.integer(capacity_));
    Exprs grid(nest_.axes.begin(), nest_.axes.end() - inner_.size());
    grid.erase(llvm::find(grid, lane_));
    grid.append({across.piece, down.piece});
    const int rows = grouped() ? kGroupedRows : thread_rows(depth_);
    kernel_ = new_kernel(group_, grid, cuda ? rows * span_ / thread_lanes_ : 1);
    if (cuda) {
      write_cuda(across, down);
    } else {
      write_cpu(across, down);
    }
    kernel_.description = "transposed: " + std::to_string(span_) + " lanes on an outer axis";
    return std::move(kernel_);
  }

 private:
  /// Whether one tile is sure to span the inner axes.
  bool whole() const { return depth_->range.max <= capacity_; }

  Expr lane_stride(const Store& store) const {
    return address_polynomial(store.offset).split(lane_).first.to_expr(context_);
  }

  /// Whether some load is not contiguous along the lanes, so that more lanes only make more code.
  bool gathers() const {
    return llvm::any_of(nodes_of(nest_.values()), [&](Expr e) {
      return e.is(Op::Read) && e.uses(lane_) && step_of(offset_of(e), lane_).value_or(2) > 1;
    });
  }

  bool grouped() const { return thread_lanes_ > kGroupLanes; }

  /// Whether loops spend more on what all lanes share than on one lane, with enough lanes to gain.
  bool shares_loops() const {
    const Exprs values = nest_.values();
    const Expr size = lane_[1];
    if (!values[0]->has_loop || size->range.max < kGroups * kGroupLanes * kGroupedColumns ||
        (size.is(Op::Const) && size->imm % kGroupLanes != 0) || gathers()) {
      return false;
    }
    const auto is_own = [&](Expr e) { return is_float(e->type) && e.uses(lane_); };
    const auto cost = [&](bool own) {
      return nominal_cost(values, nest_.axes,
                          [&](Expr e) { return is_own(e) == own ? weight_of(e) : 0; });
    };
    return llvm::count_if(nodes_of(values), is_own) <= kMaxGroupedValues &&
           cost(false) > cost(true);
  }

  /// Where an output has the element at lane `c` and position `t` among the inner axes.
  Expr output_offset(const Store& store, Expr c, Expr t) const {
    const Exprs zeros(inner_.size(), context_.integer(0));
    return substitute(substitute(store.offset, inner_, zeros), lane_, c) + t;
  }

  /// Adds a tile for each output, and gives the stores that put the values at `offset` in them.
  Statements fill_tiles(int64_t size, Expr offset) {
    Statements stores;
    for (const Store& store : nest_.stores) {
      stores.emplace_back(
          Store{setting_.add_local(kernel_, store.tensor->type, size), offset, store.values, {}});
    }
    return stores;
  }

  /// CPU: runs `body` over a piece of the lane axis.
  Loop lane_loop(const Pieces& across, const Statements& body) const {
    const auto in_steps_of = [&](int registers, int tail) {
      return wide_loop(lane_, across.begin, across.end, setting_.cpu_lanes(), registers, body,
                       tail);
    };
    if (gathers()) return in_steps_of(1, 0);
    if (!nest_.values()[0]->has_loop) return in_steps_of(4, 1);
    // A loop pays for its bounds, addresses and weights once for all lanes. Its sums may have half
    // the registers, or all of them where what the lanes share costs more than the spills.
    if (setting_.target.vector_bytes == 64) return in_steps_of(16, 4);
    if (!shares_loops()) return in_steps_of(8, 4);
    Loop loop = in_steps_of(16, 4);
    loop.kind = Loop::HalvedTail{};
    return loop;
  }

  void write_cpu(const Pieces& across, const Pieces& down) {
    const Expr t = context_.axis(depth_);
    const Exprs sizes = shape_of(inner_);
    const Expr row = whole() ? ravel(context_, inner_, sizes) : t - down.begin;
    const Loop lanes = lane_loop(
        across, fill_tiles(capacity_ * kCpuPitch, row * kCpuPitch + lane_ - across.begin));
    Statements fill{lanes};
    if (whole()) {
      for (const Expr axis : llvm::reverse(inner_)) {
        fill = {serial_loop(axis, axis[0], axis[1], 1, std::move(fill))};
      }
    } else {
      fill = bind_axes(inner_, t);
      fill.emplace_back(lanes);
      fill = {serial_loop(t, down.begin, down.end, 1, std::move(fill))};
    }
    llvm::append_range(kernel_.body, fill);
    for (size_t i = 0; i < nest_.stores.size(); ++i) {
      const Store& store = nest_.stores[i];
      const Tensor* stage = nullptr;
      kernel_.body.push_back(
          transpose_out({.local = kernel_.locals[i],
                         .start = context_.integer(0),
                         .pitch = kCpuPitch,
                         .most_rows = capacity_,
                         .rows = down.end - down.begin,
                         .columns = across.end - across.begin,
                         .out = store.tensor,
                         .offset = output_offset(store, across.begin, down.begin),
                         .stride = lane_stride(store)},
                        stage, kernel_, setting_));
    }
  }

  /// Binds a row and a column for each thread.
  std::pair<Expr, Expr> deal_threads(int64_t columns) {
    const Expr column = context_.axis(context_.integer(columns));
    const Expr row = context_.axis(kernel_.thread[1] / columns);
    llvm::append_range(kernel_.body, bind_axes({row, column}, kernel_.thread));
    return {row, column};
  }

  void write_cuda(const Pieces& across, const Pieces& down) {
    const auto [row, column] = deal_threads(span_ / thread_lanes_);

    // An odd pitch spreads the lanes over the banks.
    const int64_t pitch = (whole() ? depth_->range.max : capacity_) | 1;
    const auto slot = [&](Expr c, Expr t) { return (c - across.begin) * pitch + (t - down.begin); };
    const Expr t = context_.axis(depth_);
    // Rows of such a length start out of line, where wide accesses fall apart into strided ones.
    const bool ragged = lane_[1].is(Op::Const) && lane_[1]->imm % kGroupLanes != 0 &&
                        kernel_.threads() % span_ == 0;
    const auto [fill_row, fill_column] = ragged ? deal_threads(span_) : std::pair(row, column);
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
      const int width = 16 / size_of(tile->type);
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
      kernel_.body.emplace_back(
          Branch{le(depth_, capacity_) & eq(lane_stride(store), depth_), {run}, {rows}});
    }
  }

  const Group& group_;
  Setting& setting_;
  Context& context_;
  Nest nest_;
  Expr lane_;
  /// The axes inside the lane axis that make one run of the output, and how many values they take.
  Exprs inner_;
  Expr depth_;
  int64_t span_ = kLanes;
  int thread_lanes_ = kGroupLanes;
  int64_t capacity_ = kMaxTileDepth;
  Kernel kernel_;
};

}  // namespace

Expr contiguous_outer_axis(const Group& group, const Layouts& layouts) {
  const Expr x = stream_axis(group.axes);
  const auto contiguous_along = [&](Expr axis, Expr other) {
    return nominal_cost(group.values, group.axes, [&](Expr e) {
      return e.is(Op::Load) && e.uses(other) && layouts.step(e, axis) == 1 ? 1 : 0;
    });
  };
  for (const Expr axis : group.axes) {
    if (!x || axis == x) break;
    if (axis[1]->range.max >= kMinTransposedLanes &&
        contiguous_along(axis, x) > contiguous_along(x, axis)) {
      return axis;
    }
  }
  return {};
}

Kernel transposed_kernel(const Group& group, Expr lane_axis, Setting& setting) {
  return Transposer(group, lane_axis, setting).run();
}

}  // namespace detfuse::scheduler
