#include "scheduler/common/transposed.h"
#include "ir/core/rewrite.h"
#include "scheduler/analysis/cost.h"
#include "scheduler/common/repack.h"
#include "scheduler/cpu/schedules.h"
#include "scheduler/cpu/visit_order.h"
#include "scheduler/cpu/write_out.h"

namespace detfuse::scheduler::cpu {

using namespace ir;

namespace {

/// A tile spans this much of the lane axis, since long runs let a CPU fetch ahead.
constexpr int64_t kLongSpan = 256;
/// Its rows are this much further apart, or they would crowd into a few sets of the cache.
constexpr int64_t kRowGap = 16;
/// It is as deep as lets this many of its lanes fit in kTileBytes.
constexpr int64_t kCachedLanes = 64;

class RegisterTransposer : Transposer {
 public:
  RegisterTransposer(const Group& group, Expr lane_axis, Setting& setting)
      : Transposer(group, lane_axis, setting) {}

  Kernel run() {
    // A tile that is twice as deep more often has whole rows of the output, which make one run.
    if (!whole() && !nest_.values()[0]->has_loop) {
      capacity_ *= 2;
      span_ /= 2;
    }
    fit_tiles(kCachedLanes, kTileBytes);
    const auto [across, down] = start_kernel(span_, 1);
    write(across, down);
    return std::move(kernel_);
  }

 private:
  /// Runs `body` over a piece of the lane axis.
  Loop lane_loop(const Pieces& across, const Statements& body) const {
    const auto in_steps_of = [&](int registers, int tail) {
      return wide_loop(lane_, across.begin, across.end, setting_.cpu_lanes(), registers, body,
                       tail);
    };
    if (gathers()) return in_steps_of(1, 0);
    if (!nest_.values()[0]->has_loop) return in_steps_of(4, 1);
    // A loop pays for its bounds, addresses and weights once for all lanes. Its sums may have half
    // the registers, or all of them where what the lanes share costs more than the spills.
    if (setting_.target.vector_registers() == 32) return in_steps_of(16, 4);
    if (!shares_loops()) return in_steps_of(8, 4);
    Loop loop = in_steps_of(16, 4);
    loop.kind = Loop::HalvedTail{};
    return loop;
  }

  /// A tile's rows are too short for the hardware to fetch ahead in, and memory idles while the
  /// tile is transposed. So each square of it asks for as many elements of the next block's tile.
  Statements fetch_next(const Pieces& across, const Pieces& down, Expr row, Expr column,
                        int side) const {
    const int run = std::min(side * side, static_cast<int>(span_));
    const Expr wraps = ge(down.end, depth_);
    const Expr top = select(wraps, literal(row, 0), down.end) + row;
    Exprs vars = inner_;
    vars.push_back(lane_);
    Statements statements;
    for (int done = 0; done < side * side; done += run) {
      const Expr at = column * side + done;
      Exprs next = unravel(min(top + at / span_, max(depth_, 1) - 1), shape_of(inner_));
      next.push_back(select(wraps, across.end, across.begin) + at % span_);
      for (const Expr e : rows_read()) {
        // A row that starts within a line ends in one more.
        const Prefetch prefetch{e->tensor, substitute(offset_of(e), vars, next), run + 1};
        statements.emplace_back(Branch{outgrows_core(e->tensor, setting_), {prefetch}, {}});
      }
    }
    return statements;
  }

  /// The Reads that take a row of memory for each row of the tile, at a place that is not data.
  Exprs rows_read() const {
    const auto is_read = [](Expr e) { return e.is(Op::Read); };
    Exprs reads;
    llvm::copy_if(nodes_of(nest_.values()), std::back_inserter(reads), [&](Expr e) {
      return is_read(e) && !e->tensor->is_list() && step_of(offset_of(e), lane_) == 1 &&
             uses_any(e, inner_) && llvm::none_of(nodes_of(offset_of(e)), is_read);
    });
    return reads;
  }

  void write(const Pieces& across, const Pieces& down) {
    const int64_t pitch = span_ + kRowGap;
    const Expr t = context_.axis(depth_);
    const Exprs sizes = shape_of(inner_);
    const Expr row = whole() ? ravel(context_, inner_, sizes) : t - down.begin;
    const Loop lanes =
        lane_loop(across, fill_tiles(capacity_ * pitch, row * pitch + lane_ - across.begin));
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
      const Tensor* columns_buffer = nullptr;
      const auto fetch = [&](Expr square_row, Expr column, int side) {
        const bool fetches =
            i == 0 && llvm::none_of(nest_.values(), [](Expr e) { return e->has_loop; });
        return fetches ? fetch_next(across, down, square_row, column, side) : Statements();
      };
      kernel_.body.push_back(
          transpose_out({.local = kernel_.locals[i],
                         .start = context_.integer(0),
                         .pitch = pitch,
                         .most_rows = capacity_,
                         .rows = down.end - down.begin,
                         .columns = across.end - across.begin,
                         .out = store.tensor,
                         .offset = output_offset(store, across.begin, down.begin),
                         .stride = lane_stride(store),
                         .with_square = fetch},
                        columns_buffer, kernel_, setting_));
    }
  }

  int64_t span_ = kLongSpan;
};

}  // namespace

Kernel transposed_kernel(const Group& group, Expr lane_axis, Setting& setting) {
  return RegisterTransposer(group, lane_axis, setting).run();
}

Outcome repack(const Request& request) {
  Setting& setting = request.setting;
  return repack_sources(request, GatherCost::Elements, [&](const Repack& plan, Expr taken) {
    std::vector<Kernel> kernels;
    for (const std::vector<Group>& copies : plan.copies)
      llvm::append_range(kernels, copy_kernels(copies, setting));
    Kernel consumer = consumer_kernel(plan, setting);
    if (plan.lane_axis == plan.consumer.axes.back()) {
      kernels.push_back(std::move(consumer));
    } else {
      llvm::append_range(kernels, in_order_of_source(std::move(consumer), taken, plan.consumer,
                                                     plan.lane_axis, setting));
    }
    return kernels;
  });
}

Outcome transposed_gather(const Request& request) {
  const Group& group = request.group;
  const Expr x = inner_axis(group.axes);
  if (!x || x[1]->range.max >= request.setting.cpu_lanes())
    return request.decline("its rows may fill a register");
  const Expr lane = repack_axis(group, request.setting.layouts);
  if (!lane || lane == group.axes.back())
    return request.decline("no outer axis passes through a gather by data");
  return request.accept(transposed_kernel(group, lane, request.setting));
}

Outcome transposed(const Request& request) {
  return transpose_loads(request, [&](Expr lane, Expr taken) {
    return in_order_of_source(transposed_kernel(request.group, lane, request.setting), taken,
                              request.group, lane, request.setting);
  });
}

}  // namespace detfuse::scheduler::cpu
